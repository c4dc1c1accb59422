package engine_test

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// The audits compare each request, write and commit with the platform's actual state at that
// moment. They use none of the engine's own logic.

type invariant string

const (
	oneMachine          invariant = "at most one machine"
	intentFirst         invariant = "intent first"
	exactIdentity       invariant = "exact identity"
	provedAbsence       invariant = "absence needs proof"
	readOnly            invariant = "inspection changes nothing"
	rerunConverges      invariant = "a rerun converges"
	onePerName          invariant = "a name has one machine at a time"
	renewalPersists     invariant = "a renewal is not lost"
	gracePeriodEnforced invariant = "a machine is retained for its grace period"
	ownerEnforced       invariant = "a lease belongs to its owner"
	releaseAuthority    invariant = "the authority to release"
)

func (s *simulation) requireInvariant(satisfied bool, name invariant, format string, args ...any) {
	if !satisfied && s.violation == nil {
		s.violation = fmt.Errorf("%s: %s", name, fmt.Sprintf(format, args...))
		s.addTrace("VIOLATION %v", s.violation)
	}
}

// auditSend runs as the engine decides to send, and returns the end of the settle time.
func (p *process) auditSend(metadata lease.CreateMetadata) time.Time {
	sim, marker := p.simulation, metadata.Labels.Marker()
	sim.requireInvariant(p.role == acting, readOnly, "a create was sent")
	i := slices.IndexFunc(p.testLedger.committed, func(record lease.Lease) bool {
		return record.Phase == lease.Submitted && record.Marker() == marker && record.Address == metadata.Address &&
			record.Scope == p.targetPlatform.scope && record.Intent.Fingerprint() == marker.Fingerprint
	})
	if sim.requireInvariant(i >= 0, intentFirst, "the create for %s is not recorded", metadata.Address); i < 0 {
		return time.Time{}
	}
	record := p.testLedger.committed[i]
	for _, earlier := range sim.platform.requests {
		sim.requireInvariant(earlier.marker().Nonce != marker.Nonce, oneMachine, "the create for %s was sent twice", metadata.Address)
	}
	sim.requireInvariant(sim.now.Sub(record.SubmittedAt) <= settleTime/4, provedAbsence, "a create was sent after a stall of %s", sim.now.Sub(record.SubmittedAt))
	return record.SubmittedAt.Add(settleTime)
}

// auditRequest runs when a create request is sent.
func (p *process) auditRequest(r *request) {
	sim, id := p.simulation, r.marker().ID
	p.auditName(r)
	for _, earlier := range sim.platform.requests {
		// A refused create may still arrive, so both must use one address for the platform to reject one.
		displaced := sim.platform.displaced[id] || slices.ContainsFunc(p.testLedger.committed, func(other lease.Lease) bool {
			return other.ID != id && other.Address == earlier.metadata.Address
		})
		exclusive := earlier.repeated && (earlier.metadata.Address == r.metadata.Address || displaced)
		sim.requireInvariant(earlier.testLedger != r.testLedger || earlier.marker().ID != id || !earlier.mayHaveAllocated() || exclusive, oneMachine,
			"a create for %s follows one for %s that was not rejected", r.metadata.Address, earlier.metadata.Address)
	}
}

// auditName runs when a create request is sent. Of the name's earlier leases, none may have a
// machine, or a create that is still expected.
func (p *process) auditName(r *request) {
	sim, name := p.simulation, r.metadata.Labels[lease.LabelName]
	for _, earlier := range sim.platform.requests {
		sameName := name != "" && earlier.metadata.Labels[lease.LabelName] == name && earlier.testLedger == r.testLedger
		if sameName && earlier.marker().ID != r.marker().ID && earlier.arrivesWithinSettleTime() && r.arrivesWithinSettleTime() {
			sim.requireInvariant(!earlier.isInFlight() && (earlier.created == nil || earlier.created.deleted), onePerName,
				"a create for %s was sent while %s has a machine", r.marker().ID, earlier.marker().ID)
		}
	}
}

