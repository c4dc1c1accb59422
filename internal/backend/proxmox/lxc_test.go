package proxmox_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

var rootSettings = json.RawMessage(fmt.Sprintf(`{"username": %q, "password": %q}`, proxmoxsim.RootUser, proxmoxsim.RootPassword))

func (f *fixture) assertNIC(g proxmoxsim.Guest, parts ...string) {
	f.Helper()
	for _, part := range parts {
		if !strings.Contains(g.Config["net0"]+",", part+",") {
			f.Errorf("net0 = %q, expected %s", g.Config["net0"], part)
		}
	}
}

func TestContainer_FromOSTemplate(t *testing.T) {
	runCases(t, ct, proxmoxsim.Options{Dialect: proxmoxsim.PVE8}, map[string]func(*fixture){
		"is unprivileged by default": func(f *fixture) {
			g := f.acquireGuest(attrs{"vmid": 700, "storage": ""})
			f.assertConfig(g, proxmoxsim.Config{"unprivileged": "1", "features": "", "protection": "1", "rootfs": "local-lvm:vm-700-disk-0,size=8G"})
			f.assertNIC(g, "bridge=vmbr0", "ip=dhcp")
			assertEqual(f, "outputs", f.MustInspect(f.id).Machine.Outputs, lease.EncodeFields(attrs{"vmid": 700, "node": proxmoxsim.Node1, "ssh_user": "root"}))
		},
		"applies every attribute": func(f *fixture) {
			f.Settings = rootSettings
			g := f.acquireGuest(attrs{
				"vmid": 700, "nesting": true, "keyctl": true, "cores": 2, "memory_mb": 8192, "swap_mb": 0, "disk_gb": 40, "storage": proxmoxsim.SharedStorage,
				"pool": proxmoxsim.Pool, "bridge": "vmbr1", "vlan": 7, "ip_address": "192.0.2.9/24", "gateway": "192.0.2.1", "tags": []string{"ci"},
				"ssh_public_keys": []string{publicKey},
			})
			f.assertConfig(g, proxmoxsim.Config{
				"hostname": f.id.MachineName(), "features": "nesting=1,keyctl=1", "cores": "2", "memory": "8192", "swap": "0", "tags": "ci;crabbox",
				"rootfs": "shared:vm-700-disk-0,size=40G",
			})
			f.assertNIC(g, "bridge=vmbr1", "tag=7", "ip=192.0.2.9/24", "gw=192.0.2.1")
			assertEqual(f, "keys, pool and address", []string{g.SSHKeys, g.Pool, f.MustInspect(f.id).Machine.IPAddress}, []string{publicKey, proxmoxsim.Pool, "192.0.2.9"})
			f.MustRelease(f.id)
		},
		"enables nesting with a token": func(f *fixture) {
			f.assertConfig(f.acquireGuest(attrs{"nesting": true}), proxmoxsim.Config{"features": "nesting=1"})
		},
		"rejects keyctl with a token, even root's": func(f *fixture) {
			defer f.expectNoWrites()()
			f.sim.AddToken("root@pam!ci", proxmoxsim.TokenSecret)
			f.sim.GrantPrivileges("root@pam!ci", "/", "Sys.Audit")
			f.Env["CRABBOX_PROXMOX_TOKEN_ID"] = "root@pam!ci"
			f.assertError(f.tryAcquire(attrs{"keyctl": true}), diagnostic.CodeRejected, "root@pam", "keyctl=1")
		},
		"may be privileged, without features": func(f *fixture) {
			f.assertError(f.tryAcquire(attrs{"unprivileged": false, "nesting": true}), diagnostic.CodeRejected, "root@pam")
			f.assertConfig(f.acquireGuest(attrs{"unprivileged": false}), proxmoxsim.Config{"unprivileged": ""})
			f.assertCreateCount(1)
		},
	})
}

