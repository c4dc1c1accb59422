//go:build unix

package e2e

import (
	"fmt"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// The apply is killed with some leases ready, some partly created, and some not started. The result does
// not depend on the CLI, so the backends alternate between the two.
func TestRelease_ByLabelAfterKilledApply(t *testing.T) {
	t.Parallel()
	const leaseCount, killedCreateNumber = 30, 15
	for i, kind := range selectKinds("daytona") {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			sys := Systems[kind](t)
			otherRun := backendtest.NewFixture(t, sys)
			request := otherRun.NewRequest(backendtest.NewID(), nil)
			request.Labels = lease.Labels{"run": "71"}
			_, err := otherRun.Acquire(request)
			env.Must(t, err)

			stack := NewFixture(t, CLIs[i%len(CLIs)], sys.Env())
			stack.Env["CRABBOX_LEDGER"], stack.Env["CRABBOX_SETTLE_TIME"] = otherRun.LedgerPath, "6s"
			pattern := string(backendtest.NewID())[:len("cbx_")+10] + "%02x"
			stack.Configure(FormatFixedLease("a", fmt.Sprintf("format(%q, count.index)", pattern), fmt.Sprint("count = ", leaseCount),
				`labels = { run = "7" }`, FormatPlainSpec(sys)))
			listMachines := func() (existing []backendtest.MachineRef) {
				for index := range leaseCount {
					existing = append(existing, sys.ListMachines(t, lease.ID(fmt.Sprintf(pattern, index)))...)
				}
				return existing
			}

			sys.Proxy().AddRule(faultproxy.Rule{
				Match: sys.IsCreate, Nth: killedCreateNumber, Fault: faultproxy.DropResponse, After: func(faultproxy.Request) { stack.Kill() },
			})
			stack.Apply().AssertKilled()
			if len(listMachines()) == 0 {
				t.Fatal("the killed apply created no machine to release")
			}

			stack.RunCommand("release", "--label", "run=7", "--yes").AssertOK()
			if remaining := listMachines(); len(remaining) > 0 {
				t.Errorf("these machines remain: %v", remaining)
			}
			if listed := stack.RunCommand("list").AssertOK(string(request.ID)); listed.Contains(pattern[:len("cbx_")+10]) {
				t.Errorf("leases of the killed run are still open:\n%s", listed.Output)
			}
			otherRun.AssertMachines(request.ID, 1)
			otherRun.AssertPhase(request.ID, lease.Acquired)
		})
	}
}
