package session

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"sync"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// RecordPlannedPolicy causes the rest of the plan to use a policy that the same apply will store.
func (s *Session) RecordPlannedPolicy(policy lease.Policy) {
	s.plannedPolicies.Store(policy.Project, policy)
}

// A plannedPool is the backend object of a pool, as in [PlannedChange].
type plannedPool struct {
	backend lease.Kind
	spec    json.RawMessage
}

// RecordPlannedPool is [Session.RecordPlannedPolicy] for a pool.
func (s *Session) RecordPlannedPool(name lease.PoolName, backend lease.Kind, spec json.RawMessage) {
	s.plannedPools.Store(name, plannedPool{backend, spec})
}

// addPlannedDependencies copies the planned policy and pool into a create. At apply, the Delete phase
// of a replace runs before they are stored.
func (s *Session) addPlannedDependencies(create *PlannedChange) {
	planned, _ := s.plannedPools.Load(create.Pool)
	if pool, ok := planned.(plannedPool); ok {
		create.Backend, create.Spec = pool.backend, pool.spec
	}
	if s.App == nil {
		return
	}
	planned, _ = s.plannedPolicies.Load(s.App.Engine.Project)
	if policy, ok := planned.(lease.Policy); ok {
		create.Policy = &policy
	}
}

func (s *Session) getPolicy(ctx context.Context, project lease.Project) (lease.Policy, error) {
	planned, _ := s.plannedPolicies.Load(project)
	if policy, ok := planned.(lease.Policy); ok {
		return policy, nil
	}
	return s.App.Engine.GetPolicy(ctx, project)
}

// resolveTTL returns the TTL of a new lease, or an error if its project's policy refuses it.
func (s *Session) resolveTTL(ctx context.Context, create PlannedChange) (time.Duration, error) {
	if create.Policy != nil {
		return create.Policy.ResolveTTL(create.TTL)
	}
	policy, err := s.getPolicy(ctx, s.App.Engine.Project)
	if err != nil {
		return 0, err
	}
	return policy.ResolveTTL(create.TTL)
}

// CheckTTL fails the plan if the project will refuse the planned ttl. renewed is the lease whose deadline
// changes, or the zero lease for a new one. A ledger that cannot be read is reported by the plan's other checks.
func (p PlanCall) CheckTTL(ctx context.Context, renewed lease.Lease) {
	if p.App == nil || !p.Plan.IsKnown(lease.FieldTTL) {
		return
	}
	project := p.App.Engine.Project
	if renewed.Phase.IsOpen() {
		project = renewed.Project
	}
	policy, _ := p.getPolicy(ctx, project)
	_, err := policy.ResolveTTL(p.Plan.TTL)
	if renewed.Phase.IsOpen() {
		_, err = policy.ResolveRenewalTTL(p.Plan.TTL, renewed.Deadline)
	}
	p.RefuseCreate(err)
}

// reserveSlot retains the slot of a lease that is about to be released for the create that replaces it.
func (s *Session) reserveSlot(ctx context.Context, prior lease.Lease, next PlannedChange, duration time.Duration) error {
	key := lease.NewSlotKey(next.ID, next.Name)
	key = cmp.Or(key, lease.NewSlotKey(prior.ID, ""))
	if err := s.App.Engine.ReserveSlot(ctx, prior, key, duration); err != nil {
		return diagnostic.NewReplacementRefusedError(prior.ID, err)
	}
	s.slots.addSlot(key, next)
	return nil
}

// reservedSlots are the slots that this run has reserved, with the create that each is for.
type reservedSlots struct {
	mu      sync.Mutex
	creates map[lease.SlotKey]PlannedChange
}

func (r *reservedSlots) addSlot(key lease.SlotKey, create PlannedChange) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.creates == nil {
		r.creates = map[lease.SlotKey]PlannedChange{}
	}
	r.creates[key] = create
}

// consumeKey returns the key of a create's slot. No request links a Create to its Delete, so a slot that was
// reserved for an unknown name is assigned to the first create that matches the rest of its plan.
func (r *reservedSlots) consumeKey(create PlannedChange) lease.SlotKey {
	r.mu.Lock()
	defer r.mu.Unlock()
	defaultKey := lease.NewSlotKey(create.ID, create.Name)
	if _, isReserved := r.creates[defaultKey]; isReserved {
		return defaultKey
	}
	for key, planned := range r.creates {
		isSameSpec := planned.Backend == create.Backend && (planned.Spec == nil || bytes.Equal(planned.Spec, create.Spec))
		if planned.ID == "" && planned.Name == "" && planned.Pool == create.Pool && (planned.Pool != "" || isSameSpec) {
			delete(r.creates, key)
			return key
		}
	}
	return defaultKey
}
