package proxmox_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/fat12"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/proxmox"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

const (
	testSecret  = "planted-s3cret"
	shellScript = "#!/bin/sh\njoin --token " + testSecret + "\n"
	uploadPath  = "/nodes/*/storage/*/upload"
)

var withUserData = attrs{"user_data": shellScript}

// writeSeed writes the VM's only seed disk to a file.
func (f *fixture) writeSeed() (path string) {
	f.Helper()
	disks := f.sim.ListImportedUploads(f.getGuest().VMID)
	if len(disks) != 1 {
		f.Fatalf("the VM has imported %d seeds, expected 1", len(disks))
	}
	path = filepath.Join(f.TempDir(), "seed.raw")
	env.Must(f, os.WriteFile(path, disks[0], 0o600))
	return path
}

func (f *fixture) readSeedFile(name string) string {
	f.Helper()
	storage, err := file.OpenFromPath(f.writeSeed(), true)
	env.Must(f, err)
	defer func() { env.Must(f, storage.Close()) }()
	filesystem, err := fat12.Read(storage, 1<<20, 0, 0)
	env.Must(f, err)
	data, err := fs.ReadFile(filesystem, name)
	env.Must(f, err)
	return string(data)
}

func (f *fixture) assertUploadCount(expected int) {
	f.Helper()
	f.sim.WaitUntilIdle()
	if uploads := f.sim.ListUploads(); len(uploads) != expected {
		f.Errorf("the uploads are %v, expected %d", uploads, expected)
	}
}

func assertContains(tb testing.TB, text string, parts ...string) {
	tb.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			tb.Errorf("expected substring %q in %s", part, text)
		}
	}
}

// createOrphanedUpload ends an acquisition between the upload and the import of its seed, or else before the deletion.
func (f *fixture) createOrphanedUpload(overrides attrs, blockedMethod string) {
	f.Helper()
	var fault *proxmoxsim.Injection
	f.sim.InjectFault(proxmoxsim.Fault{Method: http.MethodPost, Path: uploadPath, After: func(proxmoxsim.Request) {
		fault = f.sim.InjectFault(proxmoxsim.Fault{Method: blockedMethod, Times: proxmoxsim.Always, Effect: proxmoxsim.RejectRequest(http.StatusBadGateway, "")})
	}})
	f.assertError(f.tryAcquireWithRetryLimit(overrides), diagnostic.CodeNotReady)
	f.assertUploadCount(1)
	fault.Remove()
}

func TestSeed_ContainsSettingsAndUserData(t *testing.T) {
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"attributes": func(f *fixture) {
			g := f.acquireGuest(attrs{
				"user_data": "\ufeff\r\n#!/bin/sh\r\ntrue\r\n", "hostname": "web", "user": "dev", "ssh_public_keys": []string{publicKey},
				"ip_address": "192.0.2.10/24", "gateway": "192.0.2.1", "search_domain": "a.test", "password_wo": testSecret,
			})
			assertContains(f, g.Config["virtio15"], "ro=1", "backup=0")
			assertEqual(f, "user-data", f.readSeedFile("user-data"), "#!/bin/sh\ntrue\n")
			assertContains(f, f.readSeedFile("vendor-data"), "web.a.test", "dev", publicKey, "$2a$")
			assertContains(f, f.readSeedFile("network-config"), "192.0.2.10", "192.0.2.1'", proxmoxsim.NodeDNSServer)
			f.assertUploadCount(0)
		},
		"inherited from the template": func(f *fixture) {
			f.sim.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{
				"ciuser": "admin", "sshkeys": strings.ReplaceAll(publicKey, " ", "%20"), "nameserver": "192.0.2.54", "citype": "configdrive2",
			})
			f.acquireGuest(withUserData)
			assertContains(f, f.readSeedFile("vendor-data"), "admin", publicKey)
			assertContains(f, f.readSeedFile("network-config"), "dhcp4", "192.0.2.54")
		},
		"template without a cloud-init drive": func(f *fixture) {
			f.sim.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{"ide2": ""})
			f.acquireGuest(attrs{"user_data_wo": shellScript, "user": "dev", "ip_address": "192.0.2.10/24"})
			assertContains(f, f.readSeedFile("network-config"), "192.0.2.10")
			assertEqual(f, "user-data", f.readSeedFile("user-data"), shellScript)
		},
		"largest values": func(f *fixture) {
			script, network := "#!/bin/sh\n"+strings.Repeat("#", 512<<10-10), "version: 2\n"+strings.Repeat("#", 64<<10-11)
			f.acquireGuest(attrs{"user_data": script, "network_data": network})
			if f.readSeedFile("user-data") != script || f.readSeedFile("network-config") != network {
				f.Error("the seed does not contain the values")
			}
		},
	})
}

