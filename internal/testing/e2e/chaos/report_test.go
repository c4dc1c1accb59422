//go:build chaos && unix

package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

type section int

const (
	invariants section = iota
	outcomes
	workload
	injected
)

var headings = [...]string{
	invariants: "Must be 0", outcomes: "Outcomes", workload: "Workload", injected: "Injected",
}

// A row is one line of the report.
type row struct {
	section section
	name    string
}

var (
	duplicates             = row{invariants, "duplicates"}
	foreignMachinesChanged = row{invariants, "foreign machines touched"}
	leaked                 = row{invariants, "machines leaked"}
	falseTombstones        = row{invariants, "false tombstones"}
	overlaps               = row{invariants, "names with two machines at once"}
	namesWithoutMachine    = row{invariants, "names with no machine after apply"}
	operatorRequired       = row{invariants, "operator needed"}
	leakedUploads          = row{invariants, "uploads left"}
	changedByOtherOwner    = row{invariants, "leases changed by another owner"}
	overdueRunning         = row{invariants, "overdue machines running after reap"}
	limitsExceeded         = row{invariants, "max_leases or a pool's size exceeded"}
)

// A report sums the counts of all stacks.
type report struct {
	mu         sync.Mutex
	counts     map[row]map[lease.Kind]int
	violations []string
}

func newReport() *report {
	r := &report{counts: map[row]map[lease.Kind]int{}}
	for _, invariant := range []row{
		duplicates, foreignMachinesChanged, leaked, falseTombstones, overlaps, namesWithoutMachine, operatorRequired,
		leakedUploads, changedByOtherOwner, overdueRunning, limitsExceeded,
	} {
		r.counts[invariant] = map[lease.Kind]int{}
	}
	return r
}

func (r *report) add(reportRow row, kind lease.Kind, count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.counts[reportRow] == nil {
		r.counts[reportRow] = map[lease.Kind]int{}
	}
	r.counts[reportRow][kind] += count
}

// reportViolation counts a violated invariant once, however often it is detected.
func (r *report) reportViolation(reportRow row, kind lease.Kind, description string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if text := reportRow.name + ": " + description; !slices.Contains(r.violations, text) {
		r.violations = append(r.violations, text)
		r.counts[reportRow][kind]++
	}
}

func (r *report) formatTable() string {
	const label = "%-44s"
	var out strings.Builder
	fmt.Fprintf(&out, label, "")
	for _, kind := range kinds {
		fmt.Fprintf(&out, "  %s", kind)
	}
	out.WriteString("  total\n")

	rows := slices.SortedFunc(maps.Keys(r.counts), func(a, b row) int {
		return cmp.Or(cmp.Compare(a.section, b.section), cmp.Compare(a.name, b.name))
	})
	for i, reportRow := range rows {
		if i == 0 || reportRow.section != rows[i-1].section {
			fmt.Fprintln(&out, headings[reportRow.section])
		}
		fmt.Fprintf(&out, label, "  "+reportRow.name)
		total := 0
		for _, kind := range kinds {
			fmt.Fprintf(&out, "  %*d", len(kind), r.counts[reportRow][kind])
			total += r.counts[reportRow][kind]
		}
		fmt.Fprintf(&out, "  %5d\n", total)
	}
	return out.String()
}
