package proxmox_test

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

type attrs = proxmoxtest.Attributes

const (
	vm       = proxmoxtest.VM
	ct       = proxmoxtest.LXC
	ctClone  = proxmoxtest.LXCClone
	guestURL = "/nodes/*/*/*"

	publicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f"
)

var flavors = []proxmoxtest.Flavor{vm, ct, ctClone}

// A fixture is one test's cluster, ledger and lease ID. It fails the test if a foreign guest is written to.
type fixture struct {
	backendtest.SystemFixture[*proxmoxtest.System]
	sim    *proxmoxsim.Server
	flavor proxmoxtest.Flavor
	id     lease.ID
}

func newFixture(t *testing.T, flavor proxmoxtest.Flavor, opts proxmoxsim.Options) *fixture {
	t.Helper()
	t.Parallel()
	sys := proxmoxtest.New(t, flavor, opts)
	t.Cleanup(func() {
		for _, write := range sys.Sim.ListForeignWrites() {
			t.Errorf("a foreign guest was sent %s", write)
		}
	})
	return &fixture{SystemFixture: backendtest.NewSystemFixture(t, sys), sim: sys.Sim, flavor: flavor, id: backendtest.NewID()}
}

func forEachFlavor(t *testing.T, opts proxmoxsim.Options, run func(*fixture)) {
	t.Helper()
	t.Parallel()
	for _, flavor := range flavors {
		t.Run(string(flavor), func(t *testing.T) { run(newFixture(t, flavor, opts)) })
	}
}

// runCases runs each case in a fixture of its own.
func runCases(t *testing.T, flavor proxmoxtest.Flavor, opts proxmoxsim.Options, table map[string]func(*fixture)) {
	t.Helper()
	t.Parallel()
	for name, run := range table {
		t.Run(name, func(t *testing.T) { run(newFixture(t, flavor, opts)) })
	}
}

func (f *fixture) newSpecRequest(overrides attrs) engine.Request {
	return f.NewRequest(f.id, f.Sys.BuildSpec(overrides))
}

func (f *fixture) tryAcquire(overrides attrs) error {
	_, err := f.Acquire(f.newSpecRequest(overrides))
	return err
}

// tryAcquireWithRetryLimit times out at its third sleep, and only once every task has ended or is blocked.
func (f *fixture) tryAcquireWithRetryLimit(overrides attrs) error {
	defer f.waitForTasksAfterEachWrite()()
	_, err := f.WithRetryLimit(3).Acquire(f.newSpecRequest(overrides))
	return err
}

// waitForTasksAfterEachWrite waits for every task to end before its first poll.
func (f *fixture) waitForTasksAfterEachWrite() (removeFault func()) {
	return f.sim.InjectFault(proxmoxsim.Fault{
		Method: proxmoxsim.AnyWrite, Times: proxmoxsim.Always, After: func(proxmoxsim.Request) { f.sim.WaitUntilIdle() },
	}).Remove
}

// acquireGuest returns the guest as the cluster stores it.
func (f *fixture) acquireGuest(overrides attrs) proxmoxsim.Guest {
	f.Helper()
	env.Must(f, f.tryAcquire(overrides))
	f.AssertPhase(f.id, lease.Acquired)
	return f.getGuest()
}

func (f *fixture) getGuest() proxmoxsim.Guest {
	f.Helper()
	return f.Sys.GetGuest(f, f.id)
}

func (f *fixture) tryReleaseWithRetryLimit() error {
	_, err := f.WithRetryLimit(3).Release(f.id)
	return err
}

// acquireLeases acquires leaseCount leases in one run, with at most parallelism concurrent acquisitions.
func (f *fixture) acquireLeases(leaseCount, parallelism int, overrides attrs) []engine.Result {
	f.Helper()
	ctx, eng := f.NewEngine()
	leases, errs, slots := make([]engine.Result, leaseCount), make([]error, leaseCount), make(chan struct{}, parallelism)
	var waitGroup sync.WaitGroup
	for i := range leaseCount {
		req := f.NewRequest(backendtest.NewID(), f.Sys.BuildSpec(overrides))
		slots <- struct{}{}
		waitGroup.Go(func() {
			leases[i], errs[i] = eng.Acquire(ctx, req)
			<-slots
		})
	}
	waitGroup.Wait()
	for _, err := range errs {
		env.Must(f, err)
	}
	return leases
}

func (f *fixture) injectCreateFault(fault proxmoxsim.Fault) {
	if fault.Method, fault.Path = http.MethodPost, guestURL+"/clone"; f.flavor == ct {
		fault.Path = "/nodes/*/lxc"
	}
	f.sim.InjectFault(fault)
}

// replaceWithForeignGuest replaces a guest by a running foreign guest.
func (f *fixture) replaceWithForeignGuest(vmid int, kind proxmoxsim.Kind) proxmoxsim.Guest {
	f.sim.RemoveGuest(vmid)
	return f.sim.AddGuest(proxmoxsim.Guest{VMID: vmid, Kind: kind, Running: true})
}

func (f *fixture) assertError(err error, code diagnostic.Code, parts ...string) {
	f.Helper()
	backendtest.AssertError(f, err, code, "")
	assertErrorContains(f, err, parts...)
}

func (f *fixture) assertMismatch(err error, remedy diagnostic.Remedy) {
	f.Helper()
	assertEqual(f, "remedy", backendtest.AssertError(f, err, diagnostic.CodeConflict, diagnostic.IdentityMismatch).Remedy, remedy)
}

func assertErrorContains(tb testing.TB, err error, parts ...string) {
	tb.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			tb.Fatalf("error = %v, expected it to contain %q", err, part)
		}
	}
}

func (f *fixture) assertCreateCount(expectedCount int) {
	f.Helper()
	counts := f.sim.Counts()
	assertEqual(f, "creates", counts.ClonesRequested+counts.CreatesRequested, expectedCount)
}

func (f *fixture) assertGuestUnchanged(g proxmoxsim.Guest) {
	f.Helper()
	current, _ := f.sim.Guest(g.VMID)
	assertEqual(f, "the guest", current, g)
}

// expectNoWrites returns a function that fails the test if the cluster has received a write since this call.
func (f *fixture) expectNoWrites() func() {
	writeCount := len(f.sim.Writes())
	return func() {
		for _, write := range f.sim.Writes()[writeCount:] {
			f.Errorf("the cluster was sent %s", write)
		}
	}
}

func (f *fixture) listRequests(method, suffix string) []proxmoxsim.Request {
	return slices.DeleteFunc(f.sim.Requests(), func(r proxmoxsim.Request) bool { return r.Method != method || !strings.HasSuffix(r.Path, suffix) })
}

func (f *fixture) assertConfig(g proxmoxsim.Guest, expected proxmoxsim.Config) {
	f.Helper()
	for option, value := range expected {
		assertEqual(f, option, g.Config[option], value)
	}
}

func assertEqual[T any](tb testing.TB, description string, actual, expected T) {
	tb.Helper()
	if diff := cmp.Diff(expected, actual); diff != "" {
		tb.Errorf("%s (-expected +actual):\n%s", description, diff)
	}
}
