//go:build bench && linux

package bench

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

const (
	childCPUTime metric = "CPU time"
	// linearTolerance is the allowed growth of the cost for each lease, from one size to the next.
	linearTolerance = 1.25
)

var plainVM = fmt.Sprintf("proxmox_vm = { node = %q, template_id = %d }", proxmoxsim.Node1, proxmoxsim.VMTemplate)

// A coverage is the maximum number of the ledger's leases that an operation processes.
type coverage int

const (
	oneLease  coverage = 1
	oneGroup  coverage = groupSize
	allLeases coverage = maxSize
)

// An operationCost is the measured cost of one operation at one lease count.
type operationCost struct {
	name     string
	coverage coverage
	sample   sample
}

// An interfaceRun measures every operation at one size.
type interfaceRun struct {
	t          *testing.T
	leaseCount int
	sim        *proxmoxsim.Server
	fixture    *backendtest.Fixture
	shell      *e2e.Fixture
	// target is the lease that the operations on one existing lease use.
	target lease.Lease
	costs  []operationCost
}

// TestInterfaces_CostByLeaseCount runs each resource, data source and command once at each size.
// TestConnect_ExecAndCopyTime and TestExec_NameLookupTime cover the commands that connect to a machine.
func TestInterfaces_CostByLeaseCount(t *testing.T) {
	sizes := getSizes(t, "BENCH_SIZES", "1,100,10000")
	setUpTofu(t)
	t.Setenv("CRABBOX_TEST_SCHEMAS", "") // validation would add to the wall time of every request
	var baseline *interfaceRun
	for _, leaseCount := range sizes {
		t.Run(fmt.Sprint(leaseCount, " leases"), func(t *testing.T) {
			run := newInterfaceRun(t, leaseCount)
			run.measureDataSources()
			run.measureReadCommands()
			run.measureResources()
			run.measureWriteCommands()
			run.addRows(baseline)
			baseline = run
		})
	}
}