func TestContainer_MismatchPreventsWrites(t *testing.T) {
	expectMismatch := func(invalidConfig proxmoxsim.Config) func(*fixture) {
		return func(f *fixture) {
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CreateJoining, Run: func(vmid int) { f.sim.EditConfig(vmid, invalidConfig) }})
			f.assertMismatch(f.tryAcquire(attrs{"nesting": true}), diagnostic.RemedyRelease)
			assertEqual(f, "writes", len(f.sim.Writes()), 1)
			f.MustRelease(f.id)
		}
	}
	runCases(t, ct, proxmoxsim.Options{}, map[string]func(*fixture){
		"privileged": expectMismatch(proxmoxsim.Config{"unprivileged": ""}),
		"no nesting": expectMismatch(proxmoxsim.Config{"features": ""}),
		"keyctl":     expectMismatch(proxmoxsim.Config{"features": "nesting=1,keyctl=1"}),
	})
}

func TestContainer_FromClone(t *testing.T) {
	runCases(t, ctClone, proxmoxsim.Options{SharedTemplates: true, CloneTime: 30 * time.Millisecond}, map[string]func(*fixture){
		"retains its MAC while it is set up": func(f *fixture) {
			g := f.acquireGuest(attrs{"vmid": 700, "target_node": proxmoxsim.Node2, "nesting": true, "swap_mb": 64, "vlan": 7, "ip_address": "192.0.2.9/24"})
			f.assertConfig(g, proxmoxsim.Config{"features": "nesting=1", "swap": "64", "rootfs": "shared:vm-700-disk-0,size=16G"})
			f.assertNIC(g, "hwaddr="+strings.ToUpper(f.GetLease(f.id).Identity["mac"]), "tag=7", "ip=192.0.2.9/24")
			assertEqual(f, "node", g.Node, proxmoxsim.Node2)
		},
		"inherits keyctl with a token": func(f *fixture) {
			bothFeatures := attrs{"nesting": true, "keyctl": true}
			f.assertError(f.tryAcquire(bothFeatures), diagnostic.CodeRejected, "root@pam")
			f.sim.EditConfig(proxmoxsim.CTTemplate, proxmoxsim.Config{"features": "keyctl=1,nesting=1"})
			f.assertConfig(f.acquireGuest(bothFeatures), proxmoxsim.Config{"features": "keyctl=1,nesting=1"})
		},
		"is warned of features that it did not request": func(f *fixture) {
			f.sim.EditConfig(proxmoxsim.CTTemplate, proxmoxsim.Config{"features": "nesting=1"})
			l, err := f.Acquire(f.newSpecRequest(nil))
			env.Must(f, err)
			assertEqual(f, "warnings", len(l.Warnings), 1)
		},
		"rejects a template that lacks the requested features": func(f *fixture) {
			defer f.expectNoWrites()()
			f.assertError(f.tryAcquire(attrs{"unprivileged": false}), diagnostic.CodeRejected, "unprivileged")
			f.sim.EditConfig(proxmoxsim.CTTemplate, proxmoxsim.Config{"net0": ""})
			f.assertError(f.tryAcquire(nil), diagnostic.CodeRejected, "net0")
		},
		"serializes the clones of one run": func(f *fixture) {
			f.acquireLeases(6, 6, nil)
			f.assertCreateCount(6)
			assertEqual(f, "concurrent clones", f.sim.Counts().PeakClones, 1)
		},
		"retries after another run's clone": func(f *fixture) {
			f.injectCreateFault(proxmoxsim.Fault{
				Before: func(proxmoxsim.Request) { f.sim.Lock(proxmoxsim.CTTemplate, "disk") }, After: func(proxmoxsim.Request) { f.sim.Unlock(proxmoxsim.CTTemplate) },
			})
			f.acquireGuest(nil)
			f.assertCreateCount(2)
		},
		"reports a template that a killed worker left locked": func(f *fixture) {
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneForked, Kill: true})
			f.assertError(f.tryAcquire(nil), diagnostic.CodeUncertain, "crashed")
			f.id = backendtest.NewID()
			f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeRejected, "locked (disk)", "pct unlock 9100")
			f.assertCreateCount(1)
		},
	})
}
