package daytona_test

import (
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

// injectLostCreate leaves a settled lease whose sandbox has never been observed. If change is set, the
// create was applied, and change receives the sandbox's UUID.
func (f fixture) injectLostCreate(id lease.ID, change func(uuid string)) {
	f.Helper()
	f.injectCreateFault(daytonasim.Fault{Response: daytonasim.NewDroppedResponse(), Commit: change != nil})
	readFault := f.injectReadFault(sandboxRoute, daytonasim.Fault{Response: daytonasim.NewNotFoundResponse("it")})
	f.expectError(diagnostic.CodeUncertain, "")(f.WithRetryLimit(2).Acquire(f.NewRequest(id, nil)))
	readFault.Remove()
	if change != nil {
		change(f.Sys.GetSandbox(f, id).ID)
	}
	f.AdvancePastSettleTime()
}

func TestRelease_SucceedsAfterLostCreate(t *testing.T) {
	forEachInventory(t, func(f fixture, _ bool) {
		id := f.newRequest().ID
		f.injectLostCreate(id, nil)
		// The name filter matches by prefix.
		f.sim.AddSandbox(daytonasim.Sandbox{Name: id.MachineName() + "-2"})
		f.sim.AddSandbox(daytonasim.Sandbox{Name: "DESTROYED_" + id.MachineName() + "_2_1"})
		f.assertReleased(f.mustSucceed(f.Release(id)), lease.NeverObserved)
		f.assertWriteCounts(1, 0)
	})
}

func TestProveAbsent_FindsUnobservedSandbox(t *testing.T) {
	failDeletion := func(f fixture, uuid string) {
		f.sim.FailSandbox(uuid, "injected failure")
		f.sim.DeleteSandbox(uuid)
	}
	injectNotFound := func(f fixture) {
		f.injectReadFault(sandboxRoute, daytonasim.Fault{Response: daytonasim.NewNotFoundResponse("it")})
	}
	for name, change := range map[string]func(fixture, string){
		"its deletion failed":            failDeletion,
		"relabelled":                     func(f fixture, uuid string) { f.sim.SetLabels(uuid, nil) },
		"relabelled and unreadable":      func(f fixture, uuid string) { f.sim.SetLabels(uuid, nil); injectNotFound(f) },
		"relabelled and failed deletion": func(f fixture, uuid string) { f.sim.SetLabels(uuid, nil); failDeletion(f, uuid) },
		"renamed with only its nonce": func(f fixture, uuid string) {
			f.sim.EditSandbox(uuid, func(sandbox *daytonasim.Sandbox) {
				sandbox.Name, sandbox.Labels = "renamed", map[string]string{lease.LabelNonce: sandbox.Labels[lease.LabelNonce]}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachInventory(t, func(f fixture, _ bool) {
				id := f.newRequest().ID
				f.injectLostCreate(id, func(uuid string) { change(f, uuid) })
				_, err := f.WithRetryLimit(2).Release(id)
				if err == nil {
					f.Fatal("the release succeeded, expected an error")
				}
				f.assertText(err.Error(), f.sim.ListCreatedSandboxes()[0].ID)
				f.AssertPhase(id, lease.Releasing)
				f.assertWriteCounts(1, 0)
			})
		})
	}
}

func TestProveAbsent_IgnoresOlderSandboxWithName(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	id := f.newRequest().ID
	f.sim.AddSandbox(daytonasim.Sandbox{Name: id.MachineName()})
	f.advanceClocks(time.Hour)
	f.injectLostCreate(id, nil)
	f.assertReleased(f.mustSucceed(f.Release(id)), lease.NeverObserved)
	f.assertWriteCounts(1, 0)
}

func TestProveAbsent_IgnoresLaterSandboxWithName(t *testing.T) {
	type row struct {
		delay    time.Duration
		snapshot string
	}
	forEachRow(t, map[string]row{
		"created long after the create": {delay: time.Hour},
		"created from another snapshot": {snapshot: "foreign"},
	}, func(f fixture, foreign row) {
		id := f.newRequest().ID
		f.injectLostCreate(id, f.sim.DeleteSandbox)
		f.advanceClocks(foreign.delay)
		f.sim.AddSandbox(daytonasim.Sandbox{Name: id.MachineName(), Snapshot: foreign.snapshot})
		f.assertReleased(f.mustSucceed(f.Release(id)), lease.NeverObserved)
		f.assertWriteCounts(1, 0)
	})
}

// Daytona reports a snapshot by name, even if the create requested an ID or the default.
func TestProveAbsent_FindsUnobservedSandboxOfDefaultSnapshot(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	req := f.newRequestWithSpec(`{}`)
	f.injectCreateFault(daytonasim.Fault{Response: daytonasim.NewDroppedResponse(), Commit: true})
	readFault := f.injectReadFault(sandboxRoute, daytonasim.Fault{Response: daytonasim.NewNotFoundResponse("it")})
	f.expectError(diagnostic.CodeUncertain, "")(f.WithRetryLimit(2).Acquire(req))
	readFault.Remove()
	f.sim.SetLabels(f.sim.ListCreatedSandboxes()[0].ID, nil)
	f.AdvancePastSettleTime()
	f.expectError(diagnostic.CodeUncertain, "")(f.Release(req.ID))
}
