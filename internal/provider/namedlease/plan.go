package namedlease

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/backendschema"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/session"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

func (r *namedLeaseResource) ModifyPlan(
	ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse,
) {
	session.ModifyPlan(ctx, r.Session, r, req, resp)
}

func (r *namedLeaseResource) PlanCreate(ctx context.Context, p session.PlanCall, create session.PlannedChange) {
	if p.TrackCreate(); p.Diags.HasError() {
		return
	}
	existing := r.lookupName(ctx, create.Name, p.Diags)
	if create.Intent != nil && (!existing.Phase.IsOpen() || existing.Fingerprint != create.Fingerprint) {
		p.ReportError(p.Diags, p.Config.CheckCreate())
	}
	if p.App == nil || p.Diags.HasError() {
		return
	}
	decision, isHeld := decideName(p, create, existing), p.IsHeld(existing.Lease)
	var renewed lease.Lease
	if decision.Action == reconcile.NameAdopt && !isHeld {
		renewed = existing.Lease
	}
	if p.CheckTTL(ctx, renewed); p.Diags.HasError() {
		return
	}
	prior := p.LookupLease(ctx, p.Previous.ID)
	switch {
	case p.IsHeld(prior.Lease):
		p.RefuseCreate(p.CheckReplacement(ctx, prior.Lease, p.Previous.Holder, create, false))
	case isHeld: // it is tainted, and an error would block the destroy that follows a failed create
		if err := p.CheckReplacement(ctx, existing.Lease, existing.Holder, create, false); err != nil {
			p.AddErrorAsWarning(p.Diags, err, diagnostic.CreateWillFail)
		}
	case decision.Action == reconcile.NameReplace && !decision.Release.IfDue:
		if err := p.PrecheckCreate(ctx, existing.Lease, create, false); err != nil {
			p.RefuseCreate(diagnostic.NewReplacementRefusedError(existing.ID, err))
		}
		fallthrough
	default:
		reportDecision(p, existing, decision)
	}
	if isHeld && decision.Action != reconcile.NameFail {
		p.TransferHeldLease(ctx, existing)
	}
}

func decideName(p session.PlanCall, create session.PlannedChange, existing engine.Result) reconcile.NameDecision {
	return reconcile.DecideName(p.NewGoal(create, existing.Lease), reconcile.NameState{Current: existing.Lease}, existing.Now)
}

// reportDecision reports the action of Create for a lease that the run's state does not hold.
func reportDecision(p session.PlanCall, existing engine.Result, decision reconcile.NameDecision) {
	switch {
	case decision.Action == reconcile.NameCreate, decision.Release.IfDue:
	case decision.Action == reconcile.NameReplace,
		decision.Err == nil && p.Plan.IfExists == reconcile.IfExistsReplace && !p.Plan.IsIntentKnown():
		session.AddWarning(p.Diags, diagnostic.NewWillReplaceNameWarning(existing.Name, existing.ID))
	default:
		p.ReportAdmission(existing.Lease, decision.Err)
	}
}

func (r *namedLeaseResource) PlanDestroy(ctx context.Context, p session.PlanCall) {
	p.TrackDestroy(ctx)
	if current := r.lookupName(ctx, p.State.Name, p.Diags); current.Phase.IsOpen() && current.ID != p.State.ID && !p.IsHeld(current.Lease) {
		session.AddWarning(p.Diags, p.Advisor().NewNameStillLeasedWarning(current.Lease))
	}
}

// PlanUpdate selects between an in-place update and a new lease.
func (r *namedLeaseResource) PlanUpdate(ctx context.Context, p session.PlanCall) path.Paths {
	observed := conditionKey.Read(ctx, p.Private, p.Diags)
	causes := listReplaceCauses(p)
	if observed.ReplacementReason != "" && p.Plan.KeepRunning {
		session.AddWarning(p.Diags, diagnostic.NewWillReplaceFailedWarning(p.State.Name, p.State.ID, observed.ReplacementReason))
		causes.Append(path.Root(model.AttrReady))
	}
	if len(causes) == 0 {
		p.CheckHolderOnce(ctx)
		if changesDeadline(p.State, p.Plan) {
			p.CheckTTL(ctx, p.LookupLease(ctx, p.State.ID).Lease)
		}
		planInPlaceUpdate(p, observed)
		return nil
	}

	// Terraform discards the warnings of the create call that follows, so they are reported here.
	p.SetOutputsUnknown()
	if p.TrackDestroy(ctx) && !p.Plan.IsIntentKnown() {
		session.AddWarning(p.Diags, diagnostic.NewReplacementUncheckedWarning(p.State.ID))
	}
	if existing := r.lookupName(ctx, p.Plan.Name, p.Diags); existing.Phase.IsOpen() && !p.IsHeld(existing.Lease) {
		reportDecision(p, existing, decideName(p, p.DescribeCreate(), existing))
	}
	return causes
}

