package pool

import (
	"cmp"
	"context"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/session"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

func (r poolResource) ValidateConfig(_ context.Context, req resource.ValidateConfigRequest, resp *resource.ValidateConfigResponse) {
	r.ReportError(&resp.Diagnostics, newModel(req.Config.Raw).validateDefinition())
}

// ModifyPlan replaces the pool for another name or project. Any other change is applied in place.
func (r poolResource) ModifyPlan(_ context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	if req.Plan.Raw.IsNull() || r.App == nil {
		return
	}
	state, plan := newModel(req.State.Raw), newModel(req.Plan.Raw)
	if plan.SetText(model.AttrProject, r.App.Engine.Project.String()); !req.State.Raw.IsNull() {
		if plan.getName() != state.getName() {
			resp.RequiresReplace.Append(path.Root(lease.FieldName))
		}
		if plan.getProject() != state.getProject() {
			resp.RequiresReplace.Append(path.Root(model.AttrProject))
		}
	}
	resp.Plan.Raw = plan.Value()
	if configured := plan.ListConfiguredBackends(); len(configured) == 1 && !resp.Plan.Raw.Equal(req.State.Raw) {
		r.RecordPlannedPool(plan.getName(), configured[0].Driver.Kind, plan.EncodePublicSpec(configured[0]))
	}
}

// Create returns state along with any error once the pool is stored, so that destroy deletes its machines.
func (r poolResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	plan := newModel(req.Plan.Raw)
	ctx, cancel := context.WithTimeout(ctx, plan.Timeouts.Create)
	defer cancel()
	if r.applyDefinition(ctx, plan, &resp.Diagnostics) {
		resp.State.Raw = plan.Value()
	}
}

func (r poolResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	plan := newModel(req.Plan.Raw)
	ctx, cancel := context.WithTimeout(ctx, plan.Timeouts.Update)
	defer cancel()
	if r.applyDefinition(ctx, plan, &resp.Diagnostics) {
		resp.State.Raw = plan.Value()
	}
}

// applyDefinition stores the planned definition and fills the pool. It reports whether the definition was stored.
func (r poolResource) applyDefinition(ctx context.Context, plan poolModel, diags *diag.Diagnostics) (stored bool) {
	defer r.BeginAcquisition()()
	pool, err := r.checkDefinition(ctx, plan)
	if r.ReportError(diags, err) {
		return false
	}
	caller := lease.Manager{Owner: r.App.Owner(), Holder: plan.Holder}
	_, err = r.App.Ledger.UpdatePool(ctx, pool.Project, pool.Name, func(recorded *lease.Pool) (err error) {
		if recorded.Deleted {
			recorded.Owner = lease.Owner{}
		}
		pool.Manager, err = reconcile.SelectManager(recorded.Manager, caller, objectType, string(pool.Name), time.Now())
		*recorded = pool
		return err
	})
	if r.ReportLedgerError(diags, err) {
		return false
	}
	plan.SetText(model.AttrHolder, string(cmp.Or(caller.Holder, pool.Holder)))
	r.ReportError(diags, diagnostic.NewPoolNotFilledError(pool, r.App.Engine.FillPool(ctx, pool, engine.PoolOptions{CheckMachines: true})))
	r.refreshCounts(context.WithoutCancel(ctx), plan, pool, diags)
	return true
}

// checkDefinition runs the backend's read-only checks, so that an invalid definition replaces no machine.
func (r poolResource) checkDefinition(ctx context.Context, plan poolModel) (lease.Pool, error) {
	eng, err := r.Engine()
	if err != nil {
		return lease.Pool{}, err
	}
	pool, intent, err := plan.toPool()
	if err != nil {
		return pool, err
	}
	policy, err := eng.GetPolicy(ctx, pool.Project)
	if err != nil {
		return pool, err
	}
	if policy.MaxLeases != nil && pool.Size > *policy.MaxLeases {
		return pool, lease.NewAttributeError(attrSize, "is %d, and the project %q has max_leases = %d", pool.Size, pool.Project, *policy.MaxLeases)
	}
	if err := eng.Precheck(ctx, engine.PrecheckRequest{Intent: intent, Download: true}); err != nil {
		return pool, diagnostic.NewPoolNotFilledError(pool, err)
	}
	if pool.Scope, err = eng.GetScope(ctx, lease.Site{Kind: pool.Kind, Location: intent.Spec.Location()}); err != nil {
		return pool, err
	}
	return pool, checkOutdatedLeaseScopes(ctx, eng, pool)
}

// checkOutdatedLeaseScopes refuses a definition whose predecessor's machines the settings no longer reach. They
// could not be deleted, and would count against the size.
func checkOutdatedLeaseScopes(ctx context.Context, eng *engine.Engine, pool lease.Pool) error {
	poolPlan, _, err := eng.PlanPool(ctx, pool)
	for _, outdated := range poolPlan.Retire {
		if outdated.Scope == pool.Scope {
			continue
		}
		if scope, err := eng.GetScope(ctx, outdated.Site()); err != nil || scope != outdated.Scope {
			return cmp.Or(err, error(diagnostic.NewConflictError(outdated.ID, diagnostic.ScopeChanged, diagnostic.RemedyForget,
				"the pool has this idle machine in %s, and the settings now reach %s; destroy the pool there first", outdated.Scope, scope)))
		}
	}
	return err
}

// refreshCounts also starts the background reaper, which refills the pool.
func (r poolResource) refreshCounts(ctx context.Context, m poolModel, pool lease.Pool, diags *diag.Diagnostics) (isEmpty bool) {
	plan, _, err := r.App.Engine.PlanPool(ctx, pool)
	r.ReportError(diags, err)
	m.setCounts(plan)
	session.AddLeaseWarnings(diags, pool.Name, r.App.EnsurePoolReaper(pool))
	return err == nil && len(plan.Retire)+len(plan.Warm)+len(plan.Unfinished) == 0
}

// Read retains a pool whose deletion is unfinished in state, with a size of 0.
func (r poolResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	state, diags := newModel(req.State.Raw), &resp.Diagnostics
	if r.App == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, state.Timeouts.Read)
	defer cancel()
	pool, err := r.App.Engine.GetPool(ctx, state.getProject(), state.getName())
	if r.ReportError(diags, err) {
		return
	}
	if pool.Owner.IsZero() {
		session.AddWarning(diags, r.Advisor().NewPoolMissingWarning(pool))
	}
	if pool.Owner.IsZero() || r.refreshCounts(ctx, state, pool, diags) && pool.Deleted {
		resp.State.RemoveResource(ctx)
		return
	}
	if pool.FailureCount > 0 {
		session.AddWarning(diags, diagnostic.NewPoolFailingWarning(pool))
	}
	if !r.ReportError(diags, state.setDefinition(pool)) {
		resp.State.Raw = state.Value()
	}
}

