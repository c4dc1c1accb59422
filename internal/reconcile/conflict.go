package reconcile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// findConflict returns why the observed state permits no action, or nil.
func (s step) findConflict() *diagnostic.Error {
	observed, scoped := s.observed, s.observed.Depth >= InScope
	createdNothing := observed.IsAddressEmpty() && s.hasErrorResponse()
	switch {
	case scoped && observed.Installation.Scope != s.Scope:
		remedy := diagnostic.RemedyForget
		if observed.Rebindable {
			remedy = diagnostic.RemedyRebind
		}
		return diagnostic.NewConflictError(s.ID, diagnostic.ScopeChanged, remedy,
			"the lease was created in the installation %s, but the %s settings now reach %s", s.Scope, s.Kind, observed.Installation.Scope)
	case observed.PartialMatch != nil:
		return newMismatchError(s.Lease, *observed.PartialMatch)
	case len(observed.Duplicates) > 0 && !createdNothing:
		return diagnostic.NewConflictError(s.ID, diagnostic.IdentityMismatch, diagnostic.RemedyRelease,
			"the lease's machine is at %s, but its lease ID is also on %s", s.Address, lease.DescribeMachines(observed.Duplicates...))
	case scoped && observed.IsAddressEmpty():
		return s.checkScopeDetails()
	}
	return nil
}

// checkScopeDetails returns a conflict if the installation that responded may be another with the same scope.
func (s step) checkScopeDetails() *diagnostic.Error {
	for _, name := range slices.Sorted(maps.Keys(s.ScopeDetails)) {
		if actual, expected := s.observed.Installation.Details[name], s.ScopeDetails[name]; actual != expected {
			return diagnostic.NewConflictError(s.ID, diagnostic.ScopeChanged, diagnostic.RemedyForget,
				"the machine is missing, but this may not be the installation that has it: its %s is %.200q, and was %.200q",
				name, actual, expected)
		}
	}
	return nil
}

// newMismatchError returns the conflict with a machine that matches the lease's only in part.
func newMismatchError(l lease.Lease, machine lease.Machine) *diagnostic.Error {
	var remedy diagnostic.Remedy
	var hint string
	switch {
	case !l.SharesIdentity(machine):
		remedy = diagnostic.RemedyForget // another machine
	case l.WithoutIdentity().Owns(machine):
		remedy = diagnostic.RemedyRebind // a rollback or a restore
	default:
		hint = ". If its marker was edited, restore those values"
	}
	return diagnostic.NewConflictError(l.ID, diagnostic.IdentityMismatch, remedy, "%s is not what the lease recorded: %s%s",
		lease.DescribeMachines(machine), strings.Join(l.ListDifferences(machine), "; "), hint)
}

// NewAmbiguousMarkerError returns the conflict of an unidentified lease whose marker is on several machines.
func NewAmbiguousMarkerError(id lease.ID, machines []lease.Machine) *diagnostic.Error {
	return diagnostic.NewConflictError(id, diagnostic.IdentityMismatch, "",
		"the lease's marker is on %s, and nothing identifies the original", lease.DescribeMachines(machines...))
}

func newMissingIdentityError(machine lease.Machine) error {
	return fmt.Errorf("the backend reported no identity for %s", lease.DescribeMachines(machine))
}
