package fixedlease

import (
	"context"
	"sync"

	"github.com/hashicorp/terraform-plugin-framework/diag"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/session"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// mayRecreateLease reports whether a Create of the same lease may follow the Delete that received next.
func mayRecreateLease(next session.PlannedChange, id lease.ID) bool {
	return next.Role == session.RoleCreate && (next.ID == id || next.ID == "")
}

// retainLeaseForReplace is the Delete phase of a tainted replace whose planned ID is equal or unknown. It retains
// the machine for Create, unless Create could not adopt it and the machine would be removed from state.
func (r *fixedLeaseResource) retainLeaseForReplace(
	ctx context.Context, state *model.Lease, next session.PlannedChange, diags *diag.Diagnostics,
) error {
	result, err := r.App.Engine.Lookup(ctx, state.ID)
	switch {
	case err != nil || result.Phase == lease.Rejected:
		return err
	case !result.Phase.IsOpen():
	case next.ID == "" || next.Fingerprint == "":
		return diagnostic.NewUnknownReplacementError(result.ID)
	case next.Fingerprint != result.Fingerprint:
		return reconcile.NewIntentChangedError(result.ID, nil, nil)
	default:
		// Delete cannot determine whether Terraform will call Create.
		session.AddWarning(diags, r.Advisor().NewRetainedForReplaceWarning(result.ID))
	}
	r.replacements.storeState(result.ID, state)
	return nil
}

// pendingReplacements pass a lease from the Delete phase of a tainted replace to its Create phase.
//
// Delete has retained the machine and removed the lease from state. If Create then fails before it
// has adopted the lease, it must restore that state, or destroy would not delete the machine.
type pendingReplacements struct {
	mu     sync.Mutex
	states map[lease.ID]*model.Lease
}

func (p *pendingReplacements) storeState(id lease.ID, state *model.Lease) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.states == nil {
		p.states = map[lease.ID]*model.Lease{}
	}
	p.states[id] = state
}

func (p *pendingReplacements) popState(id lease.ID) (*model.Lease, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	state, ok := p.states[id]
	delete(p.states, id)
	return state, ok
}
