package engine_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func newNamedFixture(t *testing.T, numbered bool) *fixture {
	f := newFixture(t, numbered)
	f.req = newPreviewRequest("a", "")
	f.req.TTL, f.req.Labels = time.Hour, lease.Labels{"commit": "1"}
	return f
}

func (f *fixture) updateLease(id lease.ID, goal reconcile.Update) (engine.Result, error) {
	return f.newProcess().Update(f.ctx, id, goal)
}

var renewal = reconcile.Update{Renew: true, TTL: 2 * time.Hour}

func TestAcquire_FollowsIfExistsForName(t *testing.T) {
	type result struct {
		SameLease bool
		Reason    diagnostic.Reason
	}
	adopted, replaced, refused := result{SameLease: true}, result{}, result{Reason: diagnostic.NameInUse}
	for name, tc := range map[string]struct {
		policy                  reconcile.IfExists
		event                   func(*fixture, engine.Result)
		sameIntent, otherIntent result
	}{
		"adopt":              {reconcile.IfExistsAdopt, nil, adopted, refused},
		"fail":               {reconcile.IfExistsFail, nil, refused, refused},
		"replace":            {reconcile.IfExistsReplace, nil, adopted, replaced},
		"an expired lease":   {reconcile.IfExistsFail, func(f *fixture, _ engine.Result) { f.advanceClock(2 * time.Hour) }, replaced, replaced},
		"a vanished machine": {reconcile.IfExistsFail, func(f *fixture, _ engine.Result) { f.getFirstMachine().deleted = true }, replaced, replaced},
		"an unfinished release": {reconcile.IfExistsFail, func(f *fixture, acquired engine.Result) {
			p := f.newProcess()
			p.failAt("Delete")
			_, err := p.Release(f.ctx, acquired.ID, reconcile.Release{})
			f.requireCode(err, diagnostic.CodeNotReleased)
		}, replaced, replaced},
	} {
		for image, expected := range map[string]result{"a": tc.sameIntent, "b": tc.otherIntent} {
			t.Run(name+"/"+image, func(t *testing.T) {
				f := newNamedFixture(t, numbered)
				first := f.acquireLease()
				if tc.event != nil {
					tc.event(f, first)
				}
				f.req.Spec, f.req.IfExists = spec{Image: image}, tc.policy
				acquired, err := f.newProcess().Acquire(f.ctx, f.req)
				actual := result{SameLease: acquired.ID == first.ID}
				if refusal, ok := diagnostic.IsConflict(err); ok {
					actual.Reason = refusal.Reason
				} else {
					env.Must(t, err)
				}
				assertEqual(t, "result", actual, expected)
				f.assertMachineCount(1)
				assertEqual(t, "the first machine is deleted", f.getFirstMachine().deleted, expected == replaced)
			})
		}
	}
}

func TestAcquire_RenewsRelabelsAndStartsOnAdoption(t *testing.T) {
	f := newNamedFixture(t, named)
	f.acquireLease()
	f.advanceClock(30 * time.Minute)
	f.getFirstMachine().stopped, f.req.Labels = true, lease.Labels{"commit": "2"}
	result := f.acquireLease()
	assertEqual(t, "deadlines", []time.Time{result.Deadline, f.getFirstMachine().deadline}, slices.Repeat([]time.Time{f.now.Add(time.Hour)}, 2))
	assertEqual(t, "labels", result.UserLabels(), f.req.Labels)
	assertEqual(t, "ready", result.IsReady(), true)
}

func TestAcquire_RetriesNameAfterLostCreate(t *testing.T) {
	for lostCreateCount, machineCount := range map[int]int{1: 1, 2: 1, 3: 0} {
		t.Run("", func(t *testing.T) {
			f := newNamedFixture(t, numbered)
			result, err := f.newProcess(slices.Repeat([]outcome{lost}, lostCreateCount)...).Acquire(f.ctx, f.req)
			assertEqual(t, "succeeded", err == nil, machineCount == 1)
			assertEqual(t, "the caller has a lease", result.Phase.IsOpen(), machineCount == 1)
			assertEqual(t, "requests", len(f.platform.requests), lostCreateCount+machineCount)
			assertEqual(t, "the first lease", f.testLedger.getLatest(f.platform.requests[0].marker().ID).Reason, lease.NeverObserved)
			f.assertMachineCount(machineCount)
		})
	}
}

