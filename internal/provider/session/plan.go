package session

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
)

// A PlanCall is one plan call, of either resource.
type PlanCall struct {
	*Session
	Diags       *diag.Diagnostics
	State, Plan *model.Lease
	// Only Config contains the write-only values.
	Config  *model.Lease
	Private model.PrivateState
	// Previous is set for the second call of a replace, and describes the first.
	Previous PlannedChange
}

// RunRefresh refreshes state in place, and reports whether the lease remains in state.
func (s *Session) RunRefresh(ctx context.Context, lifecycle Lifecycle, state *model.Lease, private model.PrivateState, diags *diag.Diagnostics) bool {
	s.tracker.recordRefresh(state.Holder)
	if s.App == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, state.Timeouts.Read)
	defer cancel()
	return lifecycle.RefreshState(ctx, state, private, diags)
}

// PlanValues are the prior state, the proposed state and the configuration.
type PlanValues struct{ State, Plan, Config tftypes.Value }

// RunPlan returns the planned state, and the attributes that force a replacement.
func (s *Session) RunPlan(
	ctx context.Context, lifecycle Lifecycle, input PlanValues, private model.PrivateState, diags *diag.Diagnostics,
) (planned tftypes.Value, replace path.Paths) {
	call := PlanCall{
		Session: s, Diags: diags, Private: private,
		State: model.New(input.State), Plan: model.New(input.Plan), Config: model.New(input.Config),
	}
	ctx, cancel := context.WithTimeout(ctx, call.State.Timeouts.Read)
	defer cancel()
	if previous := PlannedChangeKey.Read(ctx, private, diags); input.State.IsNull() && previous.Role == RolePrior {
		call.Previous = previous
	}
	if !input.State.IsNull() {
		if key := s.tracker.recordPriorState(call.State.Holder); key != nil {
			call.trackCall("", *key, PlanCounts{CreateCount: 1})
		}
	}
	call.checkSettings()

	change := PlannedChange{Role: RolePrior, ID: call.State.ID, Holder: call.State.Holder}
	switch {
	case input.Plan.IsNull():
		lifecycle.PlanDestroy(ctx, call)
		PlannedChangeKey.Write(ctx, private, PlannedChange{Role: RoleDestroy}, diags)
		return input.Plan, nil
	case input.State.IsNull():
		change = call.DescribeCreate()
		lifecycle.PlanCreate(ctx, call, change)
	default:
		replace = lifecycle.PlanUpdate(ctx, call)
	}
	PlannedChangeKey.Write(ctx, private, change, diags)
	return call.Plan.Value(), replace
}

// checkSettings refuses invalid timeouts and wait_for values that this plan sets.
func (p PlanCall) checkSettings() {
	p.checkTimeouts()
	p.checkWaitFor()
}

// RetainOutputs plans the state's outputs. A lease can be pending after untaint or import, and
// Update then resumes it, which may change most of them.
func (p PlanCall) RetainOutputs() {
	constantOutputs := []string{model.AttrID, model.AttrLeaseID, model.AttrFingerprint, model.AttrHolder}
	for name := range p.Plan.Outputs() {
		p.Plan.Attributes[name] = p.State.Attributes[name]
		if p.State.Status == lease.StatusPending && !slices.Contains(constantOutputs, name) {
			p.Plan.SetUnknown(name)
		}
	}
}

// SetOutputsUnknown marks every output as unknown, for a replacement lease.
func (p PlanCall) SetOutputsUnknown() {
	for name := range p.Plan.Outputs() {
		p.Plan.SetUnknown(name)
	}
}

// CheckHolderOnce compares the state's holder with the ledger's, unless a refresh has already done so.
func (p PlanCall) CheckHolderOnce(ctx context.Context) {
	if _, checked := p.checkedHolders.Load(p.State.Holder); !checked {
		p.checkHolder(ctx, p.Diags, p.State, p.LookupLease(ctx, p.State.ID).Lease)
	}
}

// GetIntentFields returns the planned intent, or nil while any of it is unknown.
func (p PlanCall) GetIntentFields() lease.Fields {
	if !p.Plan.IsIntentKnown() {
		return nil
	}
	intent, err := p.Plan.Intent()
	if p.ReportError(p.Diags, err) {
		return nil
	}
	return intent.Fields()
}

// LookupLease returns the ledger's record for an ID, or the zero lease if it cannot be read.
func (p PlanCall) LookupLease(ctx context.Context, id lease.ID) engine.Result {
	if p.App == nil || id == "" {
		return engine.Result{}
	}
	result, err := p.App.Engine.Lookup(ctx, id)
	if err != nil {
		p.AddErrorAsWarning(p.Diags, err, diagnostic.LedgerNotCompared)
	}
	return result
}

// checkTimeouts refuses a new timeout that is not positive. It runs in the plan, because a validator
// would block every destroy of a lease that has such a timeout stored.
func (p PlanCall) checkTimeouts() {
	stored, planned := tfvalue.NewObject(p.State.Attributes[model.AttrTimeouts]), tfvalue.NewObject(p.Plan.Attributes[model.AttrTimeouts])
	for _, operation := range []string{"create", "read", "update", "delete"} {
		text := planned.Text(operation)
		if timeout, err := time.ParseDuration(text); err != nil || timeout > 0 {
			continue
		}
		attributePath := path.Root(model.AttrTimeouts).AtName(operation)
		message := fmt.Sprintf("%s must be greater than zero, not %.40q.", attributePath, text)
		// After a release, this may be the value of an unknown in a replace that is partially applied.
		if text == stored.Text(operation) || len(p.released.listIDs()) > 0 {
			p.Diags.AddAttributeWarning(attributePath, string(diagnostic.CodeInvalid), message+" The default is used.")
		} else {
			p.Diags.AddAttributeError(attributePath, string(diagnostic.CodeInvalid),
				message+" Omit it to use the default.\n\n"+diagnostic.DestroyHint)
		}
	}
}
