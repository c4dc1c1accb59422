//go:build linux

package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"sync/atomic"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// newStack returns a Terraform directory with the fixture's ledger and backend.
func (f execFixture) newStack() *Fixture {
	vars := maps.Clone(f.vars)
	delete(vars, "HOME")
	return NewFixture(f.T, env.SelectCLIs()[0], vars)
}

func (f execFixture) formatBackend() string {
	if f.spec == nil {
		return FormatPlainSpec(f.sys)
	}
	return fmt.Sprintf("%s = %s", f.lease.Kind, f.spec)
}

func TestWaitFor_RepeatsCommandUntilSuccess(t *testing.T) {
	t.Parallel()
	for _, kind := range env.SelectVariants[lease.Kind]("proxmox_vm", "docker", "agent_sandbox", "daytona") {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			f := newExecFixture(t, kind)
			stack := f.newStack()
			stack.Configure(FormatNamedLease("a", "box", f.formatBackend(), `wait_for = { command = ["sh", "-c", "echo >>runs; test $(wc -l <runs) -ge 3"] }`))
			stack.Apply().AssertOK()
			stack.AssertCleanPlan()
			f.ref = "box"
			f.assertResult(execResult{stdout: "\n\n\n"}, "cat", "runs")
		})
	}
}

func TestWaitFor_ReportsCommandFailure(t *testing.T) {
	env.RequireFullMatrix(t)
	t.Parallel()
	f := newExecFixture(t, "proxmox_vm")
	stack := f.newStack()
	stack.Configure(FormatNamedLease("a", "box", f.formatBackend(), `wait_for = { command = ["false"] }`, `timeouts = { create = "8s" }`))
	stack.Apply().AssertFails("lease_not_ready", "wait_for")
}

func TestWaitFor_ReachesPortThroughTunnel(t *testing.T) {
	t.Parallel()
	for _, kind := range env.SelectVariants[lease.Kind]("daytona", "agent_sandbox") {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			f := newExecFixture(t, kind)
			stack := f.newStack()
			stack.Configure(FormatNamedLease("a", "box", f.formatBackend()))
			stack.Apply().AssertOK()
			var err error
			f.lease, err = f.leases.Inspect(lease.ID(stack.ReadState()["a"].LeaseID))
			env.Must(t, err)

			var requestCount atomic.Int32
			listener, port := f.listenOnMachine()
			go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { //nolint:errcheck // it ends with the listener
				if requestCount.Add(1) < 3 {
					w.WriteHeader(http.StatusServiceUnavailable)
				}
			}))
			stack.Must(stack.DeleteState())
			stack.Configure(FormatNamedLease("a", "box", f.formatBackend(), fmt.Sprintf(`wait_for = { port = %s, http_path = "/" }`, port)))
			stack.Apply().AssertOK()
			if actual := requestCount.Load(); actual != 3 {
				t.Errorf("the server received %d requests, expected 3", actual)
			}
		})
	}
}