func TestAcquire_HandlesOrphansOfName(t *testing.T) {
	t.Run("an orphan is deleted first", func(t *testing.T) {
		f := newNamedFixture(t, numbered)
		_, err := f.newProcess().Release(f.ctx, f.createPendingLease(delayedOutcome).ID, reconcile.Release{})
		env.Must(t, err)
		f.advanceClock(delayedOutcome.delay)
		f.acquireLease()
		f.assertMachineCount(1)
	})
	t.Run("an orphan in another scope stops the create", func(t *testing.T) {
		f := newNamedFixture(t, numbered)
		_, err := f.newProcess().Release(f.ctx, f.createPendingLease(delayedOutcome).ID, reconcile.Release{})
		env.Must(t, err)
		f.advanceClock(delayedOutcome.delay)
		f.platform.scope = "a new CA"
		_, err = f.newProcess().Acquire(f.ctx, f.req)
		requireErrorContains(t, err, "(scope_changed)")
		f.assertMachineCount(1)
	})
	t.Run("a forgotten lease's machine is retained", func(t *testing.T) {
		f := newNamedFixture(t, numbered)
		delayedDuplicate := outcome{errorResponse: refused.errorResponse, repeated: true, delay: settleTime}
		_, err := f.newProcess(delayedDuplicate).Acquire(f.ctx, f.req)
		f.requireCode(err, diagnostic.CodeRejected)
		_, _, err = f.newProcessWithRole(repairing).Forget(f.ctx, f.platform.requests[0].marker().ID)
		env.Must(t, err)
		f.advanceClock(delayedDuplicate.delay)
		f.acquireLease()
		assertEqual(t, "deleted", f.getFirstMachine().deleted, false)
	})
	t.Run("the machine of an incorrect tombstone blocks the create", func(t *testing.T) {
		f := newNamedFixture(t, numbered)
		first := f.acquireLease()
		f.withMachineHidden(func() { _, err := f.newProcessWithRole(inspecting).Inspect(f.ctx, first.ID); env.Must(t, err) })
		_, err := f.newProcess().Acquire(f.ctx, f.req)
		assertEqual(t, "remedy", getRemedy(err), diagnostic.RemedyRelease)
		assertEqual(t, "requests", len(f.platform.requests), 1)
		f.assertMachineCount(1)
	})
}

func TestImportName_RecoversAfterLostLedgerAndState(t *testing.T) {
	f := newNamedFixture(t, numbered)
	first, other := f.acquireLease(), f.withEmptyLedger()
	_, err := f.updateLease(first.ID, reconcile.Update{Renew: true, TTL: 9 * time.Hour})
	env.Must(t, err)
	f.advanceClock(2 * time.Hour)
	_, err = other.newProcess().Acquire(f.ctx, f.req)
	assertEqual(t, "remedy", getRemedy(err), diagnostic.RemedyImport)

	result, err := other.newProcessWithRole(inspecting).ImportName(f.ctx, preview, []lease.Site{{Kind: kind}})
	env.Must(t, err)
	assertEqual(t, "imported", []string{string(result.ID), string(result.Name)}, []string{string(first.ID), string(preview)})
	assertEqual(t, "reap's results", other.reapLeases(other.newProcess(), nil), nil)
	assertEqual(t, "adopted", other.acquireLease().ID, first.ID)
	f.assertMachineCount(1)
}

func TestUpdate_RenewsDeadline(t *testing.T) {
	denied := engine.MarkDenied(errors.New("may not patch"))
	for name, tc := range map[string]struct {
		goal  reconcile.Update
		setUp func(*fixture, *process, lease.ID)
		code  diagnostic.Code
		// The deadlines are in hours, and 0 is none.
		ledger, machine time.Duration
	}{
		"longer ttl":  {goal: renewal, ledger: 2, machine: 2},
		"no deadline": {goal: reconcile.Update{Renew: true}},
		"a missing permission": {goal: renewal, code: diagnostic.CodeBackendError, ledger: 1, machine: 1,
			setUp: func(_ *fixture, p *process, _ lease.ID) {
				p.injectAtCall("MoveDeadline", 1, func() error { return denied })
			}},
		"a lost response": {goal: renewal, ledger: 2, machine: 2,
			setUp: func(_ *fixture, p *process, _ lease.ID) {
				p.injectAtCall("MoveDeadline", 1, func() error { return errNoResponse })
			}},
		"a server with no deadlines": {goal: renewal, ledger: 2, setUp: func(f *fixture, p *process, _ lease.ID) {
			f.getFirstMachine().deadline = time.Time{}
			p.injectAtCall("MoveDeadline", 1, func() error { return lease.ErrCannotRenew })
		}},
		"an expired lease": {goal: renewal, code: diagnostic.CodeConflict, ledger: 1, machine: 1,
			setUp: func(f *fixture, _ *process, _ lease.ID) { f.now = f.now.Add(time.Hour) }},
		"a release that began first": {goal: renewal, code: diagnostic.CodeConflict, ledger: 1, machine: 1,
			setUp: func(f *fixture, p *process, id lease.ID) {
				p.injectAtCall("Commit", 1, func() error { _, err := f.newProcess().Release(f.ctx, id, reconcile.Release{}); return err })
			}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newNamedFixture(t, named)
			startedAt, id, p := f.now, f.acquireLease().ID, f.newProcess()
			if tc.setUp != nil {
				tc.setUp(f, p, id)
			}
			if _, err := p.Update(f.ctx, id, tc.goal); tc.code == "" {
				env.Must(t, err)
			} else {
				f.requireCode(err, tc.code)
			}
			toHours := func(deadline time.Time) time.Duration { return max(deadline.Sub(startedAt), 0) / time.Hour }
			record := f.testLedger.getLatest(id)
			assertEqual(t, "deadlines", []time.Duration{toHours(record.Deadline), toHours(f.getFirstMachine().deadline)}, []time.Duration{tc.ledger, tc.machine})
			assertEqual(t, "pending", record.RenewalPending, false)
		})
	}
}