func TestSeed_CrashSweep(t *testing.T) {
	t.Parallel()
	for _, flavor := range env.SelectVariants(proxmoxtest.ImageVM, proxmoxtest.SeededVM) {
		t.Run(string(flavor), func(t *testing.T) {
			t.Parallel()
			backendtest.RunUploadCrashSweep(t, func(tb testing.TB) backendtest.UploadSystem { return proxmoxtest.New(tb, flavor, proxmoxsim.Options{}) })
		})
	}
}

func TestSeed_LeavesNoUpload(t *testing.T) {
	writeOnly := attrs{"user_data_wo": shellScript}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"release of write-only user data": func(f *fixture) {
			f.createOrphanedUpload(writeOnly, http.MethodPut)
			f.MustRelease(f.id)
			f.assertUploadCount(0)
		},
		"release after a migration": func(f *fixture) {
			f.createOrphanedUpload(writeOnly, http.MethodPut)
			f.sim.MigrateGuest(f.getGuest().VMID, proxmoxsim.Node2)
			f.MustRelease(f.id)
			f.assertUploadCount(0)
		},
		"second acquire after a migration": func(f *fixture) {
			f.createOrphanedUpload(writeOnly, http.MethodPut)
			f.sim.MigrateGuest(f.getGuest().VMID, proxmoxsim.Node2)
			f.acquireGuest(writeOnly)
			f.assertUploadCount(0)
		},
		"second acquire after a manual start": func(f *fixture) {
			spec := attrs{"user_data_wo": shellScript, "disk_gb": nil}
			f.createOrphanedUpload(spec, http.MethodDelete)
			f.sim.SetRunning(f.getGuest().VMID, true)
			f.acquireGuest(spec)
			f.assertUploadCount(0)
		},
		"refresh and reap of a vanished VM": func(f *fixture) {
			f.createOrphanedUpload(writeOnly, http.MethodPut)
			f.sim.RemoveGuest(f.getGuest().VMID)
			assertNoWrites := f.expectNoWrites()
			f.MustInspect(f.id)
			f.MustInspect(f.id)
			assertNoWrites()
			ctx, eng := f.NewEngine()
			env.Must(f, eng.Reap(ctx, engine.ReapOptions{Timeout: time.Minute, Report: func(o engine.Outcome) { env.Must(f, o.Err) }}))
			f.AssertPhase(f.id, lease.Released)
			assertEqual(f, "reason", f.GetLease(f.id).Reason, lease.Vanished)
			f.assertUploadCount(0)
		},
		"release while the upload's task runs": func(f *fixture) {
			gate := f.sim.PauseAt(proxmoxsim.UploadForked)
			fault := f.sim.InjectFault(proxmoxsim.Fault{Path: "/nodes/*/tasks/*imgcopy*/status", Times: proxmoxsim.Always, Effect: proxmoxsim.RejectRequest(http.StatusBadGateway, "")})
			f.assertError(f.tryAcquireWithRetryLimit(writeOnly), diagnostic.CodeNotReady)
			fault.Remove()
			f.sim.InjectFault(proxmoxsim.Fault{Path: "/nodes/*/tasks/*imgcopy*/status", After: func(proxmoxsim.Request) { gate.Open() }})
			f.MustRelease(f.id)
			gate.Open()
			f.assertUploadCount(0)
		},
		"rejected import": func(f *fixture) {
			f.sim.InjectFault(proxmoxsim.Fault{Method: http.MethodPut, Path: guestURL + "/config", Nth: 2, Effect: proxmoxsim.RejectRequest(http.StatusInternalServerError, "no space")})
			f.assertError(f.tryAcquire(withUserData), diagnostic.CodeNotReady, "no space")
			f.assertUploadCount(0)
		},
		"offline storage is reported as a leftover": func(f *fixture) {
			f.createOrphanedUpload(writeOnly, http.MethodPut)
			f.sim.SetStorageOnline(proxmoxsim.ImportStorage, false)
			f.MustRelease(f.id)
			assertContains(f, fmt.Sprint(f.GetLease(f.id).Leftovers), f.sim.ListUploads()[0])
		},
	})
}

