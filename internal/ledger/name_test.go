package ledger

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestCommit_EnforcesUniqueName(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		const name = "acme/web"
		l := openLedger(t, source)
		newNamedLease := func(n int, phase lease.Phase, displaced bool) lease.Lease {
			record := newLease(n)
			record.Name, record.Phase, record.Displaced = name, phase, displaced
			return record
		}
		assertCurrentLease := func(expected lease.Lease) {
			t.Helper()
			actual, err := l.GetByName(t.Context(), lease.DefaultProject, name)
			if env.Must(t, err); actual.ID != expected.ID {
				t.Errorf("the current lease is %s, expected %s", actual.ID, expected.ID)
			}
		}
		if _, err := l.GetByName(t.Context(), lease.DefaultProject, name); !errors.Is(err, lease.ErrNoRecord) {
			t.Errorf("GetByName of an unused name = %v, expected ErrNoRecord", err)
		}
		current := commitLease(t, l, newNamedLease(1, lease.Acquired, false))
		displaced := commitLease(t, l, newNamedLease(2, lease.Acquired, true))
		rejected := commitLease(t, l, newNamedLease(3, lease.Rejected, false))
		if err := l.Commit(t.Context(), engine.Change{Lease: newNamedLease(4, lease.Submitted, false)}); !errors.Is(err, lease.UniqueName) {
			t.Errorf("Commit of a duplicate name = %v, expected UniqueName", err)
		}
		assertCurrentLease(current)

		current.Phase = lease.Released
		current = commitLease(t, l, current)
		assertCurrentLease(displaced)
		displaced.Phase = lease.Released
		displaced = commitLease(t, l, displaced)
		assertCurrentLease(rejected)

		ids, err := l.ListIDs(t.Context(), Filter{Selection: engine.AllLeases, Project: new(lease.DefaultProject), Name: string(name)})
		env.Must(t, err)
		history, err := l.ListByID(t.Context(), ids)
		env.Must(t, err)
		if diff := cmp.Diff([]lease.Lease{current, displaced, rejected}, history); diff != "" {
			t.Errorf("the name's history (-expected +actual):\n%s", diff)
		}
	})
}
