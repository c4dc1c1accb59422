package daytona_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

func (f fixture) acquireWithTTL(ttl time.Duration) (engine.Request, string) {
	f.Helper()
	req := f.newRequest()
	req.TTL = ttl
	return req, f.mustSucceed(f.Acquire(req)).Machine.NativeID
}

// advanceClocks advances both the server's clock and the ledger's.
func (f fixture) advanceClocks(d time.Duration) {
	f.sim.AdvanceClock(d)
	f.AdvanceClock(d)
}

func TestAcquire_ResumesSlowCreate(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	finish := f.sim.HoldState(daytonasim.Creating)
	req := f.newRequest()
	f.expectError(diagnostic.CodeNotReady, "", "creating")(f.WithRetryLimit(3).Acquire(req))
	finish()
	if !f.mustSucceed(f.Acquire(req)).IsReady() {
		t.Error("the lease is not ready")
	}
	f.assertWriteCounts(1, 0)
}

func TestAcquire_FailsOnFailedSandbox(t *testing.T) {
	forEachRow(t, map[string]func(fixture, engine.Request){
		"the create returns 400": func(f fixture, _ engine.Request) {
			f.sim.UpdateOptions(func(o *daytonasim.Options) { o.FailStart = "Timeout while creating sandbox" })
		},
		"the server times out later": func(f fixture, req engine.Request) {
			f.sim.HoldState(daytonasim.Creating)
			f.expectError(diagnostic.CodeNotReady, "")(f.WithRetryLimit(2).Acquire(req))
			f.advanceClocks(16 * time.Minute)
		},
		"its build fails": func(f fixture, req engine.Request) {
			f.sim.HoldState(daytonasim.Creating)
			f.expectError(diagnostic.CodeNotReady, "")(f.WithRetryLimit(2).Acquire(req))
			f.sim.EditSandbox(f.sim.ListCreatedSandboxes()[0].ID, func(sandbox *daytonasim.Sandbox) {
				sandbox.State, sandbox.ErrorReason = daytonasim.BuildFailed, "Timeout while creating"
			})
		},
	}, func(f fixture, fail func(fixture, engine.Request)) {
		req := f.newRequest()
		fail(f, req)
		// A retry limit of 1 verifies that the operation does not poll.
		f.expectError(diagnostic.CodeNotReady, "", "Timeout while creating")(f.WithRetryLimit(1).Acquire(req))
		for range 2 {
			f.expectError(diagnostic.CodeUncertain, "", "Timeout while creating", "forget")(f.WithRetryLimit(1).Release(req.ID))
		}
		f.AssertPhase(req.ID, lease.Releasing)
		f.forgetLease(req.ID)
		f.assertWriteCounts(1, 1)
	})
}

func TestRelease_RetainsLeaseAfterFailedTeardown(t *testing.T) {
	forEachRow(t, map[string]daytonasim.Options{
		"reported by a GET":             {},
		"reported by the index":         {HideFailedDeletion: true},
		"reported by the database list": {HideFailedDeletion: true, Paginated: daytonasim.PaginatedPresent},
	}, func(f fixture, server daytonasim.Options) {
		id := f.MustAcquire().ID
		f.sim.UpdateOptions(func(o *daytonasim.Options) { *o = server; o.FailTeardown = true })
		f.expectError(diagnostic.CodeUncertain, "", "error")(f.Release(id))
		if result := f.mustSucceed(f.Inspect(id)); result.Status != lease.StatusReleasing || result.Problem == nil || result.Problem.Remedy != diagnostic.RemedyForget {
			f.Errorf("inspected as %s (%v)", result.Status, result.Problem)
		}
		// Daytona purges the row, which does not prove that the machine is deleted.
		f.advanceClocks(8 * 24 * time.Hour)
		f.expectError(diagnostic.CodeUncertain, "", "error")(f.Release(id))
		f.assertWriteCounts(1, 1)
	})
}

