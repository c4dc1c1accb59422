package cli

import (
	"cmp"
	"context"
	"errors"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reaper"
)

var reapCommand = command{
	name:    "reap",
	summary: "Stop and release expired leases, delete orphans and refill pools",
	description: `Stops a named lease's machine at its deadline, releases leases that are past their deadline and grace
period, finishes pending releases and renewals, and deletes machines that were created after their
lease was released. It reports, and does not change, marked machines with no record, copies, forgotten
leases, and leases in a scope that the settings do not reach. --timeout applies to each lease and
each backend.

It then refills each pool, replaces its unusable and outdated machines, and waits until the new ones are
ready. With --every it refills continuously, and each round reports the refills since the last.

It covers every project. It continues after a failure, and then exits with 1, as it does if the ledger
does not exist or an overdue lease was skipped. --strict also makes a machine with no record, or an
orphan, a failure.`,
	mutates: true, timeout: 5 * time.Minute,
	setup: setupReap,
}

// A reapRun is one run of the reap command.
type reapRun struct {
	*session
	strict      bool
	kinds       []lease.Kind
	interval    time.Duration
	metricsFile string
	parallelism int
	// refills is set while pools are refilled continuously, and not in each round.
	refills *refillQueue
}

func setupReap(cmd *cobra.Command) runFunc {
	var (
		run        reapRun
		backends   []string
		background bool
	)
	flagSet := cmd.Flags()
	flagSet.BoolVar(&run.strict, "strict", false, "fail on a warning")
	flagSet.StringSliceVar(&backends, "backend", nil, "reap this `BACKEND`, and exclude those that are not specified")
	addDurationFlag(cmd, &run.interval, "every", "start a round after each `DURATION`, until interrupted")
	flagSet.StringVar(&run.metricsFile, "metrics-file", "", "after each round, write Prometheus metrics to this `PATH`")
	addParallelismFlag(cmd, &run.parallelism)
	flagSet.BoolVar(&background, reaper.Flag, false, "")
	flagSet.Lookup(reaper.Flag).Hidden = true
	return func(ctx context.Context, s *session) (err error) {
		if background {
			signal.Ignore(syscall.SIGPIPE) // the parent may be killed before it reads the startup result
			s.build.RunReaper(ctx, s.In, s.Out)
			return nil
		}
		run.session = s
		if run.kinds, err = parseChoices[lease.Kind]("--backend", backends, s.build.ListKinds()); err != nil {
			return err
		}
		switch {
		case flagSet.Changed("project"):
			return usagef("reap covers every project, so it does not accept --project")
		case flagSet.Changed("backend") && len(run.kinds) == 0:
			return usagef("--backend is empty")
		case flagSet.Changed("metrics-file") && strings.TrimSpace(run.metricsFile) == "":
			return usagef("--metrics-file is empty")
		case run.metricsFile != "" && s.dryRun:
			return usagef("--dry-run writes nothing, so it cannot have --metrics-file")
		case run.interval == 0:
			return run.runRound(ctx)
		case !s.skipPrompt && !s.dryRun:
			return usagef("--every cannot prompt before each round, so it requires --yes")
		}
		return run.repeatRounds(ctx, time.Tick(run.interval))
	}
}

