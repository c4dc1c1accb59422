package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	// defaultParallelism equals Terraform's default.
	defaultParallelism = 10
	maxParallelism     = 256
)

// addParallelismFlag adds --parallelism to a command that processes multiple leases.
func addParallelismFlag(cmd *cobra.Command, destination *int) {
	*destination = defaultParallelism
	usage := fmt.Sprintf("process up to `N` leases of each backend concurrently (default %d)", defaultParallelism)
	cmd.Flags().Func("parallelism", usage, func(text string) (err error) {
		*destination, err = strconv.Atoi(strings.TrimSpace(text))
		if err != nil || *destination < 1 || *destination > maxParallelism {
			return fmt.Errorf("expected an integer from 1 to %d", maxParallelism)
		}
		return nil
	})
}

// resultOrder is the order in which the result counts are printed.
var resultOrder = []engine.ReapResult{
	engine.ReapReleased, engine.ReapStopped, engine.ReapRemoved, engine.ReapRenewed, engine.ReapRefilled,
	engine.ReapRetained, engine.ReapSkipped, engine.ReapFailed,
}

// dryRunText is the text of each result that represents a write.
var dryRunText = map[engine.ReapResult]string{
	engine.ReapReleased: "would release", engine.ReapStopped: "would stop",
	engine.ReapRemoved: "would remove", engine.ReapRenewed: "would renew", engine.ReapRefilled: "would refill",
}

func isChange(result engine.ReapResult) bool { return dryRunText[result] != "" }

func formatResult(result engine.ReapResult, dryRun bool) string {
	if dryRun && isChange(result) {
		return dryRunText[result]
	}
	return string(result)
}

// An outcomeLog prints each outcome as it occurs, and stores it. It is safe for concurrent use.
type outcomeLog struct {
	session  *session
	mutex    sync.Mutex
	outcomes []engine.Outcome
}

func (l *outcomeLog) add(o engine.Outcome) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	output := l.session.Out
	if l.session.json {
		output = l.session.progress
	}
	l.outcomes = append(l.outcomes, o)
	writeOutcome(output, o, l.session.dryRun)
}

// writeOutcome uses fixed-width columns, because later lines are not known yet.
func writeOutcome(w io.Writer, o engine.Outcome, dryRun bool) {
	writeLine(w, "%-13s  %-16s  %-13s  %-24s  %s", formatResult(o.Result, dryRun), cmp.Or(o.ID, "-"), o.Kind, cmp.Or(o.Address, "-"), o.Detail)
}

// An outcomeReport is the result of a command that processes multiple leases.
type outcomeReport struct {
	DryRun   bool          `json:"dry_run"`
	Outcomes []outcomeJSON `json:"outcomes"`
	title    string
}

type outcomeJSON struct {
	Result  engine.ReapResult `json:"verdict"`
	LeaseID *lease.ID         `json:"lease_id"`
	Backend lease.Kind        `json:"backend"`
	Address *lease.Address    `json:"address"`
	Detail  string            `json:"detail"`
	Error   *errorJSON        `json:"error"`
}

// buildReport prints each failure in full. It returns [errReported] if there is one, and otherwise
// [errConflictReported] if a lease was skipped with an error.
func (l *outcomeLog) buildReport(title string) (r outcomeReport, err error) {
	s := l.session
	r = outcomeReport{DryRun: s.dryRun, Outcomes: []outcomeJSON{}, title: title}
	var conflictCount int
	for _, o := range slices.SortedStableFunc(slices.Values(l.outcomes), compareBySubmission) {
		encoded := outcomeJSON{Result: o.Result, LeaseID: orNull(o.ID), Backend: o.Kind, Address: orNull(o.Address), Detail: o.Detail}
		if o.Err != nil && o.Result == engine.ReapSkipped {
			encoded.Error = newErrorJSON(s.advisor.Explain(o.Err))
			conflictCount++
		} else if o.Err != nil {
			explained := s.advisor.Explain(o.Err)
			if o.ID == "" {
				explained.Detail += fmt.Sprintf("\n\nIf %s is not in use, exclude it by specifying the other backends with --backend.",
					diagnostic.SanitizeText(string(o.Kind)))
			}
			encoded.Error, err = newErrorJSON(explained), errReported
			fmt.Fprintln(s.Err)
			s.printError(explained)
		}
		r.Outcomes = append(r.Outcomes, encoded)
	}
	if conflictCount > 0 {
		writeLine(s.Err, "Error: %s (%s): leases of other owners that match and were skipped: %d. Add --all-owners to include them.",
			diagnostic.CodeConflict, diagnostic.OwnerMismatch, conflictCount)
		err = cmp.Or(err, errConflictReported)
	}
	return r, err
}

// compareBySubmission defines an order that is independent of scheduling. Search results sort last.
func compareBySubmission(a, b engine.Outcome) int {
	if a.SubmittedAt.IsZero() || b.SubmittedAt.IsZero() {
		return b.SubmittedAt.Compare(a.SubmittedAt)
	}
	return cmp.Or(a.SubmittedAt.Compare(b.SubmittedAt), cmp.Compare(a.ID, b.ID))
}

// write prints the count of each result. The outcomes have been printed already.
func (r outcomeReport) write(w io.Writer) {
	counts := map[engine.ReapResult]int{}
	for _, o := range r.Outcomes {
		counts[o.Result]++
	}
	var parts []string
	for _, result := range resultOrder {
		if counts[result] > 0 {
			parts = append(parts, fmt.Sprint(formatResult(result, r.DryRun), " ", counts[result]))
		}
	}
	writeLine(w, "%s: %s.", r.title, cmp.Or(strings.Join(parts, ", "), "nothing to do"))
}
