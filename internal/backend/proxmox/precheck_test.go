package proxmox_test

import (
	"context"
	"encoding/json"
	"errors"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/proxmox"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func (f *fixture) runPrecheck(overrides attrs) error {
	ctx, eng := f.WithRetryLimit(3).NewEngine()
	intent := f.NewRequest(backendtest.NewID(), f.Sys.BuildSpec(overrides)).Intent
	return eng.Precheck(ctx, engine.PrecheckRequest{Intent: intent, Replaces: f.GetLease(f.id)})
}

func revokePrivilege(path, privilege string) func(*proxmoxsim.Server) {
	return func(s *proxmoxsim.Server) { s.RevokePrivileges(proxmoxsim.TokenID, path, privilege) }
}

func grantPrivilege(path, privilege string) func(*proxmoxsim.Server) {
	return func(s *proxmoxsim.Server) { s.GrantPrivileges(proxmoxsim.TokenID, path, privilege) }
}

// expectRejection returns a case in which run fails before any write, with an error that contains value.
func expectRejection(run func(*fixture, attrs) error, overrides attrs, value string, arrange ...func(*proxmoxsim.Server)) func(*fixture) {
	return func(f *fixture) {
		for _, change := range arrange {
			change(f.sim)
		}
		defer f.expectNoWrites()()
		f.assertError(run(f, overrides), diagnostic.CodeRejected, value)
	}
}

func TestCreate_RejectedBeforeClone(t *testing.T) {
	const snippet = "local:snippets/user.yaml"
	create, snippetAccess := (*fixture).tryAcquireWithRetryLimit, grantPrivilege("/storage/local", "Datastore.AllocateSpace")
	editTemplate := func(option, value string) func(*proxmoxsim.Server) {
		return func(s *proxmoxsim.Server) { s.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{option: value}) }
	}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"no cloud-init privilege": expectRejection(create, nil, "VM.Config.Cloudinit", revokePrivilege("/vms", "VM.Config.Cloudinit")),
		"no snippet privilege":    expectRejection(create, attrs{"user_data_snippet": snippet}, "Datastore.AllocateSpace"),
		"no privilege for the template's snippet": expectRejection(create, attrs{"user_data_snippet": snippet}, "/storage/other",
			snippetAccess, editTemplate("cicustom", "vendor=other:snippets/vendor.yaml")),
		"too many vCPUs":                   expectRejection(create, attrs{"cores": 9}, "16", grantPrivilege("/nodes", "Sys.Audit"), editTemplate("sockets", "2")),
		"a snippet with user":              expectRejection(create, attrs{"user_data_snippet": snippet, "user": "ci"}, "user_data_snippet", snippetAccess),
		"a snippet with keys":              expectRejection(create, attrs{"user_data_snippet": snippet, "ssh_public_keys": []string{publicKey}}, "user_data_snippet", snippetAccess),
		"the template's snippet with user": expectRejection(create, attrs{"user": "ci"}, "cicustom", editTemplate("cicustom", "user="+snippet)),
	})
}