func TestSeed_RejectsVMStartedWithoutSeed(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	spec := attrs{"user_data_wo": shellScript, "disk_gb": nil}
	f.createOrphanedUpload(spec, http.MethodPut)
	f.sim.SetRunning(f.getGuest().VMID, true)
	f.assertMismatch(f.tryAcquire(spec), diagnostic.RemedyRelease)
	f.sim.SetRunning(f.getGuest().VMID, false)
	f.acquireGuest(spec)
	f.assertUploadCount(0)
}

func TestCloudInit_DeterminesReadiness(t *testing.T) {
	setResult := func(f *fixture, errs ...string) {
		result, err := json.Marshal(map[string]map[string][]string{"v1": {"errors": errs}})
		env.Must(f, err)
		f.sim.SetGuestFile(proxmoxsim.AllGuests, proxmoxsim.CloudInitResult, string(result))
	}
	static := attrs{"user_data": shellScript, "ip_address": "192.0.2.10/24"}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"unfinished": func(f *fixture) {
			f.sim.SetGuestFile(proxmoxsim.AllGuests, proxmoxsim.CloudInitResult, "")
			f.assertError(f.tryAcquireWithRetryLimit(static), diagnostic.CodeNotReady, "cloud-init")
			setResult(f)
			f.acquireGuest(static)
		},
		"refresh after wait_for_ready = false": func(f *fixture) {
			f.sim.SetGuestFile(proxmoxsim.AllGuests, proxmoxsim.CloudInitResult, "")
			request := f.newSpecRequest(static)
			request.WaitForReady = false
			_, err := f.Acquire(request)
			env.Must(f, err)
			assertEqual(f, "ready before", f.MustInspect(f.id).IsReady(), false)
			setResult(f)
			assertEqual(f, "ready after", f.MustInspect(f.id).IsReady(), true)
		},
		"failed, and then opted out": func(f *fixture) {
			setResult(f, "('scripts_user', RuntimeError('Runparts: 1 failures'))")
			f.assertError(f.tryAcquire(static), diagnostic.CodeNotReady, "scripts_user")
			f.acquireGuest(attrs{"user_data": shellScript, "ip_address": "192.0.2.10/24", "wait_for_cloud_init": false})
			assertEqual(f, "ready", f.MustInspect(f.id).IsReady(), true)
			f.assertCreateCount(1)
		},
		"opted out without an agent or its privilege": func(f *fixture) {
			f.sim.SetAgent(proxmoxsim.AllGuests, proxmoxsim.AgentNotRunning)
			f.sim.RevokePrivileges(proxmoxsim.TokenID, "/vms", "VM.GuestAgent.FileRead")
			f.acquireGuest(attrs{"user_data": "version: v1alpha1", "ip_address": "192.0.2.10/24", "wait_for_cloud_init": false})
			assertEqual(f, "ready", f.MustInspect(f.id).IsReady(), true)
			assertEqual(f, "file reads", len(f.listRequests(http.MethodGet, "/file-read")), 0)
		},
	})
}

