package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// Import returns an open lease. If the ledger has none for the ID, Import searches the sites for its
// marker, and rebuilds the lease from the one machine that carries it.
func (e *Engine) Import(ctx context.Context, id lease.ID, sites []lease.Site) (Result, error) {
	switch result, err := e.Inspect(ctx, id); {
	case err != nil && !errors.Is(err, lease.ErrNoRecord), result.Phase.IsOpen():
		return result, err
	case result.Phase == lease.Released:
		return Result{}, reconcile.CheckNotEnded(result.Lease, result.Now)
	}
	return e.importMarked(ctx, id, "", sites)
}

// ImportName is Import for the open lease of a name.
func (e *Engine) ImportName(ctx context.Context, name lease.Name, sites []lease.Site) (Result, error) {
	result, err := e.LookupName(ctx, name)
	if err == nil && result.Phase.IsOpen() {
		result, err = e.Inspect(ctx, result.ID)
	}
	if err != nil || result.Phase.IsOpen() {
		return result, err
	}
	result, err = e.importMarked(ctx, "", name, sites)
	return result, withName(name, err)
}

// Transfer follows an import into Terraform's state: it assigns the lease to the owner, and issues a holder
// if it has none.
func (e *Engine) Transfer(ctx context.Context, imported Result, owner lease.Owner) (Result, error) {
	goal := reconcile.Transfer{Owner: owner, Caller: lease.Caller{Token: lease.NewNonce()}}
	transferred, err := e.newOperation(imported.ID, lease.CauseImport).runGoal(ctx, goal)
	if err != nil {
		return Result{}, err
	}
	imported.Lease = transferred.Lease
	return imported, nil
}

func (e *Engine) importMarked(ctx context.Context, id lease.ID, name lease.Name, sites []lease.Site) (Result, error) {
	goal := reconcile.Import{SettleTime: e.SettleTime}
	var found []lease.Machine
	var kinds []string
	searched := map[lease.Scope]bool{}
	for _, site := range sites {
		installation, machines, err := e.findMarked(ctx, id, name, site, searched)
		if err == nil && name != "" {
			machines, err = e.excludeReleased(ctx, machines)
		}
		if err != nil {
			return Result{}, diagnostic.WithCode(id, diagnostic.CodeBackend, err)
		}
		if kinds = append(kinds, string(site.Kind)); len(machines) > 0 {
			found, goal.Installation = append(found, machines...), installation
		}
	}
	if len(found) == 0 {
		return Result{}, diagnostic.WithCode(id, diagnostic.CodeNotFound,
			fmt.Errorf("the ledger has no open lease for it, and no machine carries its marker (backends searched: %s)",
				cmp.Or(strings.Join(kinds, ", "), "none is configured")))
	}
	if refusal := reconcile.CheckImportable(id, found); refusal != nil {
		return Result{}, refusal
	}
	goal.Listed = found[0]
	return e.newOperation(goal.Listed.Labels.Marker().ID, lease.CauseImport).runGoal(ctx, goal)
}

// excludeReleased omits the machines that carry no valid lease ID, or one that has a tombstone.
func (e *Engine) excludeReleased(ctx context.Context, machines []lease.Machine) (remaining []lease.Machine, _ error) {
	for _, machine := range machines {
		id := machine.Labels.Marker().ID
		if !id.IsValid() {
			continue
		}
		recorded, err := e.Lookup(ctx, id)
		if err != nil {
			return nil, err
		}
		if recorded.Phase != lease.Released {
			remaining = append(remaining, machine)
		}
	}
	return remaining, nil
}
