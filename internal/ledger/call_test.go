package ledger

import (
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestCall_TimesOutWhileLocked(t *testing.T) {
	forEachLockedLedger(t, func(t *testing.T, source string, unlock func()) {
		l, ctx := openLedger(t, source), t.Context()
		l.timeout = 100 * time.Millisecond
		_, getErr := l.Get(ctx, newLease(1).ID)
		_, listErr := l.List(ctx, engine.AllLeases)
		_, nowErr := l.Now(ctx)
		errs := []error{getErr, listErr, nowErr, l.Check(ctx), l.Verify(ctx), tryCommitLease(t, l, newLease(2))}
		if l.source.IsShared() {
			errs = append(errs, l.CheckWritable(ctx))
		}
		for i, err := range errs {
			if !isTransient(err) {
				t.Errorf("call %d returned %v, expected a transient error", i, err)
			}
		}
		unlock()
		l.timeout = callTimeout
		commitLease(t, l, newLease(2))
	})
}

func TestCommit_TimesOutWhileLocked(t *testing.T) {
	t.Parallel()
	for source, lock := range map[string]string{newLedgerPath(t): "SELECT 1", newDatabase(t): "LOCK crabbox_leases"} {
		l := openLedger(t, source)
		record := commitLease(t, l, newLease(1))
		tx, err := getDB(t, openLedger(t, source)).BeginTx(t.Context(), nil) // acquires SQLite's write lock
		env.Must(t, err)
		_, err = tx.ExecContext(t.Context(), lock)
		env.Must(t, err)
		l.timeout = 100 * time.Millisecond
		if err := tryCommitLease(t, l, record); !isTransient(err) {
			t.Errorf("error = %v, expected a transient error", err)
		}
		rollbackTransaction(tx)
		l.timeout = callTimeout
		commitLease(t, l, record)
	}
}
