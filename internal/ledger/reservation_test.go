package ledger

import (
	"errors"
	"sync"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestCommit_SerializesReservationChecks(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		inOtherScope, released := newLease(100), newLease(101)
		inOtherScope.Scope, released.Phase = "another scope", lease.Released
		commitLease(t, openLedger(t, source), inOtherScope)
		commitLease(t, openLedger(t, source), released)
		reportConflict := func(other lease.Lease) error {
			return &lease.ConstraintError{Constraint: lease.UniqueReservation, Other: other}
		}
		var writers sync.WaitGroup
		for n := range 8 {
			l := openLedger(t, source)
			env.Must(t, l.Check(t.Context()))
			writers.Go(func() {
				err := l.Commit(t.Context(), engine.Change{Lease: newLease(n), CheckReservations: reportConflict})
				if err != nil && !errors.Is(err, lease.UniqueReservation) {
					t.Error(err)
				}
			})
		}
		writers.Wait()
		if assigned, err := openLedger(t, source).ListAssignedAddresses(t.Context(), "here"); err != nil || len(assigned) != 1 {
			t.Errorf("open leases in the scope = %v, error = %v; expected one", assigned, err)
		}
	})
}