func TestSecrets_NeverInLedgerMarkerOrErrors(t *testing.T) {
	assertRedacted := func(f *fixture, err error) {
		f.assertError(err, diagnostic.CodeNotReady)
		text := err.Error() + f.GetHistory(f.id) + f.getGuest().Config["description"]
		files, _ := filepath.Glob(f.LedgerPath + "*")
		for _, path := range files {
			data, err := os.ReadFile(path)
			env.Must(f, err)
			text += string(data)
		}
		if strings.Contains(text, testSecret) || len(files) == 0 {
			f.Errorf("the secret is in the ledger, the marker or %v", err)
		}
	}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"cloud-init quotes a command": func(f *fixture) {
			f.sim.SetGuestFile(proxmoxsim.AllGuests, proxmoxsim.CloudInitResult,
				`{"v1":{"errors":["('bootcmd', ProcessExecutionError('join --token `+testSecret+`'))","`+testSecret+`"]}}`)
			assertRedacted(f, f.tryAcquire(withUserData))
		},
		"Proxmox quotes the password": func(f *fixture) {
			f.sim.InjectFault(proxmoxsim.Fault{Method: http.MethodPut, Effect: proxmoxsim.RejectRequest(http.StatusInternalServerError, "bad value "+testSecret)})
			assertRedacted(f, f.tryAcquire(attrs{"password_wo": testSecret}))
		},
	})
}

func TestProvisioning_ChecksBeforeCreate(t *testing.T) {
	imports := "/storage/" + proxmoxsim.ImportStorage
	expectRejected := func(spec attrs, expected string, arrange func(*fixture)) func(*fixture) {
		return func(f *fixture) {
			arrange(f)
			defer f.expectNoWrites()()
			f.assertError(f.tryAcquire(spec), diagnostic.CodeRejected, expected)
		}
	}
	table := map[string]func(*fixture){
		"two import storages":    expectRejected(withUserData, "import_storage", func(f *fixture) { f.sim.AllowImports(proxmoxsim.SharedStorage) }),
		"no import storage":      expectRejected(withUserData, "pvesm add", func(f *fixture) { f.sim.RevokePrivileges(proxmoxsim.TokenID, imports) }),
		"unknown import_storage": expectRejected(withUserData, "typo", func(f *fixture) { f.Env["CRABBOX_PROXMOX_IMPORT_STORAGE"] = "typo" }),
		"template with a seed": expectRejected(nil, "virtio15", func(f *fixture) {
			f.sim.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{"virtio15": "local-lvm:base-9000-disk-1,serial=crabbox-seed"})
		}),
		"misspelled option": expectRejected(attrs{"extra_config": attrs{"baloon": "0"}}, "baloon", func(*fixture) {}),
		"host device":       expectRejected(attrs{"extra_config": attrs{"hostpci0": "0000:01:00"}}, "root@pam", func(*fixture) {}),
		"mapped device":     expectRejected(attrs{"extra_config": attrs{"hostpci0": "mapping=gpu"}}, "Mapping.Use", func(*fixture) {}),
		"ssd on VirtIO": expectRejected(attrs{"disk_options": attrs{"ssd": "true"}}, "virtio", func(f *fixture) {
			f.sim.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{"scsi0": "", "virtio0": "local-lvm:base-9000-disk-0,size=8G"})
		}),
	}
	for _, row := range []struct {
		path, privilege string
		spec            attrs
	}{
		{imports, "Datastore.Allocate", withUserData}, {imports, "Datastore.AllocateTemplate", withUserData},
		{"/vms", "VM.GuestAgent.FileRead", withUserData}, {"/vms", "VM.Config.Disk", attrs{"user_data": shellScript, "disk_gb": nil}},
		{"/vms", "VM.Config.HWType", attrs{"extra_config": attrs{"serial0": "socket"}}}, {"/vms", "VM.Config.Network", attrs{"mac_address": "bc:24:11:00:00:01"}},
		{"/vms", "VM.Config.HWType", withImage(nil)}, {"/nodes", "Sys.AccessNetwork", withImage(nil)},
		{"/storage/" + proxmoxsim.LocalStorage, "Datastore.AllocateSpace", withImage(nil)},
	} {
		table[fmt.Sprint(row.privilege, " ", len(table))] = expectRejected(row.spec, row.privilege, func(f *fixture) { f.sim.RevokePrivileges(proxmoxsim.TokenID, row.path, row.privilege) })
	}
	runCases(t, vm, proxmoxsim.Options{}, table)
}

