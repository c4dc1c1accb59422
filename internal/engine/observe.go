package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// The functions in this file only read: they change no backend and write no ledger.

// withObservationDeadline returns a context that ends when the backend counts as unreachable.
func (op *operation) withObservationDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	if op.observeUntil.IsZero() {
		return ctx, func() {}
	}
	return context.WithDeadline(ctx, op.observeUntil)
}

// executeObservation sends the read that the action specifies, and adds the result to the observed state.
func (op *operation) executeObservation(ctx context.Context, action reconcile.Action) error {
	ctx, cancel := op.withObservationDeadline(ctx)
	defer cancel()
	target := action.Target
	backend, err := op.openBackend(target.ID, target.Kind)
	if err != nil {
		return err
	}
	switch {
	case action.Kind == reconcile.SelectAddress:
		err = op.selectAddress(ctx, target)
	case action.Kind == reconcile.ProveAbsent:
		var proof lease.Proof
		if proof, err = backend.ProveAbsent(ctx, NewTarget(target), op.observation); err == nil {
			op.observed.Proof = &proof
		}
	case action.Depth == reconcile.AtAddress:
		err = op.observeAddress(ctx, backend, target)
	case action.Depth == reconcile.InScope:
		err = op.observeScope(ctx, backend, target)
	case action.Depth == reconcile.ByLeaseID:
		err = op.observeLeaseID(ctx, backend, target)
	case action.Depth == reconcile.Preflight:
		err = op.observePreflight(ctx, backend, target)
	case action.Depth == reconcile.ByName:
		err = op.observeName(ctx, backend, target, false)
	default:
		err = op.observeMarker(ctx, backend, target)
	}
	if op.observed.Depth > reconcile.Unobserved {
		op.outages.getState(target.Kind).responded.Store(true)
	}
	return err
}

func (op *operation) observeAddress(ctx context.Context, backend Backend, target lease.Lease) error {
	err := op.readMachine(ctx, backend, target)
	if err == nil || isTransient(err) {
		return err
	}
	// An error response often means only that this is the wrong installation, which is the more useful error.
	if op.observeScope(ctx, backend, target) == nil && op.observed.Installation.Scope != target.Scope {
		return nil
	}
	op.observed = reconcile.ObservedState{}
	return err
}

// readMachine replaces the observed state with what is at the target's address.
func (op *operation) readMachine(ctx context.Context, backend Backend, target lease.Lease) error {
	request := NewTarget(target)
	request.Spec, request.SkipReadiness = op.intent.Spec, op.skipReadiness
	observation, err := backend.Observe(ctx, request)
	if err != nil {
		return err
	}
	op.observed, op.observation = reconcile.NewObservedState(target, observation.Observation), observation
	op.progress.CreateInProgress = !op.observed.IsAddressEmpty() && !op.observed.Abandoned && op.observed.CreateFailure == nil
	if machine := op.observed.Owned; machine != nil && op.intent.Spec != nil {
		op.observed.SpecMismatch = observation.Handle.Verify(op.intent.Spec)
		op.addWarnings(machine.Warnings)
	}
	return nil
}

// observeScope bypasses the cache unless the lease's own machine has just been observed.
func (op *operation) observeScope(ctx context.Context, backend Backend, target lease.Lease) error {
	age := cache.Fresh
	if op.observed.Owned != nil {
		age = cache.Cached
	}
	installation, err := op.getInstallation(ctx, backend, target.Site(), age)
	if err != nil {
		return err
	}
	op.observed.Depth, op.observed.Installation = reconcile.InScope, installation
	if installation.Scope != target.Scope {
		target = target.WithoutIdentity()
		target.Scope = installation.Scope
		observation, err := backend.Observe(ctx, NewTarget(target))
		machine := observation.Machine
		op.observed.Rebindable = err == nil && machine != nil && target.Owns(*machine) && machine.Lock == "" && len(machine.Identity) > 0
	}
	return nil
}

// observeLeaseID also finds a machine that was renamed before it was identified.
func (op *operation) observeLeaseID(ctx context.Context, backend Backend, target lease.Lease) error {
	isMissing := !target.IsIdentified() && op.observed.IsAddressEmpty()
	query := op.newQuery(target, isMissing)
	if machine := op.observed.Owned; machine != nil {
		if query.Observed = machine.Address; !target.IsIdentified() {
			target.Identity = machine.Identity
		}
	}
	machines, err := findMachines(ctx, backend, target, query)
	if err != nil {
		return err
	}
	owned := slices.DeleteFunc(slices.Clone(machines), func(machine lease.Machine) bool { return !target.Owns(machine) })
	if isMissing && len(owned) > 1 {
		return reconcile.NewAmbiguousMarkerError(target.ID, owned)
	}
	if isMissing && len(owned) == 1 {
		target.Identity, target.Location = owned[0].Identity, owned[0].Location
		installation := op.observed.Installation
		if err := op.readMachine(ctx, backend, target); err != nil {
			return err
		}
		op.observed.Installation = installation
	}
	op.observed.Depth = reconcile.ByLeaseID
	for _, machine := range machines {
		op.addOtherMachine(target, machine)
	}
	return nil
}

