package cli

import (
	"cmp"
	"context"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/fleet"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

var listCommand = command{
	name:    "list",
	summary: "List leases with their status, remaining time and owner",
	description: `Lists the project's leases, oldest first, without calling any backend. Released and rejected leases
are omitted unless --all or --status selects them. A lease must match every kind of flag that is
given, every --label, and one value of any other flag that is repeated.

--check also compares each open lease with its backend, and changes nothing. It exits with 1 if a
machine is missing, is in conflict or could not be checked. --timeout applies to each lease.`,
	timeout: time.Minute,
	setup:   setupList,
}

type listFlags struct {
	selectorFlags
	all, check  bool
	parallelism int
	statuses    []string
}

func setupList(cmd *cobra.Command) runFunc {
	var flags listFlags
	flags.addFlags(cmd)
	flags.addAllProjectsFlag(cmd)
	flags.addPoolFlag(cmd)
	flagSet := cmd.Flags()
	flagSet.BoolVarP(&flags.all, "all", "a", false, "include released and rejected leases, and the idle machines of pools")
	flagSet.StringSliceVar(&flags.statuses, "status", nil, "a `STATUS` to list: "+strings.Join(fleet.ListStatusNames(), ", "))
	flagSet.BoolVar(&flags.check, "check", false, "compare each open lease with its backend")
	addParallelismFlag(cmd, &flags.parallelism)
	return func(ctx context.Context, s *session) error { return runList(ctx, s, flags) }
}

// A listFormat contains the parameters of the table of leases.
type listFormat struct {
	now                           time.Time
	checked, hasPool, allProjects bool
}

func newListFormat(selector fleet.Selector, now time.Time) listFormat {
	return listFormat{now: now, hasPool: selector.All || selector.Pool != "", allProjects: selector.AllProjects}
}

// A listReport contains every selected lease, for the commands that then process them.
type listReport struct {
	Leases []listedLeaseJSON `json:"leases"`
	listFormat
}

func (r listReport) listLeases() []lease.Lease {
	records := make([]lease.Lease, len(r.Leases))
	for i, l := range r.Leases {
		records[i] = l.entry.Lease
	}
	return records
}

type listedLeaseJSON struct {
	leaseJSON
	Creator actorJSON     `json:"made_by"`
	Check   *presenceJSON `json:"check,omitempty"`
	entry   fleet.Entry
}

func newListedLeaseJSON(entry fleet.Entry, now time.Time) listedLeaseJSON {
	return listedLeaseJSON{leaseJSON: newLeaseJSON(entry.Lease, now), Creator: newActorJSON(entry.Creator), entry: entry}
}

func runList(ctx context.Context, s *session, flags listFlags) error {
	selector, err := flags.buildSelector(s.build.ListKinds())
	if err != nil {
		return err
	}
	selector.All = flags.all
	if selector.Statuses, err = parseChoices[lease.Status]("--status", flags.statuses, fleet.ListStatusNames()); err != nil {
		return err
	}
	if !flags.check {
		return s.streamLeases(ctx, selector)
	}
	r, err := withApp(s, readOnly, func(a *app.App) (listReport, error) {
		selector.Project = a.Engine.Project
		r, err := s.selectLeases(ctx, a, selector)
		if err != nil {
			return r, err
		}
		r.checkPresence(ctx, a.Engine, engine.BatchOptions{Concurrency: flags.parallelism, Timeout: s.timeout})
		return r, ctx.Err()
	})
	if err != nil {
		return err
	}
	return cmp.Or(s.printReport(r), s.reportDifferences(r))
}

func (s *session) streamLeases(ctx context.Context, selector fleet.Selector) error {
	format := newListFormat(selector, time.Time{})
	rows := s.newRowWriter("leases", format.listColumns())
	return s.streamSelectedRows(ctx, selector, rows, "lease", func(a *app.App, selector fleet.Selector, now time.Time) error {
		format.now = now
		for entry, err := range selector.Stream(ctx, a.Ledger, now) {
			if err != nil {
				return wrapLedgerError("", err)
			}
			listed := newListedLeaseJSON(entry, now)
			if err := writeRow(rows, listed, format.listCells(listed)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *session) selectLeases(ctx context.Context, a *app.App, selector fleet.Selector) (listReport, error) {
	entries, now, err := selector.Select(ctx, a.Ledger)
	if err != nil {
		return listReport{}, wrapLedgerError("", err)
	}
	r := listReport{Leases: make([]listedLeaseJSON, len(entries)), listFormat: newListFormat(selector, now)}
	for i, entry := range entries {
		r.Leases[i] = newListedLeaseJSON(entry, now)
	}
	if len(entries) == 0 {
		err = s.explainNoMatch(ctx, a, selector, now, "lease")
	}
	return r, err
}

func (r listReport) write(w io.Writer) {
	rows := [][]string{r.listColumns()}
	for _, l := range r.Leases {
		rows = append(rows, r.listCells(l))
	}
	writeTable(w, rows)
}

// listColumns appends each new column, because scripts select columns by index or by offset.
func (f listFormat) listColumns() []string {
	header := []string{"LEASE ID", "STATUS", "BACKEND", "ADDRESS", "AGE", "DEADLINE", "SLUG", "LABELS", "LEFT", "USER", "NAME"}
	header = append(appendIf(f.checked, header, "CHECK"), "DELETION", "OWNER")
	header = appendIf(f.checked, header, "IP", "PORTS")
	return appendIf(f.allProjects, appendIf(f.hasPool, header, "POOL"), "PROJECT")
}

func (f listFormat) listCells(l listedLeaseJSON) []string {
	check := cmp.Or(l.Check, new(presenceJSON))
	ipAddress, ports := check.formatCells()
	row := []string{
		string(l.LeaseID), string(l.Status), string(l.Backend), string(l.Address),
		formatAge(f.now.Sub(l.entry.SubmittedAt)), l.ExpiresAt.String(), l.Slug, string(fleet.FormatLabels(l.Labels)),
		formatRemainingTime(l.entry.Lease, f.now), l.entry.Creator.Person(), string(l.entry.Name),
	}
	row = append(appendIf(f.checked, row, string(check.Result)), l.DeletesAt.String(), l.entry.Owner.String())
	row = appendIf(f.checked, row, ipAddress, ports)
	return appendIf(f.allProjects, appendIf(f.hasPool, row, formatPoolCell(l.entry.Lease)), l.Project)
}

func formatRemainingTime(l lease.Lease, now time.Time) string {
	switch {
	case !l.Phase.IsOpen() || l.Deadline.IsZero():
		return ""
	case l.IsOverdue(now) && l.IsDue(now):
		return "overdue"
	case l.IsOverdue(now):
		return "expired"
	}
	return formatAge(l.Deadline.Sub(now))
}