// repeatRounds runs a round now and at each tick. It returns early only for invalid settings.
func (run reapRun) repeatRounds(ctx context.Context, ticks <-chan time.Time) error {
	var refillGroup sync.WaitGroup
	defer refillGroup.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !run.dryRun {
		run.refills = new(refillQueue)
		refillGroup.Go(func() { run.refillContinuously(ctx) })
	}
	for {
		err := run.runRound(ctx)
		if failure, ok := errors.AsType[*diagnostic.Error](err); ok && failure.Code == diagnostic.CodeInvalid {
			return err
		}
		if ctx.Err() == nil {
			run.finishCommand(err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
		}
	}
}

type reapReport struct {
	outcomeReport
	Warnings []warningJSON `json:"warnings"`
}

type warningJSON struct {
	Code    diagnostic.Code `json:"code"`
	Count   int             `json:"count"`
	Message string          `json:"message"`
}

// A round contains the outcomes of one pass over the ledger and the backends.
type round struct {
	outcomeLog
	// ledger is nil unless the round completed.
	ledger *ledgerState
}

// A ledgerState is the ledger's state after a round.
type ledgerState struct {
	missing bool
	// changedPools contains the pools that the round changed, or that a dry run would change.
	changedPools map[string]bool
	// The other fields are read only for the metrics.
	open   []lease.Lease
	quotas []lease.Quota
	pools  []poolStatus
	now    time.Time
}

func (r *round) countWarnings() map[diagnostic.Code]int {
	counts := map[diagnostic.Code]int{}
	for _, o := range r.outcomes {
		if o.Warning != "" {
			counts[o.Warning]++
		}
	}
	if r.ledger != nil && r.ledger.missing {
		counts[diagnostic.CodeLedgerMissing] = 1
	}
	return counts
}

// runRound reopens the ledger and the backends, and so uses a rotated credential.
func (run reapRun) runRound(ctx context.Context) (err error) {
	r := &round{outcomeLog: outcomeLog{session: run.session}}
	if run.dryRun || run.skipPrompt {
		r.ledger, err = run.reapOnce(ctx, access(run.dryRun), nil, r.add)
	} else {
		r.ledger, err = run.reapIfConfirmed(ctx, r.add)
	}
	if err == nil {
		err = run.reportRound(r)
	}
	if run.metricsFile == "" || ctx.Err() != nil {
		return err
	}
	if metricsErr := run.writeMetrics(r, err == nil); metricsErr != nil {
		run.printError(run.advisor.Explain(wrapOutputError(metricsErr))) // standard output is reserved for the round's result
		return cmp.Or(err, errReported)
	}
	return err
}

func (run reapRun) reportRound(r *round) error {
	outcomes, err := r.buildReport("Reap")
	result := reapReport{outcomeReport: outcomes, Warnings: []warningJSON{}}
	counts := r.countWarnings()
	for _, code := range diagnostic.ReapWarnings {
		if counts[code] == 0 {
			continue
		}
		warning := warningJSON{Code: code, Count: counts[code], Message: diagnostic.FormatReapWarning(code, counts[code], run.advisor.Source)}
		result.Warnings = append(result.Warnings, warning)
		severity := "Warning"
		if run.strict || code == diagnostic.CodeLedgerMissing || code == diagnostic.CodeOverdueSkipped {
			severity, err = "Error", errReported
		}
		writeLine(run.Err, "%s: %s: %s", severity, code, warning.Message)
	}
	return cmp.Or(run.printReport(result), err)
}

// A confirmation contains the changes that a prompt listed. A nil confirmation allows every change.
type confirmation struct {
	results map[lease.ID][]engine.ReapResult
	pools   map[string]bool
}

func (c *confirmation) isAllowed(id lease.ID, result engine.ReapResult) bool {
	return c == nil || slices.Contains(c.results[id], result)
}

func (run reapRun) reapOnce(ctx context.Context, mode access, confirmed *confirmation, report func(engine.Outcome)) (*ledgerState, error) {
	return withApp(run.session, mode, func(a *app.App) (*ledgerState, error) {
		err := a.Engine.Reap(ctx, engine.ReapOptions{
			Sites: a.ListConfiguredSites(), Kinds: run.kinds, Timeout: run.timeout, Concurrency: run.parallelism, Allow: confirmed.isAllowed, Report: report,
		})
		if err != nil {
			return nil, err
		}
		state := &ledgerState{missing: a.Ledger.IsMissing()}
		if run.refills != nil {
			run.refills.drain(report)
		} else if state.changedPools, err = run.maintainPools(ctx, a, confirmed, report); err != nil {
			return nil, err
		}
		if run.metricsFile == "" {
			return state, nil
		}
		if err := state.loadMetricsData(ctx, a); err != nil {
			return nil, wrapLedgerError("", err)
		}
		return state, nil
	})
}

// reapIfConfirmed performs a dry run, prompts, and then acts only on the leases and pools that were listed.
func (run reapRun) reapIfConfirmed(ctx context.Context, report func(engine.Outcome)) (*ledgerState, error) {
	var plan []engine.Outcome
	state, err := run.reapOnce(ctx, readOnly, nil, func(o engine.Outcome) { plan = append(plan, o) })
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(plan, compareBySubmission)
	if !slices.ContainsFunc(plan, func(o engine.Outcome) bool { return isChange(o.Result) }) {
		for _, o := range plan {
			report(o)
		}
		return state, nil
	}
	for _, o := range plan {
		writeOutcome(run.Err, o, true)
	}
	if err := run.promptConfirmation(ctx, ""); err != nil {
		return nil, err
	}
	confirmed := &confirmation{results: map[lease.ID][]engine.ReapResult{}, pools: state.changedPools}
	for _, o := range plan {
		if isChange(o.Result) {
			confirmed.results[o.ID] = append(confirmed.results[o.ID], o.Result)
		} else if o.ID != "" && o.Result != engine.ReapRetained {
			report(o) // skipped or failed, and the real run does not process it again
		}
	}
	return run.reapOnce(ctx, readWrite, confirmed, report)
}
