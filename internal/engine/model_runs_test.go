package engine_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// The runs of the model use the engine as the provider and the operator commands do.

// mergeState merges the object's state, if it has any, into the process's ledger.
func (m *model) mergeState(ctx context.Context, p *process, o object) (state lease.Lease, err error) {
	if state = m.states[o]; state.Phase != "" {
		p.role, p.holder = merging, state.Holder
		err = p.Merge(ctx, state)
		p.role = acting
	}
	return state, err
}

func (m *model) applyObject(ctx context.Context, p *process, o object, intent lease.Intent) error {
	state, err := m.mergeState(ctx, p, o)
	if err != nil {
		return err
	}
	result, err := p.Acquire(ctx, engine.Request{Intent: intent, Holder: state.Holder, WaitForReady: true})
	if result.Phase != "" {
		m.states[o] = roundTripState(result)
	}
	if err == nil {
		m.requireInvariant(result.Phase == lease.Acquired && result.Fingerprint == intent.Fields().Fingerprint() && maps.Equal(result.Machine.Identity, result.Identity),
			exactIdentity, "apply succeeded with %s for a lease that is %s as %s", result.Machine.Identity, result.Phase, result.Identity)
	}
	return err
}

func (m *model) refreshObject(ctx context.Context, p *process, o object) error {
	state, err := m.mergeState(ctx, p, o)
	if err != nil {
		return err
	}
	p.role = inspecting
	result, err := p.Inspect(ctx, o.id)
	if err != nil {
		return err
	}
	if result.Machine != nil && len(result.Identity) > 0 {
		m.requireInvariant(maps.Equal(result.Machine.Identity, result.Identity), exactIdentity, "refresh accepted %s as %s", result.Machine.Identity, result.Identity)
	}
	if result.Holder = state.Holder; state.Phase != "" {
		m.states[o] = roundTripState(result)
	}
	return nil
}

func (m *model) destroyObject(ctx context.Context, p *process, o object) error {
	state, err := m.mergeState(ctx, p, o)
	if err != nil || state.Phase == "" {
		return err
	}
	result, err := p.Release(ctx, o.id, reconcile.Release{Holder: state.Holder})
	if remaining := m.platform.findByLease(state); err == nil && remaining != nil && !slices.Contains(result.Superseded, state.Holder) {
		m.requireInvariant(!remaining.origin.arrivesWithinSettleTime(), provedAbsence, "destroy succeeded but the machine remains at %s", remaining.address)
	}
	if err == nil || errors.Is(err, lease.ErrSuperseded) {
		delete(m.states, o)
	}
	return err
}

func (m *model) importLease(ctx context.Context, p *process, o object) error {
	p.role = inspecting
	result, err := p.Import(ctx, o.id, []lease.Site{{Kind: kind}})
	if err == nil {
		result, err = p.Transfer(ctx, result, lease.Owner{})
	}
	if err == nil {
		m.states[o] = roundTripState(result)
	}
	return err
}

func releaseObject(ctx context.Context, p *process, o object) error {
	_, err := p.Release(ctx, o.id, reconcile.Release{})
	return err
}

func reapLedger(ctx context.Context, p *process, _ object) error {
	p.role = reaping
	return p.Reap(ctx, engine.ReapOptions{Timeout: time.Hour, Report: func(engine.Outcome) {}})
}

// checkConvergence checks the invariant rerunConverges once the faults have stopped, and then that nothing is leaked.
func (m *model) checkConvergence() {
	m.addTrace("the faults stop")
	m.advanceClock(6 * settleTime)
	for _, ledger := range m.ledgers {
		for _, o := range []object{{0, id}, {0, secondID}} {
			m.reapplyObject(ledger, o)
		}
	}
	for _, ledger := range m.ledgers {
		for _, o := range []object{{0, id}, {0, secondID}} {
			m.cleanUpObject(ledger, o)
		}
	}
}

func (m *model) runWithoutFaults(ledger *testLedger, name string, run func(context.Context, *process) error) error {
	p, err := m.startProcess(ledger), errors.New("the run did not finish")
	a := spawnActor(p, name, func(ctx context.Context) error { err = run(ctx, p); return err })
	defer a.kill()
	a.run(500)
	return err
}

