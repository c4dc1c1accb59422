package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/fleet"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

var errDeselected = errors.New("the lease has been relabelled or renewed since it was selected, and no longer matches")

// releaseSelectedLeases lists the leases, prompts unless --yes is given, and releases those and no others.
func releaseSelectedLeases(ctx context.Context, s *session, selector fleet.Selector, parallelism int, allOwners bool) error {
	var checkOwner func(lease.Lease) error
	selected, err := withApp(s, readOnly, func(a *app.App) (listReport, error) {
		caller := a.Principal()
		selector.Project = a.Engine.Project
		checkOwner = func(l lease.Lease) error { return checkPrincipal(l, caller, allOwners) }
		if err := a.Ledger.Check(ctx); err != nil { // no match in a missing ledger would be reported as success
			return listReport{}, wrapLedgerError("", err)
		}
		return s.selectLeases(ctx, a, selector)
	})
	if err != nil {
		return err
	}
	log := outcomeLog{session: s}
	selected.Leases = slices.DeleteFunc(selected.Leases, func(listed listedLeaseJSON) bool {
		err := checkOwner(listed.entry.Lease)
		if err != nil {
			log.add(newReleaseOutcome(listed.entry.Lease, change{}, err))
		}
		return err != nil
	})
	if len(selected.Leases) > 0 {
		if err := s.confirmSelectedLeases(ctx, selected); err != nil {
			return err
		}
		_, err := withApp(s, access(s.dryRun), func(a *app.App) (struct{}, error) {
			a.Engine.ValidateCommit = requireStillSelected(selector, selected, checkOwner)
			a.Engine.ForEach(ctx, selected.listLeases(), engine.BatchOptions{Concurrency: parallelism, Timeout: s.timeout},
				func(ctx context.Context, e *engine.Engine, l lease.Lease) error {
					c, err := releaseLease(ctx, e, l)
					log.add(newReleaseOutcome(l, c, err))
					return err
				})
			return struct{}{}, ctx.Err()
		})
		if err != nil {
			return err
		}
	}
	r, err := log.buildReport("Release")
	return cmp.Or(s.printReport(r), err)
}

func (s *session) confirmSelectedLeases(ctx context.Context, selected listReport) error {
	if s.dryRun {
		return nil
	}
	selected.write(s.Err)
	writeLine(s.Err, "Leases to release, deleting their machines: %d.", len(selected.Leases))
	if s.skipPrompt {
		return nil
	}
	return s.promptConfirmation(ctx, "")
}

// requireStillSelected permits commits for the machines that were listed, and only while they match. The
// next run of a job may adopt a named lease, and set that run's labels.
func requireStillSelected(selector fleet.Selector, selected listReport, checkOwner func(lease.Lease) error) func(lease.Lease) error {
	confirmed := map[lease.ID]lease.Lease{}
	for _, l := range selected.listLeases() {
		confirmed[l.ID] = l
	}
	return func(l lease.Lease) error {
		if l.Phase.IsOpen() && !selector.Matches(l, selected.now) {
			return diagnostic.NewConflictError(l.ID, diagnostic.ConcurrentModification, "", "%w", errDeselected)
		}
		return cmp.Or(checkOwner(l), requireSameMachine(confirmed[l.ID])(l))
	}
}

func newReleaseOutcome(l lease.Lease, c change, err error) engine.Outcome {
	o := engine.NewOutcome(engine.ReapReleased, l, c.detail)
	switch {
	case errors.Is(err, errDeselected):
		o.Result, o.Detail = engine.ReapSkipped, errDeselected.Error()
	case diagnostic.GetConflictReason(err) == diagnostic.OwnerMismatch:
		o.Result, o.Detail, o.Err = engine.ReapSkipped, "it belongs to "+l.Owner.String(), err
	case err != nil:
		o.Result, o.Detail, o.Err = engine.ReapFailed, err.Error(), err
	case c.unchanged:
		o.Result = engine.ReapSkipped
	}
	return o
}