// Delete deletes the idle machines, unless a later object has created the pool again.
func (r poolResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	state, diags := newModel(req.State.Raw), &resp.Diagnostics
	eng, err := r.Engine()
	if r.ReportError(diags, err) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, state.Timeouts.Delete)
	defer cancel()
	pool, err := r.App.Ledger.UpdatePool(ctx, state.getProject(), state.getName(), func(recorded *lease.Pool) error {
		recorded.Deleted, recorded.Size, recorded.PoolHealth = true, 0, lease.PoolHealth{}
		return reconcile.CheckMayDelete(recorded.Manager, state.Holder)
	})
	if r.ReportDeletionError(diags, err, objectType, string(state.getName())); err == nil {
		r.ReportError(diags, eng.FillPool(ctx, pool, engine.PoolOptions{}))
	}
}

// ImportState accepts the pool's name. The importing stack becomes its owner.
func (r poolResource) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	state, diags := newModel(resp.State.Raw), &resp.Diagnostics
	name, err := lease.ParsePoolName(req.ID)
	eng, engineErr := r.Engine()
	if r.ReportError(diags, cmp.Or(err, engineErr)) {
		return
	}
	pool, err := r.App.Ledger.UpdatePool(ctx, eng.Project, name, func(recorded *lease.Pool) error {
		if !recorded.Exists() {
			return diagnostic.NewPoolNotFoundError(*recorded)
		}
		recorded.Owner = r.App.Owner()
		return nil
	})
	if r.ReportLedgerError(diags, err) {
		return
	}
	state.SetText(lease.FieldName, string(name))
	state.SetText(model.AttrProject, pool.Project.String())
	state.SetText(model.AttrHolder, string(pool.Holder))
	resp.State.Raw = state.Value() // the CLI calls Read next
}