func TestRelease_ResumesAfterPendingStateChange(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	finishCreate, finishDelete := f.sim.HoldState(daytonasim.Creating), f.sim.HoldState(daytonasim.Destroying)
	req := f.newRequest()
	req.WaitForReady = false
	uuid := f.mustSucceed(f.Acquire(req)).Machine.NativeID
	f.expectError(diagnostic.CodeNotReleased, "")(f.WithRetryLimit(3).Release(req.ID))
	f.AssertPhase(req.ID, lease.Releasing)

	finishCreate()
	f.advanceClocks(time.Second)
	f.sim.InjectFault(daytonasim.Fault{Method: "DELETE", Commit: true, Response: daytonasim.NewDroppedResponse()})
	f.expectError(diagnostic.CodeNotReleased, "")(f.WithRetryLimit(3).Release(req.ID))
	successor := f.sim.AddSandbox(daytonasim.Sandbox{Name: req.ID.MachineName()})
	f.expectError(diagnostic.CodeNotReleased, "")(f.WithRetryLimit(3).Release(req.ID))

	finishDelete()
	f.assertReleased(f.mustSucceed(f.Release(req.ID)), lease.Destroyed)
	f.assertWriteCounts(1, 4)
	for _, r := range f.sim.ListDeleteRequests() {
		if r.Path != "/sandbox/"+uuid {
			t.Errorf("deleted %s", r.Path)
		}
	}
	if actual := f.sim.Sandbox(successor).Desired; actual != daytonasim.Started {
		t.Errorf("the successor's desired state is %s", actual)
	}
}

func TestRelease_RequiresForkDeletion(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	id := f.MustAcquire().ID
	fork := f.sim.ForkSandbox(f.Sys.GetSandbox(f, id).ID)
	// Destroy names the fork and offers the release command, which has no holder.
	f.expectError(diagnostic.CodeConflict, diagnostic.IdentityMismatch, fork)(f.Release(id))
	ctx, eng := f.NewEngine()
	_, err := eng.Release(ctx, id, reconcile.Release{})
	f.expectError(diagnostic.CodeNotReleased, "", "fork")(engine.Result{}, err)
	if detail := (diagnostic.Advisor{}).Explain(err).Detail; strings.Contains(detail, "forget") {
		t.Errorf("forget is offered: %s", detail)
	}
	f.AssertMachines(id, 2)
	f.sim.DeleteSandbox(fork)
	f.sim.InjectFault(daytonasim.Fault{Method: "DELETE", Response: daytonasim.NewNotFoundResponse("it")})
	f.assertReleased(f.mustSucceed(f.Release(id)), lease.Destroyed)
	f.AssertMachines(id, 0)
}

func TestInspect_RecordsNativeExpiry(t *testing.T) {
	forEachInventory(t, func(f fixture, indexOnly bool) {
		req, _ := f.acquireWithTTL(time.Minute)
		f.advanceClocks(62 * time.Second)

		restoreScope := f.Sys.SwitchScope(f)
		if result := f.mustSucceed(f.Inspect(req.ID)); result.Status != lease.StatusConflict {
			f.Errorf("with another organization's key the lease is %s", result.Status)
		}
		f.expectError(diagnostic.CodeConflict, diagnostic.ScopeChanged)(f.Release(req.ID))
		restoreScope()

		f.assertReleased(f.mustSucceed(f.Inspect(req.ID)), lease.Expired)
		f.expectError(diagnostic.CodeConflict, diagnostic.Retired)(f.Acquire(req))
		for range 2 {
			f.assertReleased(f.mustSucceed(f.Release(req.ID)), lease.Expired)
		}
		if history := f.GetHistory(req.ID); strings.Contains(history, "search index") != indexOnly {
			f.Errorf("the history is:\n%s", history)
		}
		f.assertWriteCounts(1, 0)
	})
}

func TestInspect_RetainsLeasePastDeadline(t *testing.T) {
	forEachRow(t, map[string]func(f fixture, uuid string){
		"the TTL expiry is delayed": func(f fixture, _ string) { f.sim.UpdateOptions(func(o *daytonasim.Options) { o.TTLDelay = time.Hour }) },
		"the TTL is extended": func(f fixture, uuid string) {
			f.sim.SetTTL(uuid, time.Hour)
			f.assertText(fmt.Sprint(f.mustSucceed(f.Inspect(lease.ID(f.sim.Sandbox(uuid).Labels["lease"]))).Machine.Warnings), string(diagnostic.WarningDeadlineNotEnforced))
		},
	}, func(f fixture, expire func(fixture, string)) {
		req, uuid := f.acquireWithTTL(time.Minute)
		expire(f, uuid)
		f.advanceClocks(10 * time.Minute)
		if result := f.mustSucceed(f.Inspect(req.ID)); result.Status != lease.StatusExpired || result.IsReady() || result.Machine.Outputs["auto_destroy_at"] == nil {
			f.Errorf("inspected as %s with %s", result.Status, result.Machine.Outputs)
		}
		f.mustSucceed(f.Release(req.ID))
		f.assertWriteCounts(1, 1)
	})
}

