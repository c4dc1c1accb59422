package ledger

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func savePolicy(t *testing.T, l *Ledger, policy lease.Policy) error {
	_, err := l.UpdatePolicy(t.Context(), "web", func(stored *lease.Policy) error { *stored = policy; return nil })
	return err
}

func newLimitPolicy(maxLeases int) lease.Policy {
	return lease.Policy{Project: "web", Manager: lease.Manager{Owner: lease.Owner{Principal: "platform"}}, MaxLeases: &maxLeases}
}

func TestCommit_ChecksQuotaInTransaction(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		env.Must(t, savePolicy(t, openLedger(t, source), newLimitPolicy(3)))
		commitLease(t, openLedger(t, source), newLease(99)) // in another project
		var committedCount atomic.Int32
		var writers sync.WaitGroup
		for index := range 12 {
			l, record := openLedger(t, source), newLease(index)
			record.Project = "web"
			writers.Go(func() {
				err := l.Commit(t.Context(), engine.Change{Lease: record, CheckQuota: func(quota lease.Quota) error {
					time.Sleep(10 * time.Millisecond) // widens the window for concurrent transactions
					return reconcile.CheckQuota(quota, "")
				}})
				if err == nil {
					committedCount.Add(1)
				} else if !diagnostic.HasCode(err, diagnostic.CodeQuota) {
					t.Error(err)
				}
			})
		}
		writers.Wait()
		if quota, err := openLedger(t, source).GetQuota(t.Context(), "web"); err != nil || quota.OpenCount != 3 || committedCount.Load() != 3 {
			t.Errorf("%d commits and %d open leases (%v), expected 3", committedCount.Load(), quota.OpenCount, err)
		}
	})
}

func TestPolicy_IsReadOnlyForRunner(t *testing.T) {
	t.Parallel()
	for name, setupSQL := range map[string]string{
		"grants of the guide": "",
		"default privileges":  "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO ",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			database := newDatabase(t)
			role, source := createRunnerRole(t, database)
			if setupSQL != "" {
				executeRawSQL(t, database, setupSQL+role)
			}
			owner, runner := openLedger(t, database), openLedger(t, source)
			executeSQL(t, owner, buildRunnerGrants(role)+";"+copyGrants)
			env.Must(t, savePolicy(t, owner, newLimitPolicy(1)))

			for _, err := range []error{savePolicy(t, runner, newLimitPolicy(100)), savePolicy(t, runner, lease.Policy{})} {
				if !diagnostic.HasCode(err, diagnostic.CodePolicyDenied) {
					t.Errorf("error = %v, expected %s", err, diagnostic.CodePolicyDenied)
				}
			}
			if policy, err := runner.GetPolicy(t.Context(), "web"); err != nil || policy.MaxLeases == nil || *policy.MaxLeases != 1 {
				t.Errorf("policy = %+v (%v), expected max_leases = 1", policy, err)
			}
			request := lease.SlotRequest{Project: "web", Key: "a", ExpiresAt: time.Now().Add(time.Hour)}
			env.Must(t, errors.Join(runner.RequestSlot(t.Context(), request), runner.CancelSlotRequest(t.Context(), "web", "a"), runner.CheckWritable(t.Context())))
		})
	}
}

func TestRequestSlot_ClosesIdleConnections(t *testing.T) {
	t.Parallel()
	l := openLedger(t, newDatabase(t))
	env.Must(t, l.RequestSlot(t.Context(), lease.SlotRequest{Key: "a"}))
	if connectionCount := getDB(t, l).Stats().OpenConnections; connectionCount != 0 {
		t.Errorf("%d connections are open, expected none", connectionCount)
	}
}