// hasCompetingMachine reports whether a machine other than the record's claims its ID or address, which is
// resolved only by an operator.
func (m *model) hasCompetingMachine(record lease.Lease) bool {
	ownMachine := m.platform.findByLease(record)
	return nil != m.platform.findMachine(func(other *machine) bool {
		return other != ownMachine && (other.labels.Marker().ID == record.ID || other.address == lease.Address(record.ID.MachineName()))
	})
}

// hasAddressConflict reports whether a stale ledger has another lease at the record's address, whose machine
// it never observed. The merge is then refused until that lease is released.
func hasAddressConflict(ledger *testLedger, record lease.Lease) bool {
	return slices.ContainsFunc([]lease.Lease{ledger.getLatest(id), ledger.getLatest(secondID)}, func(other lease.Lease) bool {
		return other.ID != record.ID && other.Phase.IsOpen() && len(other.Identity) == 0 && other.Address == record.Address
	})
}

func (m *model) reapplyObject(ledger *testLedger, o object) {
	record := ledger.getLatest(o.id)
	if state := m.states[o]; record.Phase == "" || state.Nonce == record.Nonce && state.Phase == lease.Acquired && record.Phase == lease.Submitted ||
		state.Holder == record.Holder && record.Phase != lease.Released && record.Phase != lease.Releasing && state.SubmittedAt.After(record.SubmittedAt) {
		record = state // the ledger is missing or stale, and state replaces it
	} else {
		delete(m.states, o)
	}
	record.ID = o.id
	intent, _ := findIntent(record)
	switch {
	case record.Phase == lease.Releasing, record.Phase == lease.Released, m.hasCompetingMachine(record), hasAddressConflict(ledger, record):
		return
	case record.Phase == "":
		return
	case record.Phase == lease.Rejected && m.platform.findByLease(record) != nil:
		if slices.ContainsFunc(record.RejectedAttempts, func(rejected lease.Attempt) bool { return rejected.Identity != nil }) ||
			record.IsOverdue(m.now.Add(settleTime)) || !maps.Equal(m.platform.findByLease(record).identity, m.platform.findRequest(record.Nonce).created.identity) {
			return // it is being deleted, has expired or is a restored one
		}
	case record.Phase == lease.Rejected:
		intent = intents[0] // the ID is not retired
		intent.ID = o.id
	case m.platform.findByLease(record) == nil, record.IsOverdue(m.now.Add(settleTime)):
		return
	}
	err := m.runWithoutFaults(ledger, "the last apply", func(ctx context.Context, p *process) error { return m.applyObject(ctx, p, o, intent) })
	m.requireInvariant(err == nil && m.platform.findByLease(ledger.getLatest(o.id)) != nil, rerunConverges, "the last apply: %v", err)
}

func (m *model) cleanUpObject(ledger *testLedger, o object) {
	if record := ledger.getLatest(o.id); record.Phase.IsOpen() && !m.hasCompetingMachine(record) {
		err := m.runWithoutFaults(ledger, "the last release", func(ctx context.Context, p *process) error { return releaseObject(ctx, p, o) })
		m.requireInvariant(err == nil && !ledger.getLatest(o.id).Phase.IsOpen(), rerunConverges, "the last release: %v", err)
	}
	if record := ledger.getLatest(o.id); record.Phase == lease.Released && m.platform.findByLease(record) != nil && !m.hasCompetingMachine(record) {
		err := m.runWithoutFaults(ledger, "the last reap", func(ctx context.Context, p *process) error { return reapLedger(ctx, p, o) })
		m.requireInvariant(err == nil && m.platform.findByLease(record) == nil, rerunConverges, "the last reap did not delete a machine: %v", err)
	}
	for _, rejected := range ledger.getLatest(o.id).RejectedAttempts {
		attempt := lease.Lease{ID: o.id, Attempt: lease.Attempt{Nonce: rejected.Nonce, Address: rejected.Address, Identity: rejected.Identity}}
		if m.platform.findByLease(attempt) != nil && !ledger.getLatest(o.id).Phase.IsOpen() && !m.hasCompetingMachine(attempt) {
			err := m.runWithoutFaults(ledger, "the last reap", func(ctx context.Context, p *process) error { return reapLedger(ctx, p, o) })
			m.requireInvariant(err == nil && m.platform.findByLease(attempt) == nil, rerunConverges, "the last reap did not delete a rejected create's machine: %v", err)
		}
	}
}
