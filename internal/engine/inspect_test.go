package engine_test

import (
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestInspect(t *testing.T) {
	replaceMachine := func(f *fixture, labels lease.Labels) *machine {
		f.getFirstMachine().deleted = true
		return f.platform.addMachine(f.getFirstMachine().address, labels)
	}
	type inspection struct {
		Status      lease.Status
		Reason      lease.ReleaseReason
		Owned       bool
		Problem     string
		CommitCount int
	}
	mismatch := inspection{Status: lease.StatusConflict, Problem: "lease_id_conflict (identity_mismatch): " + string(id)}
	vanished := inspection{Status: lease.StatusReleased, Reason: lease.Vanished, CommitCount: 1}
	for name, tc := range map[string]struct {
		event    func(*fixture)
		expected inspection
	}{
		"consistent":               {func(*fixture) {}, inspection{Status: lease.StatusAcquired, Owned: true}},
		"consistent, locked":       {func(f *fixture) { f.getFirstMachine().lock = "backup" }, inspection{Status: lease.StatusAcquired, Owned: true}},
		"moved":                    {func(f *fixture) { f.getFirstMachine().location = "b" }, inspection{Status: lease.StatusAcquired, Owned: true, CommitCount: 1}},
		"overdue and present":      {func(f *fixture) { f.advanceClock(2 * time.Hour) }, inspection{Status: lease.StatusExpired, Owned: true}},
		"no machine":               {func(f *fixture) { f.getFirstMachine().deleted = true }, vanished},
		"a foreign machine":        {func(f *fixture) { replaceMachine(f, nil) }, vanished},
		"a locked foreign machine": {func(f *fixture) { replaceMachine(f, nil).lock = "clone" }, inspection{Status: lease.StatusAcquired}},
		"another identity":         {func(f *fixture) { f.platform.restoreMachine(f.getFirstMachine()) }, mismatch},
		"another nonce":            {func(f *fixture) { f.getFirstMachine().labels[lease.LabelNonce] = "x" }, mismatch},
		"another fingerprint":      {func(f *fixture) { f.getFirstMachine().labels[lease.LabelFingerprint] = "x" }, mismatch},
		"no marker":                {func(f *fixture) { f.getFirstMachine().labels = nil }, mismatch},
		"only the lease ID":        {func(f *fixture) { replaceMachine(f, lease.Labels{lease.LabelLease: string(id)}) }, mismatch},
		"deleted, and a copy exists": {func(f *fixture) {
			f.getFirstMachine().deleted = true
			f.platform.addMachine("7", f.getFirstMachine().labels)
		}, mismatch},
		"overdue and deleted": {
			func(f *fixture) { f.advanceClock(2 * time.Hour); f.getFirstMachine().deleted = true },
			inspection{Status: lease.StatusReleased, Reason: lease.Expired, CommitCount: 1},
		},
		"no machine, in another scope": {
			func(f *fixture) { f.getFirstMachine().deleted, f.platform.scope = true, "other" },
			inspection{Status: lease.StatusConflict, Problem: "lease_id_conflict (scope_changed): " + string(id)},
		},
		"no proof is possible": {
			func(f *fixture) { f.getFirstMachine().deleted, f.platform.unprovable = true, true },
			inspection{Status: lease.StatusAcquired, Problem: "lease_uncertain: " + string(id), CommitCount: 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, numbered)
			f.req.TTL = time.Hour
			f.acquireLease()
			tc.event(f)
			initialCommitCount := len(f.testLedger.committed)
			result := f.inspectLease()
			actual := inspection{Status: result.Status, Reason: result.Reason, Owned: result.Machine != nil, CommitCount: len(f.testLedger.committed) - initialCommitCount}
			if result.Problem != nil {
				actual.Problem = result.Problem.Summary()
			}
			assertEqual(t, "result", actual, tc.expected)
		})
	}
}