// addOtherMachine adds a machine that a search returned to the observed state, unless it is the lease's own.
func (op *operation) addOtherMachine(l lease.Lease, machine lease.Machine) {
	switch class, _ := reconcile.ClassifyMachine(l, machine); class {
	case reconcile.Orphan:
		op.observed.Orphans = append(op.observed.Orphans, machine)
	case reconcile.Duplicate, reconcile.Foreign:
		op.observed.Duplicates = append(op.observed.Duplicates, machine)
	case reconcile.Owned:
	}
}

func (op *operation) observeMarker(ctx context.Context, backend Backend, target lease.Lease) error {
	installation, err := op.getInstallation(ctx, backend, target.Site(), cache.Fresh)
	if err != nil {
		return err
	}
	target = target.WithoutIdentity()
	target.Scope = installation.Scope
	if err := op.readMachine(ctx, backend, target); err != nil {
		return err
	}
	op.observed.Depth, op.observed.Installation = reconcile.ByMarker, installation
	return nil
}

// getInstallation is cached briefly, since the Docker daemon forks a process for each response. A proof of absence needs [cache.Fresh].
func (e *Engine) getInstallation(ctx context.Context, backend Backend, site lease.Site, age cache.Age) (lease.Installation, error) {
	return e.installations.Get(ctx, site, age, func() (lease.Installation, error) {
		installation, err := backend.Scope(ctx, site.Location)
		if err == nil && installation.Scope == "" {
			err = errors.New("the backend reported an empty scope")
		}
		return installation, err
	})
}

// newQuery selects the machines that carry the target's lease ID or, before it has an attempt, its name.
func (e *Engine) newQuery(target lease.Lease, fresh bool) Query {
	query := Query{Location: target.Location, ID: target.ID}
	if target.Nonce == "" {
		query.Project, query.Name, query.Pooled = target.Project, target.Name, target.Pool != "" || target.ID == ""
	}
	query.Assigned = func(ctx context.Context) (map[lease.Address]lease.ID, error) {
		return e.assignedAddresses.Get(ctx, target.Scope, cache.Cached, func() (map[lease.Address]lease.ID, error) {
			assigned, err := e.Ledger.ListAssignedAddresses(ctx, target.Scope)
			return assigned, wrapLedgerError(target.ID, err)
		})
	}
	if fresh {
		query.Age = cache.Fresh
	}
	return query
}

// findMachines accepts a cached list only if it has no machine but the target's own.
func findMachines(ctx context.Context, backend Backend, target lease.Lease, query Query) ([]lease.Machine, error) {
	machines, err := backend.Find(ctx, query)
	if err != nil {
		return nil, fmt.Errorf("searching for the lease's machines: %w", err)
	}
	if query.Age != cache.Fresh && slices.ContainsFunc(machines, func(machine lease.Machine) bool { return !target.Owns(machine) }) {
		query.Age = cache.Fresh
		return findMachines(ctx, backend, target, query)
	}
	return machines, nil
}

// searchSite runs a search that is for no recorded attempt. It returns no machine if the site's scope
// is in searched, and otherwise adds it.
func (e *Engine) searchSite(
	ctx context.Context, site lease.Site, searched map[lease.Scope]bool, search func(Backend, lease.Scope) ([]lease.Machine, error),
) (installation lease.Installation, machines []lease.Machine, err error) {
	backend, err := e.openBackend("", site.Kind)
	if err != nil {
		return installation, nil, err
	}
	err = e.retryRead(ctx, func() (err error) {
		if installation, err = e.getInstallation(ctx, backend, site, cache.Fresh); err != nil || searched[installation.Scope] {
			return err
		}
		machines, err = search(backend, installation.Scope)
		searched[installation.Scope] = err == nil
		return err
	})
	return installation, machines, err
}

// findMarked returns the machines at a site that carry a lease ID or, if it is set, a name.
func (e *Engine) findMarked(
	ctx context.Context, id lease.ID, name lease.Name, site lease.Site, searched map[lease.Scope]bool,
) (lease.Installation, []lease.Machine, error) {
	return e.searchSite(ctx, site, searched, func(backend Backend, scope lease.Scope) ([]lease.Machine, error) {
		target := lease.Lease{ID: id, Project: e.Project}
		target.Name, target.Scope, target.Location = name, scope, site.Location
		return findMachines(ctx, backend, target, e.newQuery(target, true))
	})
}
