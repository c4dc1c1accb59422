package session

import (
	"cmp"
	"context"
	"errors"

	"github.com/hashicorp/terraform-plugin-framework/diag"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// AcquireLease runs an acquisition, and reports whether the object now has a lease and belongs in state.
// req identifies the holders, config has the write-only values, and object supplies the other settings.
func (s *Session) AcquireLease(
	ctx context.Context, object, config *model.Lease, req engine.Request, private model.PrivateState, diags *diag.Diagnostics,
) (result engine.Result, held bool) {
	defer s.BeginAcquisition()()
	eng, err := s.Engine()
	if s.ReportError(diags, err) {
		return result, false
	}
	intent, err := object.Intent()
	if s.ReportError(diags, err) {
		return result, false
	}
	configured, err := config.Intent()
	if s.ReportError(diags, err) {
		return result, false
	}
	intent.Spec, intent.WriteOnlyEnv = configured.Spec, configured.WriteOnlyEnv
	if req.Owner = s.App.Owner(); req.Holder == "" {
		req.SlotKey = s.slots.consumeKey(PlanCall{Session: s, Diags: diags, Plan: object}.DescribeCreate())
	}
	if object.IsNamed {
		req.GracePeriod = object.Settings().GracePeriod
	}
	req.Intent, req.WaitForReady, req.IfExists, req.KeepRunning = intent, object.WaitForReady, object.IfExists, object.KeepRunning
	req.Verify = func(ctx context.Context, acquired engine.Result) (engine.Result, error) {
		return s.WaitFor(ctx, object, acquired)
	}
	result, err = eng.Acquire(ctx, req)
	for _, id := range result.Replaced {
		s.released.addID(id)
		AddWarning(diags, diagnostic.NewReplacedNameWarning(intent.Name, id))
	}
	AddLeaseWarnings(diags, cmp.Or(string(result.ID), string(intent.ID), string(intent.Name)), result.Warnings)
	s.ReportError(diags, err)
	s.EnsureReaper(result, diags)
	if result.Phase == lease.Unrecorded || s.ReportError(diags, object.SetComputedAttributes(result)) {
		return result, false
	}
	object.SaveRecord(ctx, result.Lease, private, diags)
	return result, true
}

// MergeState merges a state into the ledger, and returns the state's own record.
func (s *Session) MergeState(ctx context.Context, state *model.Lease, private model.PrivateState, diags *diag.Diagnostics) (lease.Lease, error) {
	eng, err := s.Engine()
	if err != nil {
		return lease.Lease{}, err
	}
	stored, err := state.ToRecord(model.RecordKey.Read(ctx, private, diags))
	if err != nil {
		return stored, err
	}
	stored.Owner = cmp.Or(stored.Owner, s.App.Owner())
	if stored.Name != "" && stored.Owner.Principal != s.App.Principal() {
		// Another principal's ledger does not receive the owner's renewals, so its reaper must not enforce this deadline.
		stored.DeadlineRevision = 0
	}
	return stored, eng.Merge(ctx, stored)
}

// RefreshLease updates a state's outputs from the ledger and the backend, and reports whether it succeeded.
// A state that conflicts with the ledger causes a warning rather than an error.
func (s *Session) RefreshLease(ctx context.Context, state *model.Lease, private model.PrivateState, diags *diag.Diagnostics) (result engine.Result, ok bool) {
	stored, err := s.MergeState(ctx, state, private, diags)
	if conflict, ok := diagnostic.IsConflict(err); ok {
		result, err = engine.Result{Lease: stored, Status: lease.StatusConflict, Problem: conflict}, nil
		if !state.IsLive() {
			result.Status = lease.StatusReleased
		}
	} else if err == nil {
		result, err = s.App.Engine.Inspect(ctx, stored.ID)
	}
	if s.ReportError(diags, err) {
		return result, false
	}
	AddLeaseWarnings(diags, stored.ID, result.Warnings)
	AddFaultWarning(diags, result)
	if !result.StopsAtDeadline() || !result.IsDue(result.Now) { // otherwise the reaper would delete the machine that this apply renews
		s.EnsureReaper(result, diags)
	}
	s.checkHolder(ctx, diags, state, result.Lease)
	if project := s.App.Engine.Project; result.Phase.IsOpen() && result.Project != project {
		AddWarning(diags, diagnostic.NewInOtherProjectWarning(result.Lease, project))
	}
	if result.Problem != nil {
		s.AddErrorAsWarning(diags, result.Problem, diagnostic.DestroyWillFail)
	}
	result.Holder = stored.Holder // the ledger's holder would allow a superseded object to release the lease
	if s.ReportError(diags, state.SetComputedAttributes(result)) {
		return result, false
	}
	state.SaveRecord(ctx, result.Lease, private, diags)
	return result, true
}

// ReleaseLease ends a state's lease, or only warns if another holder has adopted it. As the Delete phase of a
// replace, it first checks the create that follows.
func (s *Session) ReleaseLease(ctx context.Context, state *model.Lease, stored lease.Lease, next PlannedChange, diags *diag.Diagnostics) {
	// A download counts against the create timeout.
	checkCtx, cancel := context.WithTimeout(ctx, state.Timeouts.Create)
	defer cancel()
	priorLease, err := s.App.Engine.Lookup(checkCtx, stored.ID)
	goal := reconcile.Release{Holder: stored.Holder}
	if next.Role == RoleCreate {
		goal.Cause = lease.CauseReplace
	}
	if err == nil && priorLease.Phase.IsOpen() && next.Role == RoleCreate {
		err = s.CheckReplacement(checkCtx, priorLease.Lease, stored.Holder, next, true)
		if err == nil && !priorLease.Supersedes(stored.Holder) {
			err = s.reserveSlot(checkCtx, priorLease.Lease, next, state.Timeouts.Delete+state.Timeouts.Create)
		}
	}
	if s.ReportError(diags, err) {
		return
	}
	ctx, cancel = context.WithTimeout(ctx, state.Timeouts.Delete)
	defer cancel()
	releaseResult, err := s.App.Engine.Release(ctx, stored.ID, goal)
	AddLeaseWarnings(diags, stored.ID, releaseResult.Warnings)
	if priorLease.Phase.IsOpen() && releaseResult.Phase == lease.Released {
		s.released.addID(stored.ID)
	}
	if errors.Is(err, lease.ErrSuperseded) {
		AddWarning(diags, s.Advisor().NewRetainedForOtherHolderWarning(stored.ID))
		return
	}
	s.ReportError(diags, err)
}

// ImportLease populates an empty state from the lease that ref, or else name, identifies, and reports
// whether it succeeded. It copies the ledger's holder, so that the imported object can release the lease.
func (s *Session) ImportLease(
	ctx context.Context, ref lease.Ref, name lease.Name, state *model.Lease, private model.PrivateState, diags *diag.Diagnostics,
) bool {
	eng, err := s.Engine()
	if s.ReportError(diags, err) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, model.DefaultCreateTimeout) // it may have to wait for a clone
	defer cancel()
	var result engine.Result
	if ref.ID != "" {
		result, err = eng.Import(ctx, ref.ID, s.App.ListSitesForImport(ref))
	} else {
		result, err = eng.ImportName(ctx, name, s.App.ListConfiguredSites())
	}
	switch {
	case err != nil:
	case result.IsIdle(): // Transfer refuses it
	case state.IsNamed != (result.Name != ""):
		err = diagnostic.NewResourceMismatchError(result.ID, result.Name)
	case name != "" && name != result.Name:
		err = diagnostic.NewNameMismatchError(result.ID, result.Name, name)
	}
	if err == nil {
		result, err = eng.Transfer(ctx, result, s.App.Owner())
	}
	if s.ReportError(diags, err) || s.ReportError(diags, state.SetImportedLease(result)) {
		return false
	}
	state.SaveRecord(ctx, result.Lease, private, diags)

	switch secrets := model.ListSecretFields(result.Lease); {
	case result.Pool != "":
	case result.Intent == nil:
		AddWarning(diags, diagnostic.NewImportedWithoutIntentWarning(result.ID))
	case len(secrets) > 0:
		AddWarning(diags, diagnostic.NewImportedWithoutSecretsWarning(result.ID, secrets))
	}
	return true
}

// EnsureReaper starts the background reaper, if the lease requires one.
func (s *Session) EnsureReaper(result engine.Result, diags *diag.Diagnostics) {
	AddLeaseWarnings(diags, result.ID, s.App.EnsureReaper(result))
}
