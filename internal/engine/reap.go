package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// A ReapResult is the result of Reap for one lease or machine.
type ReapResult string

// The results. In a dry run, ReapReleased to ReapRefilled indicate the planned change.
const (
	// ReapReleased: a due lease or an unfinished release was ended.
	ReapReleased ReapResult = "released"
	// ReapStopped: an expired lease's machine was stopped for its grace period.
	ReapStopped ReapResult = "stopped"
	// ReapRemoved: an orphan was deleted.
	ReapRemoved ReapResult = "removed"
	// ReapRenewed: a pending renewal was finished.
	ReapRenewed ReapResult = "renewed"
	// ReapRefilled: an idle machine was created for a pool.
	ReapRefilled ReapResult = "refilled"
	// ReapRetained: a marked machine may not be deleted, and was not changed.
	ReapRetained ReapResult = "spared"
	// ReapSkipped: the lease is in a scope that the settings do not reach, or is no longer due.
	ReapSkipped ReapResult = "skipped"
	ReapFailed  ReapResult = "failed"
)

// An Outcome is one line of Reap's report.
type Outcome struct {
	Result ReapResult
	// ID is empty if an entire site failed.
	ID      lease.ID
	Kind    lease.Kind
	Address lease.Address
	Detail  string
	// Err is set for [ReapFailed].
	Err error
	// Warning is one of [diagnostic.ReapWarnings], or empty.
	Warning diagnostic.Code
	// SubmittedAt is zero for a machine that a site search returned.
	SubmittedAt time.Time
}

// NewOutcome returns the outcome of work on a lease.
func NewOutcome(result ReapResult, l lease.Lease, detail string) Outcome {
	return Outcome{Result: result, ID: l.ID, Kind: l.Kind, Address: l.Address, Detail: detail, SubmittedAt: l.SubmittedAt}
}

// ReapOptions configure [Engine.Reap].
type ReapOptions struct {
	// Sites are searched for marked machines, besides those that the ledger's leases reference.
	Sites []lease.Site
	// Kinds, if set, are the only backends that are reaped. Each is searched, even if no site has it.
	Kinds []lease.Kind
	// Select, if set, limits the work to the open leases that it accepts. No site is then searched.
	Select func(lease.Lease) bool
	// Concurrency is as in [BatchOptions]: by default, one lease at a time.
	Concurrency int
	// Timeout bounds the work on each lease and site, so that one cannot block the others.
	Timeout time.Duration
	// Allow, if set, is called before each lease or machine is changed, with the result that success would have.
	Allow func(lease.ID, ReapResult) bool
	// Report receives each outcome as it happens, one at a time.
	Report func(Outcome)
}

// Reap stops and releases expired leases, finishes pending releases and renewals, and deletes orphans.
// It continues after a failure, and returns an error only if the ledger cannot be read or ctx ends.
func (e *Engine) Reap(ctx context.Context, options ReapOptions) error {
	readCtx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	now, err := e.Ledger.Now(readCtx)
	if err != nil {
		return wrapLedgerError("", err)
	}
	open, err := e.Ledger.List(readCtx, OpenLeases)
	if err != nil {
		return wrapLedgerError("", err)
	}
	r := &reaper{Engine: New(e.Config), ReapOptions: options, startedAt: now}
	open = slices.DeleteFunc(open, func(l lease.Lease) bool { return !r.coversKind(l.Kind) || r.Select != nil && !r.Select(l) })
	pending := slices.DeleteFunc(slices.Clone(open), func(l lease.Lease) bool {
		expected := r.getExpectedResult(l)
		return expected == "" || !r.isAllowed(l.ID, expected)
	})
	r.runBatch(ctx, pending, BatchOptions{Concurrency: options.Concurrency, Timeout: options.Timeout}, r.reapLease)
	if options.Select == nil {
		err = r.searchSites(ctx, open)
	}
	return cmp.Or(err, ctx.Err())
}

// A reaper is one call of Reap.
type reaper struct {
	*Engine
	ReapOptions
	startedAt   time.Time
	reportMutex sync.Mutex
}

func (r *reaper) isAllowed(id lease.ID, expected ReapResult) bool {
	return r.Allow == nil || r.Allow(id, expected)
}

func (r *reaper) coversKind(kind lease.Kind) bool {
	return len(r.Kinds) == 0 || slices.Contains(r.Kinds, kind)
}

// getExpectedResult selects the work for a lease, or returns "". The goal checks again on the latest revision.
func (r *reaper) getExpectedResult(l lease.Lease) ReapResult {
	switch {
	case reconcile.NeedsStop(l, r.startedAt):
		return ReapStopped
	case l.IsDue(r.startedAt):
		return ReapReleased
	case l.RenewalPending:
		return ReapRenewed
	}
	return ""
}

func (r *reaper) reapLease(ctx context.Context, e *Engine, l lease.Lease) error {
	outcome := NewOutcome(r.getExpectedResult(l), l, "its deadline passed at "+l.Deadline.UTC().Format(time.RFC3339))
	release := reconcile.Release{IfDue: true, IfReachable: true}
	var result Result
	var err error
	switch outcome.Result {
	case ReapReleased:
		if l.Phase == lease.Releasing {
			outcome.Detail, release.Cause = "its release had not finished", lease.CauseReap
		}
		result, err = e.Release(ctx, l.ID, release)
	case ReapStopped:
		op := e.newOperation(l.ID, lease.CauseExpiry)
		switch result, err = op.runGoal(ctx, reconcile.Expire{}); {
		case err != nil:
		case result.Phase == lease.Released:
			outcome.Result = ReapReleased
		case op.lastChange == reconcile.Stop:
			outcome.Detail += "; it will be deleted at " + result.DeletionTime().UTC().Format(time.RFC3339)
		case result.IsDue(r.startedAt) && r.isAllowed(l.ID, ReapReleased): // it had been stopped externally
			outcome.Result = ReapReleased
			result, err = e.Release(ctx, l.ID, release)
		default:
			return nil
		}
	default:
		outcome.Detail = "its renewal had not finished"
		result, err = e.updateLease(ctx, l.ID, lease.CauseReap, reconcile.Update{})
	}

	reason := diagnostic.GetConflictReason(err)
	outOfScope := reason == diagnostic.ScopeChanged || errors.Is(err, ErrNotConfigured)
	if outOfScope && outcome.Result != ReapRenewed {
		outcome.Warning = diagnostic.CodeOverdueSkipped
	}
	if failure, ok := errors.AsType[*diagnostic.Error](err); ok && (outOfScope || reason == diagnostic.Retired || errors.Is(err, lease.ErrNotDue)) {
		outcome.Result, outcome.Detail = ReapSkipped, failure.Err.Error()
	} else {
		outcome = outcome.withResult(result, err)
	}
	r.reportMutex.Lock()
	defer r.reportMutex.Unlock()
	r.Report(outcome)
	return outcome.Err
}

// withResult adds err and the result's warnings to the outcome.
func (o Outcome) withResult(result Result, err error) Outcome {
	if err != nil {
		o.Result, o.Err = ReapFailed, diagnostic.WithCode(o.ID, diagnostic.CodeBackend, err)
		o.Detail = o.Err.Error()
	}
	if len(result.Warnings) > 0 {
		o.Detail = diagnostic.AppendWarnings(o.Detail+".", result.Warnings)
	}
	return o
}