// getSizes reads a variable that has a comma-separated list of workload sizes, and returns them in ascending order.
func getSizes(t *testing.T, name, defaultValue string) (sizes []int) {
	t.Helper()
	text := cmp.Or(strings.TrimSpace(os.Getenv(name)), defaultValue)
	for field := range strings.SplitSeq(text, ",") {
		size, err := strconv.Atoi(strings.TrimSpace(field))
		if err != nil || size < 1 || size > maxSize {
			t.Fatalf("%s is %q, expected comma-separated integers from 1 to %d", name, text, maxSize)
		}
		sizes = append(sizes, size)
	}
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

func newInterfaceRun(t *testing.T, leaseCount int) *interfaceRun {
	sys := newCluster(t, 0)
	r := &interfaceRun{t: t, leaseCount: leaseCount, sim: sys.Sim, fixture: populateFleet(t, sys, leaseCount)}
	var err error
	r.target, err = r.fixture.Ledger.GetByName(t.Context(), "", formatFleetName(leaseCount/2))
	env.Must(t, err)
	env.Must(t, r.fixture.Ledger.Close())
	r.shell = e2e.NewFixture(t, "tofu", sys.Sim.Env()).WithPluginTLS()
	r.shell.Env[ledger.EnvVar] = r.fixture.LedgerPath
	return r
}

// measureOperation records the cost of run, which must succeed and print each expected text.
func (r *interfaceRun) measureOperation(name string, covered coverage, run func() e2e.Result, expected ...string) e2e.Result {
	r.t.Helper()
	var result e2e.Result
	requestCountBefore, cpuBefore := r.sim.Counts().Requests, readChildCPUMilliseconds(r.t)
	actual := sample{wallTime: measureMilliseconds(func() { result = run() })}
	actual[childCPUTime] = readChildCPUMilliseconds(r.t) - cpuBefore
	actual[requests] = float64(r.sim.Counts().Requests - requestCountBefore)
	r.costs = append(r.costs, operationCost{name, covered, actual})
	r.t.Logf("%s: %.0f ms, %.0f ms of CPU, %.0f requests", name, actual[wallTime], actual[childCPUTime], actual[requests])
	return result.AssertOK(expected...)
}

// measureCommand runs an operator command, with the target's values for NAME, ID and VMID, and a temporary file for PATH.
func (r *interfaceRun) measureCommand(line string, covered coverage, expected ...string) e2e.Result {
	r.t.Helper()
	values := map[string]string{
		"NAME": string(r.target.Name), "ID": string(r.target.ID), "VMID": string(r.target.Address), "PATH": filepath.Join(r.shell.Dir, "output"),
	}
	var args []string
	for arg := range strings.FieldsSeq(line) {
		args = append(args, cmp.Or(values[arg], arg))
	}
	return r.measureOperation("`"+line+"`", covered, func() e2e.Result { return r.shell.RunCommand(args...) }, expected...)
}

func (r *interfaceRun) assertCount(result e2e.Result, text string, expected int) {
	r.t.Helper()
	if actual := strings.Count(result.Stdout, text); actual != expected {
		r.t.Fatalf("the output has %q %d times, expected %d:\n%.2000s", text, actual, expected, result.Output)
	}
}

// assertGuestCount requires that exactly the expected number of guests, all running, exist in addition to the templates.
func (r *interfaceRun) assertGuestCount(expected int) {
	r.t.Helper()
	r.sim.WaitUntilIdle()
	guests := slices.DeleteFunc(r.sim.Guests(), func(g proxmoxsim.Guest) bool { return g.Config["template"] == "1" })
	hasStopped := slices.ContainsFunc(guests, func(g proxmoxsim.Guest) bool { return !g.Running })
	if len(guests) != expected || hasStopped {
		r.t.Fatalf("the cluster has %d guests (any stopped: %t), expected %d running", len(guests), hasStopped, expected)
	}
}

func (r *interfaceRun) measureDataSources() {
	for _, source := range []struct {
		typeName, arguments, expression string
		covered                         coverage
		expected                        any
	}{
		{"crabbox_capabilities", "", "%s.backends.proxmox_vm.fixed_lease_id", oneLease, true},
		{"crabbox_lease", fmt.Sprintf("name = %q", r.target.Name), "%s.lease_id", oneLease, r.target.ID},
		{"crabbox_fixed_lease", fmt.Sprintf("lease_id = %q", r.target.ID), "%s.ready", oneLease, true},
		{"crabbox_project", "", "%s.lease_count", oneLease, r.leaseCount},
		{"crabbox_leases", "", "length(%s.leases)", allLeases, r.leaseCount},
	} {
		address, stack := "data."+source.typeName, r.shell.NewSibling()
		stack.Configure(
			fmt.Sprintf("data %q \"a\" {\n%s\n}", source.typeName, source.arguments),
			fmt.Sprintf(`output "actual" { value = tostring(%s) }`, fmt.Sprintf(source.expression, address+".a")))
		r.measureOperation("`"+address+"`: plan", source.covered, func() e2e.Result { return stack.RunCLI("plan") }, fmt.Sprintf(`actual = "%v"`, source.expected))
	}
}

func (r *interfaceRun) measureResources() {
	for _, resource := range []struct {
		name, configuration string
		objectCount         int
		machineCount        int
	}{
		{"`crabbox_lease`", e2e.FormatNamedLease("a", "extra", plainVM, `ttl = "1h"`), 1, 1},
		{"`crabbox_fixed_lease`", e2e.FormatFixedLease("a", backendtest.NewID(), plainVM), 1, 1},
		{
			"`crabbox_pool` and a claim",
			fmt.Sprintf("resource \"crabbox_pool\" \"p\" {\n name = \"ci\"\n size = 1\n %s\n}\n", plainVM) +
				e2e.FormatNamedLease("a", "job", "from_pool = crabbox_pool.p.name", `ttl = "1h"`),
			2, 1, // the reaper is external, so the pool is not refilled
		},
		{"`crabbox_project`", fmt.Sprintf("resource \"crabbox_project\" \"p\" {\n name = \"default\"\n max_leases = %d\n}", r.leaseCount+1), 1, 0},
	} {
		stack := r.shell.NewSibling()
		stack.Configure(resource.configuration)
		measureResourceCommand := func(command metric, run func(...string) e2e.Result, expected string, machineCount int) {
			r.measureOperation(fmt.Sprintf("%s: %s", resource.name, command), oneLease, func() e2e.Result { return run() }, expected)
			r.assertGuestCount(r.leaseCount + machineCount)
		}
		measureResourceCommand(apply, stack.Apply, fmt.Sprintf("Resources: %d added", resource.objectCount), resource.machineCount)
		measureResourceCommand(plan, stack.AssertCleanPlan, "No changes", resource.machineCount)
		measureResourceCommand(destroy, stack.Destroy, fmt.Sprintf("Resources: %d destroyed", resource.objectCount), 0)
	}
}

func (r *interfaceRun) measureReadCommands() {
	id, writeCount := string(r.target.ID), r.sim.Counts().Writes
	for _, line := range []string{"show NAME", "show VMID", "history --name NAME"} {
		r.measureCommand(line, oneLease, id)
	}
	r.assertCount(r.measureCommand("list --name NAME", oneLease, id), "cbx_", 1)
	r.assertCount(r.measureCommand("list --check --name NAME", oneLease, id), "present", 1)
	r.measureCommand("migrate --json", oneLease, `"changed": false`)
	r.measureCommand("completion bash", oneLease, "bash completion")

	for _, line := range []string{"list", "list --json", "list --label team=fleet"} {
		r.assertCount(r.measureCommand(line, allLeases), "cbx_", r.leaseCount)
	}
	r.assertCount(r.measureCommand("list --check", allLeases), "present", r.leaseCount)
	r.assertCount(r.measureCommand("history --json", allLeases), `"revision": 1,`, r.leaseCount)
	r.measureCommand("doctor --json", allLeases, `"ok": true`, fmt.Sprintf(`"detail": "%d"`, r.leaseCount))
	r.measureCommand("reap --yes --strict --json --metrics-file PATH", allLeases, `"outcomes": []`)
	if actual := r.sim.Counts().Writes; actual != writeCount {
		r.t.Fatalf("the commands sent %d writes, expected 0", actual-writeCount)
	}
}

func (r *interfaceRun) measureWriteCommands() {
	r.measureCommand("extend NAME --ttl 48h --all-owners", oneLease, "Moved the deadline")
	vmid, err := strconv.Atoi(string(r.target.Address))
	env.Must(r.t, err)
	r.sim.Rollback(vmid)
	r.sim.SetRunning(vmid, true)
	r.measureCommand("rebind ID --yes", oneLease, "Rebound")

	// The lease to import was created with another ledger.
	fleetLedger := r.shell.NewLedger()
	r.target = r.applyExtraLease("imported")
	r.shell.Env[ledger.EnvVar] = fleetLedger
	r.measureCommand("import ID --yes", oneLease, "Imported")
	r.measureCommand("release NAME --yes --all-owners", oneLease, "Released")
	r.assertGuestCount(r.leaseCount)

	r.target = r.applyExtraLease("forgotten")
	vmid, err = strconv.Atoi(string(r.target.Address))
	env.Must(r.t, err)
	r.sim.RemoveGuest(vmid)
	r.measureCommand("forget ID --yes", oneLease, "Forgot")

	// Only one group is released, because 10,000 releases take minutes.
	releasedCount := min(r.leaseCount, groupSize)
	r.assertCount(r.measureCommand("release --name fleet/0/* --yes --all-owners --json", oneGroup), `"verdict": "released"`, releasedCount)
	r.assertGuestCount(r.leaseCount - releasedCount)
}

// applyExtraLease creates a named lease in the shell's ledger, and returns its ID, name and address.
func (r *interfaceRun) applyExtraLease(name lease.Name) (created lease.Lease) {
	stack := r.shell.NewSibling()
	stack.Configure(e2e.FormatNamedLease("a", string(name), plainVM))
	stack.Apply().AssertOK()
	state := stack.ReadState()["a"]
	created.ID, created.Name, created.Address = lease.ID(state.ID), name, lease.Address(state.NativeID)
	return created
}

// addRows compares each cost with that at the previous size. baseline is nil at the first size.
func (r *interfaceRun) addRows(baseline *interfaceRun) {
	for index, cost := range r.costs {
		for _, column := range []struct {
			metric metric
			unit   unit
		}{{wallTime, inMilliseconds}, {childCPUTime, inMilliseconds}, {requests, "%.0f"}} {
			line := row{
				workload: fmt.Sprintf("%d open leases: %s, %s", r.leaseCount, cost.name, column.metric),
				unit:     column.unit, measured: series{cost.sample[column.metric]},
			}
			if line.measured[0] == 0 {
				continue
			}
			if baseline != nil && baseline.costs[index].sample[column.metric] > 0 {
				line.baselineName, line.baseline = fmt.Sprint(baseline.leaseCount, " open leases"), series{baseline.costs[index].sample[column.metric]}
				if limit := int(cost.coverage); column.metric != wallTime {
					line.target = newRatioTarget(linearTolerance * float64(min(r.leaseCount, limit)) / float64(min(baseline.leaseCount, limit)))
				}
			}
			results.addRow(line)
		}
	}
}