func TestReap_FinishesPendingRenewal(t *testing.T) {
	f := newNamedFixture(t, named)
	id, p := f.acquireLease().ID, f.newProcess()
	p.injectAtCall("Observe", 2, func() error { return errors.New("the run is killed") })
	result, err := p.Update(f.ctx, id, renewal)
	f.requireCode(err, diagnostic.CodeBackendError)
	assertEqual(t, "results", f.reapLeases(f.newProcess(), nil), []engine.ReapResult{engine.ReapRenewed})
	assertEqual(t, "the machine's deadline", f.getFirstMachine().deadline, result.Deadline)
}

func TestUpdate_RefusesFixedLease(t *testing.T) {
	f := newFixture(t, named)
	result := f.acquireLease()
	_, err := f.updateLease(result.ID, renewal)
	f.requireCode(err, diagnostic.CodeConflict)
	assertEqual(t, "deadline", f.getRecord().Deadline, result.Deadline)
}

func TestMerge_NamedLease(t *testing.T) {
	t.Run("retains the latest renewal", func(t *testing.T) {
		f := newNamedFixture(t, numbered)
		first, other := f.acquireLease(), f.withEmptyLedger()
		env.Must(t, other.mergeResult(first))
		f.advanceClock(time.Minute)
		renewed, err := f.updateLease(first.ID, renewal)
		env.Must(t, errors.Join(err, other.mergeResult(renewed), other.mergeResult(first), f.mergeResult(first)))
		for _, ledger := range []*testLedger{f.testLedger, other.testLedger} {
			assertEqual(t, "deadline", ledger.getLatest(first.ID).Deadline, renewed.Deadline)
		}
	})
	t.Run("can be released while another lease has the name", func(t *testing.T) {
		f := newNamedFixture(t, numbered)
		f.platform.addMachine("100", nil)
		first, other := f.acquireLease(), f.withEmptyLedger()
		ownMachine := f.platform.machines[1]
		f.getFirstMachine().deleted, ownMachine.deleted = true, true
		claimant := other.acquireLease()
		ownMachine.deleted = false
		env.Must(t, other.mergeResult(first))
		assertEqual(t, "displaced", other.testLedger.getLatest(first.ID).Displaced, true)
		_, err := other.newProcess().Release(f.ctx, first.ID, reconcile.Release{Holder: first.Holder})
		env.Must(t, err)
		assertEqual(t, "machines", []bool{ownMachine.deleted, f.platform.findByLease(claimant.Lease).deleted}, []bool{true, false})
	})
}

func TestReap_AbortsRenewalWithoutPermission(t *testing.T) {
	f := newNamedFixture(t, named)
	first, p := f.acquireLease(), f.newProcess()
	p.injectAtCall("Observe", 2, func() error { return errors.New("the run stalls") })
	renewed, _ := p.Update(f.ctx, first.ID, renewal)
	// The renewal's own run may still be in progress until the settle time has passed.
	for _, expected := range []time.Time{renewed.Deadline, first.Deadline} {
		p := f.newProcess()
		p.injectAtCall("MoveDeadline", 1, func() error { return engine.MarkDenied(errors.New("may not patch")) })
		assertEqual(t, "results", f.reapLeases(p, nil), []engine.ReapResult{engine.ReapFailed})
		assertEqual(t, "deadline", f.testLedger.getLatest(first.ID).Deadline, expected)
		f.advanceClock(settleTime)
	}
}

func TestInspect_ClampsDeadlineToBackendExpiry(t *testing.T) {
	f := newNamedFixture(t, named)
	first, p, other := f.acquireLease(), f.newProcess(), f.withEmptyLedger()
	p.injectAtCall("Observe", 2, func() error { return errors.New("the run is killed") })
	renewed, _ := p.Update(f.ctx, first.ID, renewal)
	renewed.Holder = first.Holder
	env.Must(t, other.mergeResult(renewed))
	f.advanceClock(settleTime)
	result, err := other.newProcessWithRole(inspecting).Inspect(f.ctx, first.ID)
	env.Must(t, err)
	assertEqual(t, "deadline", result.Deadline, f.getFirstMachine().deadline)
}
