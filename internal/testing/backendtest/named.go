package backendtest

import (
	"maps"
	"regexp"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// newNamedRequest returns a request for the plain spec, with an unused name and a TTL of one hour.
func (tc testCase) newNamedRequest() engine.Request {
	req := tc.NewRequest("", nil)
	req.Name, req.TTL, req.KeepRunning = lease.Name("acme/web/"+NewID().MachineName()), time.Hour, true
	return req
}

// acquireReadyLease acquires req, and requires exactly one running machine.
func (tc testCase) acquireReadyLease(req engine.Request) engine.Result {
	tc.Helper()
	result, err := tc.Acquire(req)
	env.Must(tc, err)
	tc.AssertMachines(result.ID, 1)
	if !result.IsReady() || !tc.Sys.GetCondition(tc, result.ID).Running || result.Name != req.Name {
		tc.Fatalf("acquired %+v as %+v, expected it ready and running", result.Lease, result.Machine)
	}
	return result
}

func (tc testCase) updateLease(id lease.ID, goal reconcile.Update) (engine.Result, error) {
	ctx, eng := tc.NewEngine()
	return eng.Update(ctx, id, goal)
}

// assertDeadlines checks that the ledger's deadline is ttl from now, and that a backend's native deadline is
// neither earlier nor much later. A ttl of zero means no deadline.
func (tc testCase) assertDeadlines(id lease.ID, ttl time.Duration) {
	tc.Helper()
	record, nativeDeadline := tc.GetLease(id), tc.Sys.GetCondition(tc, id).Deadline
	if record.RenewalPending || record.Deadline.IsZero() != (ttl == 0) || ttl > 0 && (time.Until(record.Deadline)-ttl).Abs() > callTimeout {
		tc.Errorf("for a ttl of %s the ledger has the deadline %s, pending: %t", ttl, record.Deadline, record.RenewalPending)
	}
	if !tc.Sys.Traits().NativeExpiry {
		return
	}
	if nativeDeadline.IsZero() != (ttl == 0) || nativeDeadline.Before(record.Deadline) || nativeDeadline.Sub(record.Deadline) > callTimeout {
		tc.Errorf("the machine's native deadline is %s, and the ledger's %s", nativeDeadline, record.Deadline)
	}
}

// assertDeadlineRetained checks that a refused renewal left the lease with the machine's native deadline, which is ttl from now.
func (tc testCase) assertDeadlineRetained(id lease.ID, ttl time.Duration) {
	tc.Helper()
	record, nativeDeadline := tc.GetLease(id), tc.Sys.GetCondition(tc, id).Deadline
	if record.RenewalPending || record.Deadline.Sub(nativeDeadline).Abs() > time.Second || (time.Until(nativeDeadline)-ttl).Abs() > callTimeout {
		tc.Errorf("the machine's native deadline is %s, and the ledger's %s, pending: %t; expected both in %s", nativeDeadline, record.Deadline, record.RenewalPending, ttl)
	}
}

func checkNamedLeaseLifecycle(tc testCase) {
	req := tc.newNamedRequest()
	firstLease := tc.acquireReadyLease(req)
	machine := tc.AssertMachines(firstLease.ID, 1)[0]
	for _, ttl := range []time.Duration{5 * time.Hour, 0, 30 * time.Minute} {
		_, err := tc.updateLease(firstLease.ID, reconcile.Update{Renew: true, TTL: ttl})
		if ttl == 0 && tc.Sys.Specs().RequiredTTL > 0 {
			AssertError(tc, err, diagnostic.CodeBackendError, "")
			tc.assertDeadlineRetained(firstLease.ID, 5*time.Hour)
			continue
		}
		env.Must(tc, err)
		tc.assertDeadlines(firstLease.ID, ttl)
	}
	if adopted := tc.acquireReadyLease(req); adopted.ID != firstLease.ID || !tc.Sys.Exists(tc, machine) {
		tc.Fatalf("after its renewals the name is bound to %s, expected %s and its first machine", adopted.ID, firstLease.ID)
	}
	tc.assertDeadlines(firstLease.ID, req.TTL)

	tc.AdvanceClock(2 * req.TTL)
	tc.Sys.Proxy().ClearRequests()
	_, err := tc.updateLease(firstLease.ID, reconcile.Update{Renew: true, TTL: req.TTL})
	if tc.Sys.Traits().StopsAtDeadline {
		// The machine exists, so the lease is renewed in place. Only a request with another spec releases the lease.
		env.Must(tc, err)
		tc.assertPowerState(firstLease.ID, machine, true)
		tc.AdvanceClock(2 * req.TTL)
		req.Spec = tc.NewRequest("", tc.Sys.Specs().Changed).Spec
	} else {
		AssertError(tc, err, diagnostic.CodeConflict, diagnostic.PastDeadline)
		tc.AssertNoWrites()
	}

	secondLease := tc.acquireReadyLease(req)
	if released := tc.GetLease(firstLease.ID); secondLease.ID == firstLease.ID || released.Reason != lease.Expired {
		tc.Errorf("after its deadline the name is bound to %s, and the first lease is %s (%s)", secondLease.ID, released.Phase, released.Reason)
	}
	tc.AssertMachines(firstLease.ID, 0)

	_, err = tc.Release(secondLease.ID)
	env.Must(tc, err)
	tc.AssertMachines(secondLease.ID, 0)
	if thirdLease := tc.acquireReadyLease(req); thirdLease.ID == secondLease.ID {
		tc.Errorf("%s was reused after its release", secondLease.ID)
	}
}

func checkNamedLeaseStart(tc testCase) {
	result := tc.acquireReadyLease(tc.newNamedRequest())
	machine, stopped := tc.AssertMachines(result.ID, 1)[0], tc.Sys.PowerOff(tc, result.ID)
	tc.Sys.Proxy().ClearRequests()
	inspected, err := tc.Inspect(result.ID)
	if env.Must(tc, err); inspected.Machine.Stopped != stopped || inspected.IsReady() == stopped {
		tc.Errorf("the machine is reported as %+v, expected stopped: %t", inspected.Machine, stopped)
	}
	tc.AssertNoWrites()

	for _, mayWrite := range []bool{stopped, false} {
		tc.Sys.Proxy().ClearRequests()
		started, err := tc.updateLease(result.ID, reconcile.Update{Start: true, WaitForReady: true})
		if env.Must(tc, err); !started.IsReady() || !tc.Sys.GetCondition(tc, result.ID).Running || !tc.Sys.Exists(tc, machine) {
			tc.Errorf("after a start the machine is reported as %+v", started.Machine)
		}
		if !mayWrite {
			tc.AssertNoWrites()
		}
	}
}

var leaseIDPattern = regexp.MustCompile(`cbx_[0-9a-f]{12}`)

func checkNamedLeaseLostCreate(tc testCase) {
	tc.AddCreateRule(faultproxy.Rule{Fault: faultproxy.DropRequest, Before: func(faultproxy.Request) { tc.AdvancePastSettleTime() }})
	result := tc.acquireReadyLease(tc.newNamedRequest())
	tc.AssertCreateCount(2)
	lostID := lease.ID(leaseIDPattern.Find(tc.Sys.Proxy().FilterRequests(tc.Sys.IsCreate)[0].Body))
	if record := tc.GetLease(lostID); lostID == result.ID || record.Phase != lease.Released || record.Reason != lease.NeverObserved {
		tc.Errorf("the lease of the lost create is %+v", record)
	}
	tc.AssertMachines(lostID, 0)
}

// newWorstCaseName has the maximum length, mostly in 4-byte characters, and would forge a
// marker, a selector or a path if it were written unescaped.
func newWorstCaseName() lease.Name {
	text := []rune(NewID().MachineName() + ` lease=cbx_000000000000,tf_nonce=forged;keep=false \n%0A../?a&b#"'<é>` + strings.Repeat("🦀", 200))
	return lease.Name(text[:lease.MaxNameLength])
}

func checkNamedLeaseLostLedger(tc testCase) {
	req := tc.newNamedRequest()
	req.Name = newWorstCaseName()
	firstLease := tc.acquireReadyLease(req)

	emptyCase := tc
	emptyCase.Fixture = NewFixture(tc, tc.Sys)
	_, err := emptyCase.Acquire(req)
	conflict := AssertError(tc, err, diagnostic.CodeConflict, diagnostic.UnrecordedMachine)
	tc.AssertCreateCount(1)
	ref, err := lease.ParseRef(conflict.ImportID)
	env.Must(tc, err)

	ctx, eng := emptyCase.NewEngine()
	_, err = eng.ImportName(ctx, req.Name[1:], []lease.Site{ref.Site})
	AssertError(tc, err, diagnostic.CodeNotFound, "")
	imported, err := eng.ImportName(ctx, req.Name, []lease.Site{ref.Site})
	env.Must(tc, err)
	if imported.ID != firstLease.ID || imported.Name != req.Name || !maps.Equal(imported.Identity, firstLease.Identity) {
		tc.Fatalf("imported %+v, expected %+v", imported.Lease, firstLease.Lease)
	}
	if adopted := emptyCase.acquireReadyLease(req); adopted.ID != firstLease.ID {
		tc.Errorf("after the import the name is bound to %s, expected %s", adopted.ID, firstLease.ID)
	}
	tc.AssertCreateCount(1)
	_, err = emptyCase.Release(firstLease.ID)
	env.Must(tc, err)
	tc.AssertMachines(firstLease.ID, 0)
}
