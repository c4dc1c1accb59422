//go:build linux

package e2e

import (
	"context"
	"fmt"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// acquireNamedLease acquires a named lease whose deadline is the current time plus remaining.
func (f execFixture) acquireNamedLease(remaining time.Duration) execFixture {
	f.Helper()
	const ttl = time.Hour
	request := f.leases.NewRequest(backendtest.NewID(), f.spec)
	request.Name, request.TTL, request.GracePeriod = lease.Name("box-"+request.ID[4:]), ttl, 24*time.Hour
	f.leases.AdvanceClock(remaining - ttl)
	defer f.leases.AdvanceClock(ttl - remaining)
	var err error
	f.lease, err = f.leases.Acquire(request)
	env.Must(f, err)
	return f
}

func (f execFixture) checkDeadlineExtended(context.Context) error {
	if remaining := time.Until(f.leases.GetLease(f.lease.ID).Deadline); remaining < 10*time.Minute || remaining > 13*time.Minute {
		return fmt.Errorf("the deadline is in %s", remaining)
	}
	return nil
}

func TestExec_ExtendsNamedLeaseDeadline(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "docker").acquireNamedLease(time.Hour)
	process := f.startExec("sh", "-c", "echo ready; cat")
	f.readLine(process.stdout, process)
	if actual := f.leases.GetLease(f.lease.ID); actual.Revision != f.lease.Revision {
		t.Errorf("a lease with an hour remaining was changed:\n%s", f.leases.GetHistory(f.lease.ID))
	}
	ctx, eng := f.leases.NewEngine()
	_, err := eng.Update(ctx, f.lease.ID, reconcile.Update{Renew: true, TTL: 3 * time.Minute})
	env.Must(t, err)
	env.Must(t, env.WaitUntil(f.checkDeadlineExtended))
	env.Must(t, process.stdin.Close())
	if actual, ttl := process.waitForExit(), f.leases.GetLease(f.lease.ID).TTL; actual != (execResult{}) || ttl != 3*time.Minute {
		t.Errorf("exec returned %v, and the lease's ttl is %s", actual, ttl)
	}
}

func TestExec_RenewsExpiredLeaseOnlyIfRunning(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "docker")
	running := f.acquireNamedLease(-time.Minute)
	running.assertResult(execResult{stdout: "ran\n"}, "echo", "ran")
	env.Must(t, running.checkDeadlineExtended(t.Context()))

	stopped := f.acquireNamedLease(-time.Minute)
	f.sys.PowerOff(t, stopped.lease.ID)
	stopped.assertFailure([]string{"true"}, "extend "+string(stopped.lease.ID))
	if f.sys.GetCondition(t, stopped.lease.ID).Running || !f.leases.GetLease(stopped.lease.ID).Deadline.Equal(stopped.lease.Deadline) {
		t.Errorf("the stopped lease was changed:\n%s", f.leases.GetHistory(stopped.lease.ID))
	}
}

func TestExec_ExtendsBackendDeadline(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "agent_sandbox").acquireNamedLease(time.Hour)
	ctx, eng := f.leases.NewEngine()
	_, err := eng.Update(ctx, f.lease.ID, reconcile.Update{Renew: true, TTL: 3 * time.Minute})
	env.Must(t, err)
	f.assertResult(execResult{}, "true")
	if remaining := time.Until(f.sys.GetCondition(t, f.lease.ID).Deadline); remaining < 10*time.Minute {
		t.Errorf("the claim expires in %s", remaining)
	}
}
