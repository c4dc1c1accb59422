package session

import (
	"cmp"
	"context"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
)

// checkWaitFor refuses a wait_for that is unsatisfiable, before a machine is created or replaced for it.
func (p PlanCall) checkWaitFor() {
	if p.App == nil || !p.Plan.IsIntentKnown() || p.Plan.Pool != "" {
		return
	}
	target, targetErr := p.Plan.Probe()
	spec, specErr := p.Plan.Spec()
	if err := cmp.Or(targetErr, specErr); err != nil || target.Port == 0 {
		p.ReportError(p.Diags, targetErr)
		return
	}
	if kind := string(spec.Kind()); p.Plan.Attributes[kind].Equal(p.State.Attributes[kind]) {
		return // the existing machine may have been created with other defaults
	}
	connection, _ := p.App.Connection(spec.Kind()) // the engine reports a backend that cannot be opened
	if checker, ok := connection.(backend.PortChecker); ok {
		if err := checker.CheckPort(spec, uint16(target.Port)); err != nil {
			p.ReportError(p.Diags, lease.NewAttributeError(model.AttrWaitFor+"."+model.AttrPort, "is not usable: %w", err))
		}
	}
}

// WaitFor blocks until the object's wait_for is satisfied, and returns the lease as last observed.
func (s *Session) WaitFor(ctx context.Context, object *model.Lease, result engine.Result) (engine.Result, error) {
	target, err := object.Probe()
	if remainsStopped := object.IsNamed && !object.KeepRunning && result.Machine != nil && result.Machine.Stopped; err != nil || remainsStopped {
		return result, err
	}
	return s.App.Engine.WaitFor(ctx, target, result)
}