func (p *process) auditWrite(call string, m *machine) {
	sim := p.simulation
	sim.requireInvariant(p.role == acting || p.role == reaping, readOnly, "%s reached %s", call, m.address)
	sim.requireInvariant(p.observedMachine == m, exactIdentity, "%s reached %s with no new observation", call, m.address)
	p.observedMachine = nil
	latest := p.testLedger.getLatest(m.labels.Marker().ID)
	hasOtherOwner := !p.owner.IsZero() && latest.Owner != p.owner && latest.Phase.IsOpen() && latest.Phase != lease.Releasing
	sim.requireInvariant(!hasOtherOwner || m.origin.marker().Nonce != latest.Nonce, ownerEnforced, "%s of %s reached the machine of %s", call, p.owner, latest.Owner)
	sim.requireInvariant(call != "Stop" || slices.ContainsFunc(p.testLedger.committed, func(record lease.Lease) bool { return record.ID == latest.ID && record.StopPending }),
		intentFirst, "the stop of %s is not recorded", m.address)
	recorded := m.origin != nil && slices.ContainsFunc(p.testLedger.committed, func(record lease.Lease) bool {
		nonce := m.origin.marker().Nonce
		return record.Nonce == nonce && maps.Equal(record.Identity, m.identity) || slices.ContainsFunc(record.RejectedAttempts,
			func(a lease.Attempt) bool { return a.Nonce == nonce && maps.Equal(a.Identity, m.identity) })
	})
	sim.requireInvariant(recorded, exactIdentity, "%s reached %s (%s), which %s has not recorded", call, m.address, m.identity, p.testLedger.name)
}

var phaseOrder = []lease.Phase{lease.Submitted, lease.Rejected, lease.Bound, lease.Acquired, lease.Releasing, lease.Released}

func (p *process) auditCommit(previous, record lease.Lease) {
	sim := p.simulation
	sameAttempt := previous.Nonce == record.Nonce
	switch {
	case previous.Phase == lease.Released:
		sim.requireInvariant(record.Phase == lease.Released && sameAttempt && record.Reason == previous.Reason, provedAbsence, "a tombstone became %s", record.Phase)
		return
	case previous.Phase == lease.Rejected && record.Phase == lease.Submitted && sim.platform.findRequest(record.Nonce) != nil && p.role != merging:
		sim.requireInvariant(sim.platform.findRequest(record.Nonce).created != nil, oneMachine, "a rejected attempt was resumed, and has no machine")
	case sameAttempt:
		sim.requireInvariant(slices.Index(phaseOrder, record.Phase) >= slices.Index(phaseOrder, previous.Phase), oneMachine, "%s regressed to %s", previous.Phase, record.Phase)
	case previous.Phase.IsOpen():
		p.auditOverwrite(previous)
	}
	if p.role == repairing {
		return
	}
	if extended := record.Deadline.IsZero() || record.Deadline.After(previous.Deadline); extended && sameAttempt && p.role != merging {
		machine := sim.platform.findByLease(previous)
		recovered := machine != nil && machine.deadline.Equal(record.Deadline) && machine.deadline.After(sim.now)
		sim.requireInvariant(!previous.IsOverdue(record.RenewedAt) || p.hasGracePeriod(previous) || recovered, renewalPersists, "an expired lease was renewed")
	}
	p.auditExpiry(previous, record)
	p.auditOwner(previous, record)
	if len(previous.Identity) > 0 {
		sim.requireInvariant(maps.Equal(previous.Identity, record.Identity), exactIdentity, "the identity %s became %s", previous.Identity, record.Identity)
	}
	if m := sim.platform.findByIdentity(record.Identity); m != nil {
		sim.requireInvariant(m.origin != nil && m.origin.marker().Nonce == record.Nonce, exactIdentity, "the foreign machine at %s was adopted", m.address)
	}
	switch {
	case record.Phase == lease.Rejected && previous.Phase != lease.Rejected:
		p.auditRejection(record)
	case record.Phase == lease.Released:
		p.auditTombstone(record)
	case record.Phase == lease.Releasing && previous.Phase != lease.Releasing && p.role != merging:
		sim.requireInvariant(!slices.Contains(previous.Superseded, p.holder), releaseAuthority, "a superseded holder released the lease")
		sim.requireInvariant(p.role != reaping || !record.Deadline.IsZero() && !sim.now.Before(record.Deadline), releaseAuthority, "reap released a lease that is not due")
		sim.requireInvariant(p.role != reaping || previous.IsOverdue(sim.now), renewalPersists, "reap released a lease that was renewed until %s", previous.Deadline)
	}
}

