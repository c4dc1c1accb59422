package engine

import (
	"cmp"
	"context"
	"errors"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Precheck runs the read-only checks of a create, so that a replacement that would fail is refused
// before the machine that it replaces is deleted. It writes nothing to the ledger.
func (e *Engine) Precheck(ctx context.Context, request PrecheckRequest) error {
	op := e.newOperation(request.Intent.ID, "")
	if request.Intent.Project = e.Project; request.Intent.Spec == nil {
		var err error
		if request.Intent.Spec, err = e.checkPool(ctx, request.Intent); err != nil {
			return err
		}
	}
	op.intent = request.Intent
	backend, err := e.openBackend(request.Intent.ID, request.Intent.Spec.Kind())
	if err == nil {
		err = e.retryRead(ctx, func() error {
			if err := backend.Precheck(ctx, request); err != nil {
				return op.redactError(err)
			}
			return e.checkReservations(ctx, backend, request)
		})
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, diagnostic.ErrTemporary), errors.Is(err, diagnostic.ErrInterrupted):
		err = diagnostic.WithCode(request.Intent.ID, diagnostic.CodeBackend, err)
	default:
		err = diagnostic.WithCode(request.Intent.ID, diagnostic.CodeRejected, err)
	}
	return withName(request.Intent.Name, err)
}

// checkPool returns the spec of the intent's pool, or why no machine can be claimed from it.
func (e *Engine) checkPool(ctx context.Context, intent lease.Intent) (lease.Spec, error) {
	resolved, err := e.resolvePool(ctx, Request{Intent: intent})
	if resolved.Spec == nil {
		return nil, cmp.Or(err, error(diagnostic.NewPoolNotFoundError(resolved.pool)))
	}
	scope, err := e.GetScope(ctx, lease.Site{Kind: resolved.pool.Kind, Location: resolved.Spec.Location()})
	if err == nil && scope != resolved.pool.Scope {
		err = diagnostic.NewPoolInOtherScopeError(resolved.pool, scope)
	}
	return resolved.Spec, err
}

// GetScope requests the identity of a site's installation.
func (e *Engine) GetScope(ctx context.Context, site lease.Site) (lease.Scope, error) {
	installation, _, err := e.searchSite(ctx, site, map[lease.Scope]bool{}, func(Backend, lease.Scope) ([]lease.Machine, error) { return nil, nil })
	if err != nil {
		return "", diagnostic.WithCode("", diagnostic.CodeBackend, err)
	}
	return installation.Scope, nil
}

func (e *Engine) checkReservations(ctx context.Context, backend Backend, request PrecheckRequest) error {
	check, spec := newReservationCheck(backend, request.Intent), request.Intent.Spec
	if check == nil {
		return nil
	}
	installation, err := e.getInstallation(ctx, backend, lease.Site{Kind: spec.Kind(), Location: spec.Location()}, cache.Cached)
	if err != nil {
		return err
	}
	open, err := e.Ledger.List(ctx, OpenLeases)
	for _, other := range open {
		if other.Scope == installation.Scope && other.ID != request.Replaces.ID && other.ID != request.Intent.ID {
			if err := check(other); err != nil {
				return err
			}
		}
	}
	return wrapLedgerError(request.Intent.ID, err)
}
