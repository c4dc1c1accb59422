package session

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/backendschema"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// A PlannedChange describes the latest plan call for an object. It is stored in private state.
//
// No request indicates to a provider that it is part of a replacement, but private state written in a plan call
// is passed on. The second, create call of a replace receives the first call's value, unless the object is tainted.
// The Delete phase of a replace receives the create call's value.
//
// Every plan call overwrites it, because a failed Delete stores it in state.
type PlannedChange struct {
	Role PlanRole `json:"role,omitempty"`
	// ID is the prior lease's for [RolePrior], and otherwise the planned lease_id. Unknown values are empty.
	ID lease.ID `json:"id,omitempty"`
	// Holder is set for [RolePrior].
	Holder lease.Holder `json:"holder,omitempty"`

	// The remaining fields are set for [RoleCreate].
	Name        lease.Name         `json:"name,omitempty"`
	Pool        lease.PoolName     `json:"pool,omitempty"`
	Fingerprint lease.Fingerprint  `json:"fingerprint,omitempty"`
	IfExists    reconcile.IfExists `json:"if_exists,omitempty"`
	TTL         time.Duration      `json:"ttl,omitempty"`
	Backend     lease.Kind         `json:"backend,omitempty"`
	// Spec is the backend object without its sensitive and write-only attributes.
	Spec json.RawMessage `json:"spec,omitempty"`
	// Policy is set if the same configuration manages the project's policy.
	Policy *lease.Policy `json:"policy,omitempty"`
	// Intent is not stored. It allows a plan to report the attributes that differ from a lease's.
	Intent lease.Fields `json:"-"`
}

// A PlanRole is the kind of a plan call.
type PlanRole string

// The roles. A call that has both a prior and a planned state is RolePrior.
const (
	RoleCreate  PlanRole = "create"
	RolePrior   PlanRole = "prior"
	RoleDestroy PlanRole = "destroy"
)

// PlannedChangeKey is the private state key for the [PlannedChange].
const PlannedChangeKey model.PrivateKey[PlannedChange] = "plan"

// DescribeCreate returns the create that the plan requires: its own, or the second phase of a replace.
func (p PlanCall) DescribeCreate() PlannedChange {
	change := PlannedChange{Role: RoleCreate, Name: p.Plan.Name, Pool: p.Plan.Pool, IfExists: p.Plan.IfExists, TTL: p.Plan.TTL, Intent: p.GetIntentFields()}
	if !p.Plan.IsNamed {
		change.ID = p.Plan.ID
	}
	if !p.Plan.IsKnown(lease.FieldTTL) {
		change.TTL = time.Second // a placeholder that every policy and backend accepts
	}
	if change.Intent != nil {
		change.Fingerprint = change.Intent.Fingerprint()
	}
	if configured := p.Plan.ListConfiguredBackends(); len(configured) == 1 {
		change.Backend, change.Spec = configured[0].Driver.Kind, p.Plan.EncodePublicSpec(configured[0])
	}
	p.addPlannedDependencies(&change)
	return change
}

// NewGoal returns the goal that the planned create will have, for the decisions that require no backend.
func (s *Session) NewGoal(create PlannedChange, existing lease.Lease) reconcile.Acquire {
	request := engine.Request{Intent: lease.Intent{Name: create.Name, Pool: create.Pool}, IfExists: create.IfExists, Owner: s.App.Owner()}
	if s.IsHeld(existing) {
		request.Replaces = existing.Holder
	}
	goal := s.App.Engine.NewGoal(request)
	goal.Intent, goal.Fingerprint = create.Intent, create.Fingerprint
	return goal
}

// CheckReplacement returns the error of a create that is known to fail after the holder has released the prior lease, or nil.
// A plan calls it, and Delete again with download set, since a saved plan may be stale.
func (s *Session) CheckReplacement(ctx context.Context, prior lease.Lease, holder lease.Holder, create PlannedChange, download bool) error {
	createsMachine, err := s.checkAvailability(ctx, prior, create)
	deletesMachine := prior.Phase.IsOpen() && prior.Phase != lease.Releasing && !prior.Supersedes(holder)
	if err == nil && createsMachine && deletesMachine {
		err = s.PrecheckCreate(ctx, prior, create, download)
	}
	if err != nil {
		return diagnostic.NewReplacementRefusedError(prior.ID, err)
	}
	return nil
}

// checkAvailability returns an error if the create can neither use nor adopt its lease ID or name.
func (s *Session) checkAvailability(ctx context.Context, prior lease.Lease, create PlannedChange) (createsMachine bool, err error) {
	var existing engine.Result
	if create.Name != "" {
		existing, err = s.App.Engine.LookupName(ctx, create.Name)
	} else if create.ID != "" {
		existing, err = s.App.Engine.Lookup(ctx, create.ID)
	}
	if err != nil || existing.ID == prior.ID {
		return true, err
	}
	goal, adopts := s.NewGoal(create, existing.Lease), existing.Phase.IsOpen()
	if create.Name != "" {
		decision := reconcile.DecideName(goal, reconcile.NameState{Current: existing.Lease}, existing.Now)
		adopts, err = decision.Action == reconcile.NameAdopt || decision.Action == reconcile.NameRenew, decision.Err
	} else if admissionErr := goal.Admit(existing.Lease, existing.Now); admissionErr != nil {
		err = admissionErr
	}
	if err == nil && adopts && create.IfExists != reconcile.IfExistsReplace && (create.Fingerprint == "" || create.IfExists == "") {
		err = diagnostic.NewConflictError(existing.ID, diagnostic.IntentChanged, "",
			"the ledger already has this lease, and the settings to compare with it are not known until apply")
	}
	return !adopts, err
}

// PrecheckCreate runs the backend's read-only checks of a create that follows the release of prior, as far as
// the create is known.
func (s *Session) PrecheckCreate(ctx context.Context, prior lease.Lease, create PlannedChange, download bool) error {
	ttl, err := s.resolveTTL(ctx, create)
	if err != nil || create.Backend == "" && create.Pool == "" {
		return err
	}
	intent := lease.Intent{ID: cmp.Or(create.ID, lease.NewRandomID()), Name: create.Name, Pool: create.Pool, TTL: ttl}
	if create.Backend != "" {
		if _, err := s.App.Connection(create.Backend); err != nil || create.Spec == nil {
			return err
		}
		if intent.Spec, err = backendschema.FindBackend(create.Backend).Driver.ParseSpec(create.Spec); err != nil {
			return err
		}
	}
	err = s.App.Engine.Precheck(ctx, engine.PrecheckRequest{Intent: intent, Replaces: prior, Download: download})
	if failure, ok := errors.AsType[*diagnostic.Error](err); ok {
		failure.LeaseID = create.ID // a name's next lease has no ID yet
	}
	return err
}