// hasGracePeriod reports whether expiry must stop the lease's machine before it deletes it.
func (p *process) hasGracePeriod(l lease.Lease) bool {
	return l.Name != "" && l.Phase == lease.Acquired && p.simulation.platform.numbered
}

func (p *process) isPastGracePeriod(l lease.Lease) bool {
	end := l.Deadline
	if p.hasGracePeriod(l) {
		end = end.Add(l.GracePeriod)
	}
	return !l.Deadline.IsZero() && !p.simulation.now.Before(end)
}

func (p *process) auditExpiry(previous, record lease.Lease) {
	sim := p.simulation
	if record.StopPending && !previous.StopPending {
		sim.requireInvariant(p.hasGracePeriod(previous) && !sim.now.Before(previous.Deadline), renewalPersists, "a stop began before the deadline, %s", previous.Deadline)
	}
	if record.Phase == lease.Releasing && previous.Phase != lease.Releasing && record.Reason == lease.Expired && sim.platform.findByLease(previous) != nil && p.role != merging {
		sim.requireInvariant(p.isPastGracePeriod(previous), gracePeriodEnforced, "expiry began to delete a machine whose deadline was %s", previous.Deadline)
	}
}

// auditOwner allows another owner's run only to end a lease that is due, or whose machine is absent.
func (p *process) auditOwner(previous, record lease.Lease) {
	if p.owner.IsZero() || p.owner == previous.Owner || !previous.Phase.IsOpen() {
		return
	}
	unchanged := record.Owner == previous.Owner && record.Holder == previous.Holder && maps.Equal(record.Labels, previous.Labels) && record.Deadline.Equal(previous.Deadline)
	beginsRelease := record.Phase == lease.Releasing && previous.Phase != lease.Releasing
	p.simulation.requireInvariant(unchanged && (!beginsRelease || p.isPastGracePeriod(previous)), ownerEnforced, "%s changed the lease of %s", p.owner, previous.Owner)
}

func (p *process) auditRejection(record lease.Lease) {
	sim, sent := p.simulation, p.simulation.platform.findRequest(record.Nonce)
	if sent == nil {
		return
	}
	// A copy that arrives later, or was created and deleted, is undetectable. A response that the
	// address was in use suggests the latter, unless it is fresh or another machine of the lease is at the address.
	holder := sim.platform.findByAddress(record.Address)
	ambiguous := sent.repeated && sent.errorResponse.Collided && sent.sender != p && (holder == nil || holder.labels.Marker().ID != record.ID)
	unobserved := sent.repeated && (sent.due.After(p.observedAt) || sim.platform.findByLease(record) == nil && !ambiguous)
	sim.requireInvariant(!sent.mayHaveAllocated() || unobserved, oneMachine, "a create that took effect is recorded as rejected")
	sim.requireInvariant(record.ErrorResponse == "" || p.proved, provedAbsence, "an error response was treated as a rejection with no proof")
}

func (p *process) auditTombstone(record lease.Lease) {
	sim, unidentified := p.simulation, len(record.Identity) == 0
	if m := sim.platform.findByLease(record); m != nil {
		sim.requireInvariant(unidentified && !m.origin.arrivesWithinSettleTime(), provedAbsence, "the tombstone's machine is at %s", m.address)
	}
	sim.requireInvariant(!unidentified || !sim.now.Before(record.SubmittedAt.Add(settleTime)), provedAbsence, "the tombstone's create may be in flight")
	sim.requireInvariant(p.role == merging || p.proved && p.targetPlatform.scope == record.Scope, provedAbsence, "the lease's installation returned no proof")
}

// auditOverwrite runs as a ledger discards an open attempt, which must have no machine now or later.
func (p *process) auditOverwrite(previous lease.Lease) {
	sim := p.simulation
	ended := !sim.now.Before(previous.SubmittedAt.Add(settleTime))
	for _, sent := range sim.platform.requests {
		if sent.marker().Nonce == previous.Nonce {
			ended = !sent.isInFlight() && !sent.lost || sent.repeated || ended
		}
	}
	m := sim.platform.findByLease(previous)
	sim.requireInvariant(len(previous.Identity) == 0 && ended, oneMachine, "an attempt that may yet create a machine was overwritten")
	sim.requireInvariant(m == nil || !m.origin.arrivesWithinSettleTime(), oneMachine, "an attempt was overwritten, and its machine is at %s", previous.Address)
}
