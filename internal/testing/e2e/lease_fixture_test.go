//go:build unix

package e2e

import (
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e/workspace"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

const (
	namedAddressA  = "crabbox_lease.a"
	nameInUseError = "lease_id_conflict (name_in_use)"
	// shortSettleTime is the settle_time of tests that drop a create. The send timeout is a quarter of it.
	shortSettleTime = "4s"
)

// A leaseFixture is one test with a configuration directory and a system.
type leaseFixture struct {
	*testing.T
	*Fixture
	sys backendtest.System
	// pve is the simulator of a Proxmox system.
	pve *proxmoxsim.Server
	// fixedID and name are initially unused, and are for the resource "a" of either type.
	fixedID lease.ID
	name    string
}

func newLeaseFixture(t *testing.T, cli string, sys backendtest.System) leaseFixture {
	t.Helper()
	id := backendtest.NewID()
	f := leaseFixture{T: t, Fixture: NewFixture(t, cli, sys.Env()), sys: sys, fixedID: id, name: "acme/web/" + backendtest.NewID().MachineName()}
	if cluster, ok := sys.(*proxmoxtest.System); ok {
		f.pve = cluster.Sim
	}
	return f
}

// runOnDocker runs a test on the real engine under each selected CLI.
func runOnDocker(t *testing.T, run func(leaseFixture)) {
	forEachCLI(t, func(t *testing.T, cli string) { run(newLeaseFixture(t, cli, dockertest.New(t))) })
}

var allKinds = slices.Sorted(maps.Keys(Systems))

// runOnKinds runs a test once for each of the backends. The CLIs alternate, starting at CLIs[firstCLIIndex].
func runOnKinds(t *testing.T, kinds []lease.Kind, firstCLIIndex int, run func(leaseFixture)) {
	t.Parallel()
	for i, kind := range kinds {
		cli := CLIs[(firstCLIIndex+i)%len(CLIs)]
		t.Run(string(kind)+"/"+cli, func(t *testing.T) {
			t.Parallel()
			run(newLeaseFixture(t, cli, Systems[kind](t)))
		})
	}
}

// newSibling returns a fixture with the same name, system and ledger, and no state.
func (f leaseFixture) newSibling() leaseFixture {
	f.Fixture = f.NewSibling()
	return f
}

func (f leaseFixture) formatPlainSpec() string { return FormatPlainSpec(f.sys) }

func (f leaseFixture) formatChangedSpec() string {
	return FormatSpec(f.sys, f.sys.Specs().Changed)
}

func (f leaseFixture) configureNamedLease(lines ...string) {
	f.Configure(FormatNamedLease("a", f.name, lines...))
}

// applyNamedLease applies the named lease "a" with lines as its arguments.
func (f leaseFixture) applyNamedLease(lines ...string) Result {
	f.Helper()
	f.configureNamedLease(lines...)
	return f.Apply()
}

// getStateLease requires that state has one lease, and returns it.
func (f leaseFixture) getStateLease() workspace.Lease {
	f.Helper()
	leases := slices.Collect(maps.Values(f.ReadState()))
	if len(leases) != 1 {
		f.Fatalf("state has %+v, expected one lease", leases)
	}
	return leases[0]
}

func (f leaseFixture) getLeaseID() lease.ID { return lease.ID(f.getStateLease().LeaseID) }

var leaseIDPattern = regexp.MustCompile(`cbx_[0-9a-f]{12}`)

// assertMachines requires expectedCount machines across all creates that the system received, regardless of the ledger.
func (f leaseFixture) assertMachines(expectedCount int) (ids []lease.ID) {
	f.Helper()
	sentIDs := map[lease.ID]bool{}
	for _, create := range f.sys.Proxy().FilterRequests(f.sys.IsCreate) {
		sentIDs[lease.ID(leaseIDPattern.Find(create.Body))] = true
	}
	for id := range sentIDs {
		ids = append(ids, slices.Repeat([]lease.ID{id}, len(f.sys.ListMachines(f, id)))...)
	}
	if len(ids) != expectedCount {
		f.Fatalf("machines exist for the leases %v, expected %d machines", ids, expectedCount)
	}
	return ids
}

// assertMachineRunning requires createCount creates in total, and one machine, which is running and recorded in state.
func (f leaseFixture) assertMachineRunning(createCount int) {
	f.Helper()
	stateLease, id := f.getStateLease(), f.assertMachines(1)[0]
	if stateLease.LeaseID != string(id) || stateLease.Tainted || !stateLease.Ready || !f.sys.GetCondition(f, id).Running {
		f.Fatalf("state has %+v, expected it ready and %s running", stateLease, id)
	}
	if sentCount := len(f.sys.Proxy().FilterRequests(f.sys.IsCreate)); sentCount != createCount {
		f.Fatalf("%d creates were sent, expected %d", sentCount, createCount)
	}
}

// A showOutput is part of what the show command prints.
type showOutput struct {
	Lease struct {
		ExpiresAt     time.Time `json:"expires_at"`
		ReleaseReason string    `json:"release_reason"`
		Labels        map[string]string
	}
	History []struct{ Note string }
}

// showLease reads the ledger by a name or a lease ID.
func (f leaseFixture) showLease(ref string) (output showOutput) {
	f.Helper()
	f.Must(json.Unmarshal([]byte(f.RunCommand("show", ref, "--json").AssertOK().Stdout), &output))
	return output
}

func (f leaseFixture) assertReleased(id lease.ID, reason lease.ReleaseReason) {
	f.Helper()
	if actual := f.showLease(string(id)).Lease.ReleaseReason; actual != string(reason) {
		f.Fatalf("%s has the release reason %q, expected %s", id, actual, reason)
	}
}

// assertDeadline requires a deadline about ttl from now, or none for zero: in the ledger, and on a
// backend with native expiry. It returns the ledger's deadline.
func (f leaseFixture) assertDeadline(ttl time.Duration) time.Time {
	f.Helper()
	recorded := f.showLease(f.name).Lease.ExpiresAt
	if recorded.IsZero() != (ttl == 0) || ttl > 0 && (time.Until(recorded)-ttl).Abs() > 10*time.Minute {
		f.Fatalf("the ledger has the deadline %s, expected it in %s", recorded, ttl)
	}
	nativeDeadline := f.sys.GetCondition(f, f.getLeaseID()).Deadline
	// The ledger rounds up to a second, and Daytona to a minute.
	if offset := nativeDeadline.Sub(recorded); f.sys.Traits().NativeExpiry && (offset <= -time.Second || offset > 2*time.Minute) {
		f.Fatalf("the machine's native deadline is %s, and the ledger's %s", nativeDeadline, recorded)
	}
	return recorded
}

// assertRenewed is assertDeadline, and requires the same deadline in state.
func (f leaseFixture) assertRenewed(ttl time.Duration) {
	f.Helper()
	expected := ""
	if recorded := f.assertDeadline(ttl); !recorded.IsZero() {
		expected = recorded.Format(time.RFC3339)
	}
	if actual := f.getStateLease().ExpiresAt; actual != expected {
		f.Fatalf("state has the deadline %q, and the ledger %q", actual, expected)
	}
}

// expireLease sets the lease's ttl to 1s with extend, and waits for its deadline.
func (f leaseFixture) expireLease() {
	f.Helper()
	f.RunCommand("extend", f.name, "--ttl", "1s", "--all-owners").AssertOK()
	time.Sleep(time.Until(f.showLease(f.name).Lease.ExpiresAt))
}

// saveState returns a function that restores the current state.
func (f leaseFixture) saveState() (restore func()) {
	f.Helper()
	state, err := os.ReadFile(f.StatePath())
	f.Must(err)
	return func() { f.Must(os.WriteFile(f.StatePath(), state, 0o600)) }
}

// assertNoWrites requires that run sends the system only reads.
func (f leaseFixture) assertNoWrites(run func()) {
	f.Helper()
	writeCountBefore := len(f.listWrites())
	run()
	if writes := f.listWrites()[writeCountBefore:]; len(writes) > 0 {
		f.Fatalf("the system was sent %q", writes)
	}
}

func (f leaseFixture) listWrites() (writes []string) {
	if f.pve != nil {
		for _, write := range f.pve.Writes() {
			writes = append(writes, write.Method+" "+write.Path)
		}
		return writes
	}
	for _, write := range f.sys.Proxy().FilterRequests(f.sys.IsWrite) {
		writes = append(writes, write.Method+" "+write.Path)
	}
	return writes
}

var forcesReplacementPattern = regexp.MustCompile(`(\w+) += .*# forces replacement`)

// assertReplacedBy requires a replacement, and that the plan marks exactly these attributes as its cause.
func (f leaseFixture) assertReplacedBy(result Result, attributes ...string) {
	f.Helper()
	var marked []string
	for _, match := range forcesReplacementPattern.FindAllStringSubmatch(result.AssertOK("1 added, 0 changed, 1 destroyed").Output, -1) {
		marked = append(marked, match[1])
	}
	if !slices.Equal(marked, attributes) {
		f.Fatalf("the plan marks %q, expected %q:\n%s", marked, attributes, result.Output)
	}
}