func TestParseSpec_RejectsInvalidProvisioning(t *testing.T) {
	t.Parallel()
	image := `"node":"pve1","template_id":null,"image":{"sha256":"` + imageChecksum + `","url":`
	for attributes, expected := range map[string]string{
		`"user_data":"runcmd: [` + testSecret + `]"`:                       "user_data",
		`"user_data_wo":"#cloud-config\na: [` + testSecret + `"`:           "user_data_wo",
		`"user_data":"#cloud-config\n` + testSecret + `"`:                  "user_data",
		`"user_data":"H4sIAAAAAAAA/2SOwWrDMBBE7wL9g8g9"`:                   "user_data",
		`"user_data":"#!` + strings.Repeat("x", 512<<10) + `"`:             "user_data",
		`"user_data":"#!/bin/sh","user_data_wo":"#!/bin/sh"`:               "user_data_wo",
		`"user_data":"#!/bin/sh","user_data_snippet":"local:snippets/a"`:   "user_data_snippet",
		`"network_data":"version: 2","ip_address":"192.0.2.10/24"`:         "network_data",
		`"password_wo":"` + strings.Repeat(testSecret, 6) + `"`:            "password_wo",
		`"mac_address":"01:00:5e:00:00:01"`:                                "mac_address",
		`"ipv6_address":"2001:db8::10"`:                                    "ipv6_address",
		`"ipv6_gateway":"2001:db8::1"`:                                     "ipv6_gateway",
		`"network_options":{"bridge":"vmbr1"}`:                             "network_options",
		`"network_options":{"mtu":"1500,bridge=vmbr1"}`:                    "network_options",
		`"disk_options":{"file":"local-lvm:vm-100-disk-0"}`:                "disk_options",
		`"extra_disks":[{"size_gb":1,"disk_options":{"cache":"fast"}}]`:    "extra_disks[0].disk_options",
		`"extra_config":{"Description":"x"}`:                               "extra_config",
		`"extra_config":{"smbios1":"uuid=x"}`:                              "extra_config",
		`"extra_config":{"delete":"description"}`:                          "extra_config",
		`"extra_config":{"scsi1":"local-lvm:vm-100-disk-0"}`:               "extra_config",
		`"extra_config":{"efidisk0":"local-lvm:vm-100-disk-0"}`:            "extra_config",
		`"extra_config":{"efidisk0":"local-lvm:0,import-from=a:vm-100-0"}`: "extra_config",
		image + `"https://u:` + testSecret + `@images.test/a.qcow2"}`:      "image.url",
		image + `"https://images.test/a.qcow2.xz"}`:                        "image.url",
		image + `"https://images.test/a.qcow2","sha256":"abc"}`:            "image.sha256",
	} {
		_, err := proxmox.VMDriver.ParseSpec(json.RawMessage(`{"template_id":9000,` + attributes + `}`))
		if err == nil || !slices.Contains(strings.Fields(strings.ReplaceAll(err.Error(), ":", " "))[:1], expected) || strings.Contains(err.Error(), testSecret[:7]) {
			t.Errorf("%.80s: error = %v, expected one for %s that quotes no secret", attributes, err, expected)
		}
	}
}

func TestParseSpec_NormalizesProvisioning(t *testing.T) {
	t.Parallel()
	getFields := func(attributes string) lease.Fields {
		spec, err := proxmox.VMDriver.ParseSpec(json.RawMessage(`{"template_id":9000` + attributes + `}`))
		if err != nil {
			t.Fatal(err)
		}
		return lease.Intent{ID: "cbx_0123456789ab", Spec: spec}.Fields()
	}
	for input, normalized := range map[string]string{
		`,"user_data_wo":"#!/bin/sh","password_wo":"hunter2\n","wait_for_cloud_init":false`:                     ``,
		`,"user_data":" \n","network_data":"","extra_config":{},"disk_options":{"ssd":""},"network_options":{}`: ``,
		`,"mac_address":" bc-24-11-00-00-0a","ipv6_address":"2001:DB8:0::10/64"`:                                `,"mac_address":"BC:24:11:00:00:0A","ipv6_address":"2001:db8::10/64"`,
		`,"disk_options":{"Discard":"true","ssd":"on"},"extra_config":{"tablet":"false"}`:                       `,"disk_options":{"discard":"on","ssd":"1"},"extra_config":{"tablet":"0"}`,
	} {
		assertEqual(t, input, getFields(input), getFields(normalized))
	}
}