func TestPrecheck_VM(t *testing.T) {
	precheck := (*fixture).runPrecheck
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"template":                    expectRejection(precheck, attrs{"template_id": 9001}, "9001"),
		"node":                        expectRejection(precheck, attrs{"target_node": "pve7"}, "pve7"),
		"bridge":                      expectRejection(precheck, attrs{"bridge": "vmbr9"}, "vmbr9"),
		"storage":                     expectRejection(precheck, attrs{"storage": "missing"}, "missing"),
		"offline storage":             expectRejection(precheck, nil, "local-lvm", func(s *proxmoxsim.Server) { s.SetStorageOnline(proxmoxsim.LocalStorage, false) }),
		"local disk with target_node": expectRejection(precheck, attrs{"target_node": proxmoxsim.Node2}, "local-lvm"),
		"pool":                        expectRejection(precheck, attrs{"pool": "missing"}, "missing", grantPrivilege("/pool", "Pool.Audit")),
		"VM.Clone":                    expectRejection(precheck, nil, "VM.Clone", revokePrivilege("/vms/9000", "VM.Clone")),
		"SDN.Use":                     expectRejection(precheck, nil, "SDN.Use", revokePrivilege("/sdn/zones/localnetwork/vmbr0", "SDN.Use")),
		"pinned vmid":                 expectRejection(precheck, attrs{"vmid": proxmoxsim.CTTemplate}, "9100"),
		"the replaced lease's vmid and ip_address are free": func(f *fixture) {
			pinned := attrs{"vmid": 700, "ip_address": "192.0.2.9/24"}
			f.acquireGuest(pinned)
			defer f.expectNoWrites()()
			env.Must(f, f.runPrecheck(pinned))
		},
		"the replaced lease's vmid under unique": func(f *fixture) {
			f.sim.SetNextID(uniqueVMIDs)
			f.acquireGuest(attrs{"vmid": 700})
			expectRejection(precheck, attrs{"vmid": 700}, "unique")(f)
		},
		"a locked template and a full concurrency limit": func(f *fixture) {
			f.Settings = json.RawMessage(`{"max_parallel_clones": 1}`)
			connection, err := f.Connect()
			env.Must(f, err)
			create, err := connection.Prepare(f.Context(), f.newSpecRequest(nil).Intent)
			env.Must(f, err)
			defer create.Done()
			f.sim.Lock(proxmoxsim.VMTemplate, "backup")
			ctx, cancel := context.WithTimeout(f.Context(), 30*time.Second)
			defer cancel()
			env.Must(f, connection.Precheck(ctx, engine.PrecheckRequest{Intent: f.newSpecRequest(nil).Intent}))
		},
	})
}

func TestPrecheck_Container(t *testing.T) {
	precheck := (*fixture).runPrecheck
	runCases(t, ct, proxmoxsim.Options{PoolScoped: true}, map[string]func(*fixture){
		"passes":         func(f *fixture) { env.Must(f, f.runPrecheck(nil)) },
		"os_template":    expectRejection(precheck, attrs{"os_template": "local:vztmpl/missing.tar.zst"}, "missing.tar.zst"),
		"storage":        expectRejection(precheck, attrs{"storage": "local"}, "local-lvm"),
		"default bridge": expectRejection(precheck, nil, "vmbr0", revokePrivilege("/sdn/zones/localnetwork/vmbr0", "SDN.Use")),
		"privileged":     expectRejection(precheck, attrs{"unprivileged": false}, "Sys.Modify"),
	})
}

func TestListReservations_StaticAddressPerNetwork(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	connection, err := f.Connect()
	env.Must(f, err)
	listReservations := func(driver backend.Driver, spec string) []lease.Reservation {
		parsed, err := driver.ParseSpec(json.RawMessage(spec))
		env.Must(f, err)
		return connection.ListReservations(lease.Intent{Spec: parsed}.Fields())
	}
	listVM := func(overrides string) []lease.Reservation {
		return listReservations(f.Sys.Driver(), `{"template_id": 9000`+overrides+`}`)
	}
	expected := []lease.Reservation{"IP address 192.0.2.9 on vmbr0"}
	assertEqual(f, "DHCP", len(listVM("")), 0)
	assertEqual(f, "VM", listVM(`, "ip_address": "192.0.2.9/24"`), expected)
	assertEqual(f, "container", listReservations(proxmox.LXCDriver, `{"template_id": 9100, "bridge": "vmbr0", "ip_address": "192.0.2.9/25"}`), expected)
	assertEqual(f, "VLAN", listVM(`, "ip_address": "192.0.2.9/24", "bridge": "vmbr1", "vlan": 30`), []lease.Reservation{"IP address 192.0.2.9 on vmbr1, VLAN 30"})

	static := attrs{"ip_address": "192.0.2.9/24"}
	f.acquireGuest(static)
	f.id = backendtest.NewID()
	assertEqual(f, "precheck violates the reservation", errors.Is(f.runPrecheck(static), lease.UniqueReservation), true)
}