func TestInspect_UnidentifiedLease(t *testing.T) {
	for name, tc := range map[string]struct {
		numbered bool
		outcome  outcome
		phase    lease.Phase
		owned    bool
	}{
		"a lost create remains submitted":  {named, lost, lease.Submitted, false},
		"a stub is in progress":            {numbered, outcome{responseLost: true, taskTime: time.Hour}, lease.Submitted, false},
		"a failed task frees the ID":       {numbered, failedTask, lease.Rejected, false},
		"a renamed machine is found by ID": {named, outcome{}, lease.Submitted, true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, tc.numbered)
			f.createPendingLease(tc.outcome)
			f.advanceClock(2 * settleTime)
			if tc.owned {
				f.getFirstMachine().address = "renamed"
			}
			result := f.inspectLease()
			assertEqual(t, "status", result.Status, lease.StatusPending)
			assertEqual(t, "phase", f.getRecord().Phase, tc.phase)
			assertEqual(t, "found", result.Machine != nil, tc.owned)
		})
	}
}

func TestInspect_ChangesNothingOnError(t *testing.T) {
	for _, call := range []string{"Observe", "Scope", "Find", "ProveAbsent"} {
		t.Run(call, func(t *testing.T) {
			f := newFixture(t, named)
			f.acquireLease()
			f.getFirstMachine().deleted = true
			p := f.newProcessWithRole(inspecting)
			p.failAt(call)
			_, err := p.Inspect(f.ctx, id)
			requireErrorContains(t, err, "backend_error", "refused")
			assertEqual(t, "phase", f.getRecord().Phase, lease.Acquired)
		})
	}
}

func TestInspect_SendsOneRequest(t *testing.T) {
	f := newFixture(t, named)
	f.acquireLease()
	var calls []string
	p := f.newProcessWithRole(inspecting)
	p.beforeCall = func(call string) error { calls = append(calls, call); return nil }
	_, err := p.Inspect(f.ctx, id)
	env.Must(t, err)
	assertEqual(t, "calls", calls, []string{"Get", "Observe"})
}

func TestImport(t *testing.T) {
	resetLedger := func(f *fixture) { f.testLedger = f.newLedger() }
	for name, tc := range map[string]struct {
		event func(*fixture)
		err   string
	}{
		"from the ledger":              {func(*fixture) {}, ""},
		"from the marker":              {resetLedger, ""},
		"a tombstone":                  {func(f *fixture) { env.Must(f.t, f.releaseLease("")) }, "(retired)"},
		"a vanished machine":           {func(f *fixture) { f.getFirstMachine().deleted = true }, "(retired)"},
		"no record and no machine":     {func(f *fixture) { resetLedger(f); f.getFirstMachine().deleted = true }, "lease_not_found"},
		"two machines":                 {func(f *fixture) { resetLedger(f); f.platform.addMachine("7", f.getFirstMachine().labels) }, "more than one"},
		"only a copy":                  {func(f *fixture) { resetLedger(f); f.getFirstMachine().address = "7" }, "it is a copy"},
		"a machine of the Crabbox CLI": {func(f *fixture) { resetLedger(f); delete(f.getFirstMachine().labels, lease.LabelNonce) }, "did not create it"},
		"a corrupt marker":             {func(f *fixture) { resetLedger(f); f.getFirstMachine().labels[lease.LabelFingerprint] = "a\nb" }, "corrupt"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, numbered)
			f.req.TTL = time.Hour
			created := f.acquireLease()
			tc.event(f)
			result, err := f.newProcessWithRole(inspecting).Import(f.ctx, id, []lease.Site{{Kind: kind}})
			if tc.err != "" {
				requireErrorContains(t, err, tc.err)
				return
			}
			env.Must(t, err)
			assertEqual(t, "marker", result.Marker(), created.Marker())
			assertEqual(t, "intent", result.Intent, created.Intent)
			env.Must(t, f.releaseLease(result.Holder))
			f.assertMachineCount(0)
		})
	}
}

func TestImport_ReturnsNotFoundAfterFailedCreate(t *testing.T) {
	f := newFixture(t, numbered)
	f.createPendingLease(failedTask)
	f.advanceClock(settleTime)
	_, err := f.newProcessWithRole(inspecting).Import(f.ctx, id, []lease.Site{{Kind: kind}})
	requireErrorContains(t, err, "lease_not_found")
}

func TestInspect_DoesNotWaitForProof(t *testing.T) {
	f := newFixture(t, named)
	f.acquireLease()
	f.getFirstMachine().deleted = true
	p := f.newProcessWithRole(inspecting)
	p.injectAtCall("ProveAbsent", 1, func() error { return engine.NewBusyError("its pod still exists") })
	result, err := p.Inspect(f.ctx, id)
	env.Must(t, err)
	assertEqual(t, "status", result.Status, lease.StatusAcquired)
}
