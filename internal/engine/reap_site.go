package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// orphanSearchPeriod is how long after a lease has closed its site is still searched for orphans.
const orphanSearchPeriod = 7 * 24 * time.Hour

// searchSites compares every marked machine with its lease, at the sites that are in use or may have orphans.
func (r *reaper) searchSites(ctx context.Context, open []lease.Lease) error {
	readCtx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	recent, err := r.Ledger.ListSitesWithPossibleOrphans(readCtx, r.startedAt.Add(-orphanSearchPeriod))
	if err != nil {
		return wrapLedgerError("", err)
	}
	inUse, searched := r.listSitesInUse(open), map[lease.Scope]bool{}
	lastErrors := map[lease.Kind]string{} // so that one outage is reported once
	unchanged := map[lease.ID]*lease.Lease{}
	for index, l := range open {
		if l.Phase == lease.Acquired && r.getExpectedResult(l) == "" {
			unchanged[l.ID] = &open[index]
		}
	}
	for index, site := range slices.Concat(inUse, recent) {
		isInUse := index < len(inUse)
		if !r.coversKind(site.Kind) || !isInUse && slices.Contains(inUse, site) {
			continue
		}
		scope, machines, err := r.listMachines(ctx, site, searched)
		switch unset := errors.Is(err, ErrNotConfigured); {
		case unset && isInUse && len(r.Kinds) > 0:
			r.Report(Outcome{Result: ReapSkipped, Kind: site.Kind, Detail: err.Error(), Warning: diagnostic.CodeNotConfigured})
		case err == nil, ctx.Err() != nil, unset, lastErrors[site.Kind] == err.Error():
		case isInUse:
			lastErrors[site.Kind] = err.Error()
			r.Report(Outcome{Kind: site.Kind}.withResult(Result{}, fmt.Errorf("listing machines: %w", err)))
		default: // a site that is no longer in use may have been deleted
			r.Report(Outcome{Result: ReapSkipped, Kind: site.Kind, Detail: "listing machines: " + err.Error()})
		}
		if err := r.checkMachines(ctx, scope, machines, unchanged); err != nil {
			return err
		}
	}
	return nil
}

func (r *reaper) listSitesInUse(open []lease.Lease) []lease.Site {
	sites := slices.Clone(r.Sites)
	for _, l := range open {
		if !slices.Contains(sites, l.Site()) {
			sites = append(sites, l.Site())
		}
	}
	for _, kind := range r.Kinds {
		if !slices.ContainsFunc(sites, func(site lease.Site) bool { return site.Kind == kind }) {
			sites = append(sites, lease.Site{Kind: kind})
		}
	}
	return sites
}

func (r *reaper) listMachines(ctx context.Context, site lease.Site, searched map[lease.Scope]bool) (_ lease.Scope, machines []lease.Machine, err error) {
	var installation lease.Installation
	r.runAtSite(ctx, site, r.Timeout, func(ctx context.Context) error {
		installation, machines, err = r.searchSite(ctx, site, searched, func(backend Backend, _ lease.Scope) ([]lease.Machine, error) {
			return backend.List(ctx, site.Location)
		})
		return err
	})
	return installation.Scope, machines, err
}

// checkMachines reads each machine's lease, unless the machine belongs to one in unchanged: an acquired lease that
// needed no work when the round began. If that lease has been released since, the next round finds its orphan.
func (r *reaper) checkMachines(ctx context.Context, scope lease.Scope, machines []lease.Machine, unchanged map[lease.ID]*lease.Lease) error {
	machinesByID := map[lease.ID][]lease.Machine{}
	for _, machine := range machines {
		// Kinds can share an inventory, as Proxmox VMs and containers do.
		if id := machine.Labels.Marker().ID; id.IsValid() && r.coversKind(machine.Kind) {
			machinesByID[id] = append(machinesByID[id], machine)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(machinesByID)) {
		if l := unchanged[id]; l != nil && l.Scope == scope && len(machinesByID[id]) == 1 {
			if class, _ := reconcile.ClassifyMachine(*l, machinesByID[id][0]); class == reconcile.Owned {
				continue
			}
		}
		l, err := r.readLease(ctx, id)
		if err != nil {
			return wrapLedgerError(id, err)
		}
		for _, machine := range machinesByID[id] {
			r.checkMachine(ctx, l, scope, machine, len(machinesByID[id]) == 1)
		}
	}
	return nil
}

func (r *reaper) checkMachine(ctx context.Context, l lease.Lease, scope lease.Scope, machine lease.Machine, isOnlyMachine bool) {
	outcome := Outcome{Result: ReapRetained, ID: l.ID, Kind: machine.Kind, Address: machine.Address}
	class, rejectedNonce := reconcile.ClassifyMachine(l, machine)
	attempt, isRejected := l.FindRejected(rejectedNonce)
	if !isRejected {
		attempt = l
	}
	switch {
	case machine.Labels.Marker().Nonce == "":
		return // created by the Crabbox CLI
	case class == reconcile.Foreign:
		outcome.Detail, outcome.Warning = "the ledger has no record of it", diagnostic.CodeMachineUnrecorded
	case l.Reason == lease.Forgotten:
		outcome.Detail, outcome.Warning = "its lease was forgotten", diagnostic.CodeOrphanFound
	case attempt.Scope != scope:
		outcome.Detail = "its lease is recorded in another scope"
	case class == reconcile.Duplicate, !isRejected && !l.IsIdentified() && !isOnlyMachine && machine.Address != l.Address:
		outcome.Detail = "it carries the lease ID but is not the lease's machine: a copy, or one that was restored"
	case class == reconcile.Orphan:
		r.reapOrphan(ctx, l, reconcile.DeleteOrphan{Rejected: rejectedNonce}, outcome)
		return
	default:
		return
	}
	r.Report(outcome)
}

// reapOrphan observes the machine before it reports it, since a list may lag behind a deletion.
func (r *reaper) reapOrphan(ctx context.Context, l lease.Lease, goal reconcile.DeleteOrphan, outcome Outcome) {
	outcome.Result, outcome.Warning = ReapRemoved, diagnostic.CodeOrphanFound
	switch goal.FindOnly = !reconcile.MayDeleteOrphan(l, goal, r.startedAt); {
	case goal.FindOnly:
		outcome.Result, outcome.Detail = ReapRetained, "its lease is recorded as vanished, but the machine exists; release deletes it"
	case !r.isAllowed(l.ID, ReapRemoved):
		return
	case goal.Rejected != "":
		outcome.Warning, outcome.Detail = "", "its create had been refused, and a copy of the request arrived later"
	case l.Reason == lease.NeverObserved:
		outcome.Detail = "it was created after its lease was released"
	default:
		outcome.Detail = "it still existed after its lease was released"
	}
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	if result, err := r.deleteOrphan(ctx, l.ID, lease.CauseReap, goal); err != nil || result.OrphanFound {
		r.Report(outcome.withResult(result, err))
	}
}
