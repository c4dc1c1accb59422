//go:build unix

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/agentsandboxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func newFixedLeaseFixture(t *testing.T, cli string, sys backendtest.System, lines ...string) leaseFixture {
	t.Helper()
	f := newLeaseFixture(t, cli, sys)
	f.Configure(FormatFixedLease("a", f.fixedID, append(lines, FormatPlainSpec(sys))...))
	return f
}

// runOnEveryBackend runs a test for each backend under each selected CLI.
func runOnEveryBackend(t *testing.T, run func(t *testing.T, cli string, openSystem func(testing.TB) backendtest.System)) {
	runOnBackends(t, allKinds, run)
}

// selectKinds returns every backend in the full matrix, and otherwise only kind.
func selectKinds(kind lease.Kind) []lease.Kind {
	if env.IsFullMatrix() {
		return allKinds
	}
	return []lease.Kind{kind}
}

func runOnBackends(t *testing.T, kinds []lease.Kind, run func(t *testing.T, cli string, openSystem func(testing.TB) backendtest.System)) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			forEachCLI(t, func(t *testing.T, cli string) { run(t, cli, Systems[kind]) })
		})
	}
}

// assertOneCreate requires that the system was sent one create, and has machineCount machines for the lease.
func (f leaseFixture) assertOneCreate(machineCount int) {
	f.Helper()
	sent, existing := f.sys.Proxy().FilterRequests(f.sys.IsCreate), f.sys.ListMachines(f, f.fixedID)
	if len(sent) != 1 || len(existing) != machineCount {
		f.Fatalf("%d creates were sent and %d machines exist, expected 1 and %d", len(sent), len(existing), machineCount)
	}
}

func (f leaseFixture) assertStatus(status, reason string) {
	f.Helper()
	if stateLease := f.ReadState()["a"]; stateLease.Status != status || stateLease.ReleaseReason != reason || stateLease.Ready != (status == "acquired") {
		f.Fatalf("state has %+v, expected %s %s", stateLease, status, reason)
	}
}

func TestFixedLease_LifecycleOnEveryBackend(t *testing.T) {
	runOnEveryBackend(t, func(t *testing.T, cli string, openSystem func(testing.TB) backendtest.System) {
		f := newFixedLeaseFixture(t, cli, openSystem(t), `ttl = "1h"`)
		f.Apply().AssertOK()
		f.assertStatus("acquired", "")
		f.AssertCleanPlan()

		f.Must(f.DeleteState())
		f.NewLedger()
		printed := f.Apply().AssertFails("unrecorded_machine").FindPrintedCommand("terraform import")
		f.RunShell(strings.Replace(printed, "terraform import ADDRESS", cli+" import "+addressA, 1)).AssertOK()
		f.Apply().AssertOK("0 added", "0 destroyed") // an explicit default is updated in place
		f.AssertCleanPlan()
		f.assertOneCreate(1)
		f.Destroy().AssertOK()
		f.assertOneCreate(0)
	})
}

// runAndKillCommand runs apply or destroy, and kills it when the rule fires: before the backend receives a request
// that the rule drops, and otherwise after. A command that never matches the rule must succeed.
func runAndKillCommand(stack *Fixture, sys backendtest.System, rule faultproxy.Rule, command string) (killed bool) {
	stack.tb.Helper()
	kill := func(faultproxy.Request) { stack.Kill() }
	if rule.Fault == faultproxy.DropRequest {
		rule.Before = kill
	} else {
		rule.After = kill
	}
	activeRule := sys.Proxy().AddRule(rule)
	defer activeRule.Remove()
	result := stack.RunCLI(command, "-auto-approve")
	if activeRule.HitCount() == 0 {
		result.AssertOK()
		return false
	}
	result.AssertKilled()
	return true
}

// The CLI and the provider are killed together once the backend has applied write number writeNumber, and
// before they receive the response. The rerun has a new home directory; after a killed apply, a new working directory too.
func TestCrashSweep_FixedLease(t *testing.T) {
	runOnBackends(t, selectKinds("proxmox_vm"), sweepFixedLease)
}

func sweepFixedLease(t *testing.T, cli string, openSystem func(testing.TB) backendtest.System) {
	writeCounts := map[string]int{}
	for writeNumber, hasNext := 1, true; hasNext; writeNumber++ {
		f := newFixedLeaseFixture(t, cli, openSystem(t))
		hasNext = false
		crashCommand := func(command string) bool {
			if !runAndKillCommand(f.Fixture, f.sys, faultproxy.Rule{Match: f.sys.IsWrite, Nth: writeNumber, Fault: faultproxy.DropResponse}, command) {
				return false
			}
			writeCounts[command], hasNext = writeNumber, true
			return true
		}

		if crashCommand("apply") {
			f.Fixture = f.NewSibling()
			f.Configure(FormatFixedLease("a", f.fixedID, FormatPlainSpec(f.sys)))
			f.Apply().AssertOK()
		}
		f.assertStatus("acquired", "")
		f.assertOneCreate(1)
		if crashCommand("destroy") {
			f.Home = t.TempDir()
			f.Destroy().AssertOK()
		}
		f.AssertState()
		f.assertOneCreate(0)
	}
	if writeCounts["apply"] == 0 || writeCounts["destroy"] == 0 {
		t.Errorf("expected a kill in both apply and destroy; write counts: %v", writeCounts)
	}
}

