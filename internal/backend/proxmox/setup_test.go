package proxmox_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestTagPolicy_OmitsProviderTag(t *testing.T) {
	forEachFlavor(t, proxmoxsim.Options{}, func(f *fixture) {
		f.sim.RegisterTags("crabbox", "prod")
		f.assertConfig(f.acquireGuest(attrs{"tags": []string{"ci"}}), proxmoxsim.Config{"tags": "ci", "protection": "1"})
		isAccepted := func(r proxmoxsim.Request) bool { return r.Status != http.StatusForbidden }
		assertEqual(f, "denied writes", len(slices.DeleteFunc(f.sim.Writes(), isAccepted)), 1)
		f.MustRelease(f.id)
	})
}

func TestTagPolicy_DeniedUserTagFails(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	f.sim.RegisterTags("crabbox", "prod")
	f.assertError(f.tryAcquire(attrs{"tags": []string{"prod"}}), diagnostic.CodeNotReady, "modifying tag 'prod'")
	assertEqual(f, "running", f.getGuest().Running, false)
}

func TestConfigure_RejectsGuestStartedEarly(t *testing.T) {
	spec := attrs{"cores": 3}
	startGuestAt := func(step proxmoxsim.Step) func(*fixture) {
		return func(f *fixture) {
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: step, Run: func(vmid int) { f.sim.SetRunning(vmid, true) }})
		}
	}
	expectRejected := func(arrange func(*fixture)) func(*fixture) {
		return func(f *fixture) {
			arrange(f)
			for range 2 {
				err := f.tryAcquire(spec)
				assertErrorContains(f, err, "cores", fmt.Sprintf(" stop %d`", f.getGuest().VMID))
			}
			f.sim.SetRunning(f.getGuest().VMID, false)
			f.assertConfig(f.acquireGuest(spec), proxmoxsim.Config{"cores": "3"})
			f.assertCreateCount(1)
		}
	}
	t.Parallel()
	t.Run("container", func(t *testing.T) {
		expectRejected(startGuestAt(proxmoxsim.CloneMoved))(newFixture(t, ctClone, proxmoxsim.Options{}))
	})
	t.Run("VM", func(t *testing.T) {
		runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
			"as the clone ends": expectRejected(startGuestAt(proxmoxsim.CloneMoved)),
			"from a protected template": expectRejected(func(f *fixture) {
				f.sim.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{"protection": "1"})
				startGuestAt(proxmoxsim.CloneMoved)(f)
			}),
			"between two runs": expectRejected(func(f *fixture) {
				f.sim.InjectFault(proxmoxsim.Fault{Method: http.MethodPut, Effect: proxmoxsim.RejectRequest(500, "disk full")})
				f.assertError(f.tryAcquire(spec), diagnostic.CodeNotReady, "disk full")
				f.sim.SetRunning(f.getGuest().VMID, true)
			}),
		})
	})
}

func TestAcquire_ToleratesEditsAfterSetup(t *testing.T) {
	forEachFlavor(t, proxmoxsim.Options{}, func(f *fixture) {
		g := f.acquireGuest(attrs{"cores": 3})
		defer f.expectNoWrites()()
		for _, protection := range []string{"1", ""} {
			f.sim.SetRunning(g.VMID, false)
			f.sim.EditConfig(g.VMID, proxmoxsim.Config{"cores": "8", "protection": protection, "tags": ""})
			f.sim.SetRunning(g.VMID, true)
			f.acquireGuest(attrs{"cores": 3})
			l := f.MustInspect(f.id)
			assertEqual(f, "status", l.Status, lease.StatusAcquired)
			assertEqual(f, "ready", l.IsReady(), true)
		}
	})
}
