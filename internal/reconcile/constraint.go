package reconcile

import (
	"slices"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// resolveViolation handles a commit that a ledger constraint refused. If blocked is false, the goal
// decides again: the other lease has ended, another address can be selected, or the lease is displaced.
func (s step) resolveViolation() (action Action, blocked bool) {
	violation := s.progress.Violation
	if violation == nil {
		return Action{}, false
	}
	// A stale ledger may not record that the other lease has ended.
	inspection := Prerequisite{LeaseID: violation.Other.ID, Goal: Inspect{}}
	_, inspected := s.progress.Prerequisites[inspection]
	isName := violation.Constraint == lease.UniqueName
	switch {
	case isName && s.isRecoveringClaim():
		return Action{}, false
	case isName && !s.recordsExistingMachine(): // the name is in use: fail, so that DecideName runs again
	case !inspected && (isName || violation.Other.IsIdentified()):
		return Action{Kind: Delegate, Prerequisite: inspection}, true
	case s.hasConflictingLeaseEnded(), isName, violation.Constraint == lease.UniqueAddress && s.canSelectOtherAddress():
		return Action{}, false
	}
	return s.fail(violation), true
}

// recordsExistingMachine reports whether the goal may record a lease whose name is in use, so that
// its machine can be released.
func (s step) recordsExistingMachine() bool {
	switch s.goal.(type) {
	case Merge, Import:
		return true
	}
	return false
}

// isRecoveringClaim reports whether the refused commit was that of [step.recoverClaim].
func (s step) isRecoveringClaim() bool {
	acquisition, _ := s.goal.(Acquire)
	return s.IsIdle() && acquisition.Name == "" && !s.recordsExistingMachine()
}

func (s step) hasConflictingLeaseEnded() bool {
	result, inspected := s.progress.Prerequisites[Prerequisite{LeaseID: s.progress.Violation.Other.ID, Goal: Inspect{}}]
	return inspected && result.Err == nil && !result.Phase.IsOpen()
}

// canSelectOtherAddress is false once the same address has conflicted twice, as a pinned VMID does.
func (s step) canSelectOtherAddress() bool {
	addresses := s.progress.ConflictingAddresses
	last := len(addresses) - 1
	return s.progress.CanSelectAddress && !slices.Contains(addresses[:last], addresses[last])
}

// isDisplaced reports whether the lease must be recorded without its name.
func (s step) isDisplaced() bool {
	violation := s.progress.Violation
	return violation != nil && violation.Constraint == lease.UniqueName && !s.hasConflictingLeaseEnded()
}