func TestSecrets_NeverInOutputOrLedger(t *testing.T) {
	const secret = "hunter2-canary-secret"
	runOnEveryBackend(t, func(t *testing.T, cli string, openSystem func(testing.TB) backendtest.System) {
		f := newFixedLeaseFixture(t, cli, openSystem(t))
		secrets := []string{secret}
		for name, value := range f.Env {
			if strings.HasSuffix(name, "_SECRET") || strings.HasSuffix(name, "_TOKEN") || strings.HasSuffix(name, "_KEY") {
				secrets = append(secrets, value)
			}
		}
		f.Env["TF_LOG_PROVIDER"], f.Env["TF_VAR_secret"] = "trace", secret
		kind, spec := f.sys.Driver().Kind, string(f.sys.Specs().Plain)
		if !strings.HasPrefix(string(kind), "proxmox") {
			spec = "merge(" + spec + ", { env = { TOKEN = var.secret } })"
		}
		f.Configure(`variable "secret" { sensitive = true }`, FormatFixedLease("a", f.fixedID, FormatSpec(f.sys, []byte(spec))))

		// The create receives a gateway response that contains the secret.
		gatewayResponse := &faultproxy.Response{Status: 502, Body: `{"message":"cannot forward ` + secret + `"}`}
		if strings.HasPrefix(string(kind), "proxmox") {
			gatewayResponse.Body = ""
		}
		f.sys.Proxy().AddRule(faultproxy.Rule{Match: f.sys.IsCreate, Fault: faultproxy.DropResponse, Response: gatewayResponse})
		output := f.Apply().AssertOK("lease_id=" + string(f.fixedID)).Output
		f.Env["TF_VAR_secret"] = secret + "-changed"
		output += f.RunCLI("plan").Output + f.RunCommand("show", string(f.fixedID), "--json").AssertOK().Output
		f.Env["TF_VAR_secret"] = secret
		output += f.Destroy().AssertOK().Output

		files, _ := filepath.Glob(f.Env["CRABBOX_LEDGER"] + "*")
		for _, file := range files {
			data, err := os.ReadFile(file)
			f.Must(err)
			output += string(data)
		}
		for _, secret := range secrets {
			if offset := strings.Index(output, secret); offset >= 0 {
				t.Errorf("a secret is printed after %q", output[max(0, offset-200):offset])
			}
		}
	})
}

func TestAgentSandbox_ExpiredClaimNotRecreated(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		f := newFixedLeaseFixture(t, cli, agentsandboxtest.New(t), `ttl = "8s"`, "wait_for_ready = false")
		f.Apply().AssertOK()
		f.waitForDeadline()
		f.AssertCleanPlan().AssertOK("Warning: lease_expired")
		f.Apply().AssertOK()
		f.assertStatus("expired", "")
		f.Destroy().AssertOK()
		f.assertOneCreate(0)
	})
}

// waitForDeadline waits for the lease's deadline.
func (f leaseFixture) waitForDeadline() {
	f.Helper()
	deadline, err := time.Parse(time.RFC3339, f.ReadState()["a"].ExpiresAt)
	f.Must(err)
	time.Sleep(time.Until(deadline))
}

func TestDaytona_ReleasesAndExpiresWithAPIKey(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		sys := daytonatest.New(t)
		f := newFixedLeaseFixture(t, cli, sys)
		f.Apply().AssertOK()
		f.Destroy().AssertOK("1 destroyed")
		f.Destroy().AssertOK("0 destroyed")
		f.assertOneCreate(0)

		// The lease was created an hour ago by the ledger's clock, and its sandbox expires once it is imported.
		f = newFixedLeaseFixture(t, cli, sys, `ttl = "1m"`)
		leases := backendtest.NewFixture(t, sys)
		leases.AdvanceClock(-time.Hour)
		request := leases.NewRequest(f.fixedID, nil)
		request.TTL = time.Minute
		leases.MustAcquireRequest(request)
		f.Env["CRABBOX_LEDGER"] = leases.LedgerPath
		f.RunCLI("import", addressA, string(f.fixedID)).AssertOK()
		sys.Proxy().ClearRequests()
		sys.Sim.AdvanceClock(2 * time.Minute)
		f.Must(env.WaitUntil(func(context.Context) error {
			if existing := sys.ListMachines(t, f.fixedID); len(existing) > 0 {
				return fmt.Errorf("%v has not expired", existing)
			}
			return nil
		}))
		f.AssertCleanPlan().AssertOK("Warning: lease_released")
		f.Apply("-refresh-only").AssertOK()
		f.assertStatus("released", "expired")

		replay := f.NewSibling()
		replay.Configure(FormatFixedLease("a", f.fixedID, `ttl = "1m"`, FormatPlainSpec(sys)))
		replay.Apply().AssertFails("lease_id_conflict (retired)")
		f.Destroy().AssertOK("1 destroyed")
		if writes := sys.Proxy().FilterRequests(sys.IsWrite); len(writes) > 0 {
			t.Errorf("writes were sent for an expired lease: %v", writes)
		}
	})
}