// planInPlaceUpdate plans as unknown the outputs that Update will change.
func planInPlaceUpdate(p session.PlanCall, observed condition) {
	p.TrackRetain()
	if fields := p.GetIntentFields(); fields != nil && p.Plan.Pool == "" && fields.Fingerprint() != p.State.Fingerprint {
		session.AddWarning(p.Diags, diagnostic.NewIncompleteImportWarning(p.State.ID))
	}
	p.RetainOutputs()
	p.Plan.SuppressEquivalentDiffs(p.State)

	var changingOutputs []string
	backend := backendschema.FindBackend(p.State.Kind)
	isAcquired, isExpired := p.State.Status == lease.StatusAcquired, p.State.Status == lease.StatusExpired
	if isExpired {
		changingOutputs = append(changingOutputs, model.AttrStatus)
	}
	if changesDeadline(p.State, p.Plan) || isAcquired && observed.RenewalPending {
		changingOutputs = slices.Concat(changingOutputs, []string{model.AttrExpiresAt, model.AttrRenewedAt}, backend.DeadlineOutputs)
	}
	requiresStart := observed.Stopped || observed.StartUnfinished && p.Plan.Has(model.AttrWaitFor)
	if isExpired || isAcquired && requiresStart && (p.Plan.KeepRunning || !p.Plan.IsKnown(model.AttrKeepRunning)) {
		changingOutputs = slices.Concat(changingOutputs, []string{model.AttrReady}, backend.LiveOutputs)
		if !hasStaticAddress(p.State, backend) {
			changingOutputs = append(changingOutputs, model.AttrIPAddress)
		}
	}
	for _, name := range changingOutputs {
		p.Plan.SetUnknown(name)
	}
}

// hasStaticAddress reports whether the state's ip_address is the configured one, which a start retains.
func hasStaticAddress(state *model.Lease, backend backendschema.Backend) bool {
	spec := tfvalue.NewObject(state.Attributes[string(state.Kind)])
	prefix, err := netip.ParsePrefix(strings.TrimSpace(spec.Text(backend.StaticAddressAttribute)))
	return err == nil && prefix.Addr().String() == state.Text(model.AttrIPAddress)
}

// hasEnded reports whether the lease in a state can no longer be used for its name.
func hasEnded(state *model.Lease) bool {
	if state.Status == lease.StatusExpired {
		stored, err := state.ToRecord(lease.PrivateState{})
		return err != nil || !stored.StopsAtDeadline()
	}
	return state.Status == lease.StatusReleasing || state.Status == lease.StatusReleased
}

// listReplaceCauses returns the attributes that force a new lease, which the plan displays.
func listReplaceCauses(p session.PlanCall) (causes path.Paths) {
	if hasEnded(p.State) {
		causes.Append(path.Root(model.AttrStatus))
	}
	// After an import, the intent in state may be incomplete. Neither setting nor omitting the missing fields forces a replacement.
	fields := p.GetIntentFields()
	if fields != nil && (fields.Fingerprint() == p.State.Fingerprint || p.Plan.HasSameIntent(p.State)) {
		return causes
	}
	if p.Plan.Name != p.State.Name {
		causes.Append(path.Root(lease.FieldName))
	}
	if p.Plan.Pool != p.State.Pool || !p.Plan.IsKnown(lease.FieldPool) {
		causes.Append(path.Root(lease.FieldPool))
	}
	for _, b := range backendschema.All() {
		causes.Append(listSpecChanges(p, string(b.Driver.Kind))...)
	}
	return causes
}

// listSpecChanges returns the attributes of one backend's object whose new value is not equivalent.
func listSpecChanges(p session.PlanCall, kind string) (changes path.Paths) {
	prior, planned := p.State.Attributes[kind], p.Plan.Attributes[kind]
	switch {
	case prior.Equal(planned):
		return nil
	case prior.IsNull(), planned.IsNull(), !planned.IsKnown():
		return path.Paths{path.Root(kind)}
	}
	priorSpec, plannedSpec := tfvalue.NewObject(prior), tfvalue.NewObject(planned)
	for _, name := range slices.Sorted(maps.Keys(plannedSpec.Attributes)) {
		value := plannedSpec.Attributes[name]
		if value.Equal(priorSpec.Attributes[name]) {
			continue
		}
		if !value.IsFullyKnown() || !p.State.WithAttribute(kind, priorSpec.WithAttribute(name, value).Value()).HasSameIntent(p.State) {
			changes.Append(path.Root(kind).AtName(name))
		}
	}
	if len(changes) == 0 && !p.State.WithAttribute(kind, planned).HasSameIntent(p.State) {
		return path.Paths{path.Root(kind)} // only the combined changes alter the intent
	}
	return changes
}