func TestOperation_HandlesConcurrentExpiry(t *testing.T) {
	forEachRow(t, map[string]func(fixture, engine.Request){
		"acquire": func(f fixture, req engine.Request) {
			f.sim.HoldState(daytonasim.Creating)
			f.sim.InjectFault(daytonasim.Fault{Method: "GET", Path: sandboxRoute, Skip: 3, Before: func(daytonasim.Request) {
				f.sim.AdvanceClock(2 * time.Minute)
			}})
			f.expectError(diagnostic.CodeConflict, diagnostic.Retired)(f.Acquire(req))
		},
		"release": func(f fixture, req engine.Request) {
			f.mustSucceed(f.Acquire(req))
			f.sim.InjectFault(daytonasim.Fault{Method: "DELETE", Before: func(daytonasim.Request) { f.advanceClocks(2 * time.Minute) }})
			f.mustSucceed(f.Release(req.ID))
		},
	}, func(f fixture, operate func(fixture, engine.Request)) {
		req := f.newRequest()
		req.TTL = time.Minute
		operate(f, req)
		f.AssertPhase(req.ID, lease.Released)
		if createdCount, liveCount := len(f.sim.ListCreatedSandboxes()), len(f.sim.ListUndestroyedSandboxes()); createdCount != 1 || liveCount != 0 {
			f.Errorf("%d sandboxes were created, and %d still exist", createdCount, liveCount)
		}
	})
}

func TestInspect_RetainsStoppedSandbox(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	req := f.newRequestWithSpec(`{"auto_stop":"10m","auto_archive":"10m"}`)
	f.mustSucceed(f.Acquire(req))
	for _, state := range []string{`"stopped"`, `"archived"`} {
		f.advanceClocks(11 * time.Minute)
		for _, result := range []engine.Result{f.mustSucceed(f.Inspect(req.ID)), f.mustSucceed(f.Acquire(req))} {
			if result.Status != lease.StatusAcquired || result.IsReady() || string(result.Machine.Outputs["sandbox_state"]) != state {
				t.Errorf("the lease is %s with %s, expected it acquired, not ready and %s", result.Status, result.Machine.Outputs, state)
			}
		}
	}
	f.assertReleased(f.mustSucceed(f.Release(req.ID)), lease.Destroyed)
	f.assertWriteCounts(1, 1)
}

func TestAcquire_FailsOnStoppedSandbox(t *testing.T) {
	f := newFixture(t, daytonasim.Options{WarmPool: true})
	f.injectCreateFault(daytonasim.Fault{After: func(r daytonasim.Request) { f.sim.StopSandbox(r.Sandbox) }})
	f.expectError(diagnostic.CodeNotReady, "", "stopped")(f.WithRetryLimit(1).Acquire(f.newRequest()))
	f.assertWriteCounts(1, 0)
}

func TestInspect_RecordsSpotEviction(t *testing.T) {
	forEachInventory(t, func(f fixture, _ bool) {
		result := f.MustAcquire()
		f.sim.SpotEvict(result.Machine.NativeID)
		f.assertReleased(f.mustSucceed(f.Inspect(result.ID)), lease.Vanished)
		f.assertWriteCounts(1, 0)
	})
}

func TestRelease_ChecksOnlyMarkerAndIdentity(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	result := f.MustAcquire()
	uuid := result.Machine.NativeID
	f.sim.SetLabels(uuid, nil)
	f.expectError(diagnostic.CodeConflict, diagnostic.IdentityMismatch)(f.Release(result.ID))
	f.assertWriteCounts(1, 0)

	f.sim.SetLabels(uuid, result.Machine.Labels)
	f.sim.EditSandbox(uuid, func(sandbox *daytonasim.Sandbox) { sandbox.Name, sandbox.Labels["note"] = "renamed", "added" })
	if !f.mustSucceed(f.Inspect(result.ID)).IsReady() {
		t.Error("a new name and an added label changed the lease to not ready")
	}
	f.assertReleased(f.mustSucceed(f.Release(result.ID)), lease.Destroyed)
}

func TestPrepare_CachesSnapshotCheck(t *testing.T) {
	f := newFixture(t, daytonasim.Options{WarmPool: true})
	ctx, eng := f.NewEngine()
	for range 5 {
		result := f.mustSucceed(eng.Acquire(ctx, f.newRequest()))
		_, err := eng.Release(ctx, result.ID, reconcile.Release{Holder: result.Holder})
		env.Must(t, err)
	}
	var snapshotReadCount int
	for _, r := range f.sim.Requests() {
		if strings.HasPrefix(r.Path, "/snapshots") {
			snapshotReadCount++
		}
	}
	if snapshotReadCount != 1 {
		t.Errorf("one run read the snapshot %d times", snapshotReadCount)
	}
}
