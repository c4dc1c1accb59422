package engine_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A platform is an installation of a backend, stored in memory. It records every request and every
// machine, deleted ones too, because the tests assert on that record.
type platform struct {
	scope   lease.Scope
	details lease.ScopeDetails
	// leftovers are the Leftovers of each proof of absence.
	leftovers []string
	// numbered is like Proxmox: addresses are allocated, and a create is a task that has an anonymous,
	// locked stub. Otherwise a create completes immediately, and machines can be renamed and expire.
	numbered   bool
	unprovable bool
	bootTime   time.Duration
	requests   []*request
	// displaced has the leases whose address another machine has occupied between two attempts.
	displaced map[lease.ID]bool
	machines  []*machine
}

type machine struct {
	address  lease.Address
	location lease.Location
	labels   lease.Labels
	identity lease.Identity
	lock     string
	// origin is nil for a foreign machine. A restored machine retains the origin of the one it replaces.
	origin *request
	// setUpStepCount counts the completed steps, of the two that start a machine.
	setUpStepCount int
	readyAt        time.Time
	stopped        bool
	// deadline is when a platform that is not numbered deletes the machine.
	deadline   time.Time
	writeCount int
	deleted    bool
}

// An outcome is the simulated result of a create request.
type outcome struct {
	lost, responseLost bool
	delay              time.Duration
	// errorResponse responds to a request that never arrives. With repeated, it responds to a gateway's second
	// copy, and the first arrives after delay.
	errorResponse *lease.CreateErrorResponse
	repeated      bool
	createFailure *lease.CreateFailure
	// The remaining fields are for a numbered platform.
	taskTime  time.Duration
	taskFails bool
}

type request struct {
	outcome
	metadata    lease.CreateMetadata
	sender      *process
	testLedger  *testLedger
	operationID lease.OperationID
	// After settledAt, the engine may assume that the request will never arrive.
	due, settledAt time.Time
	arrived, ended bool
	created        *machine
}

func (r *request) marker() lease.Marker { return r.metadata.Labels.Marker() }
func (r *request) arrivesWithinSettleTime() bool {
	return r.due.Before(r.settledAt) && !r.isDelayedDuplicate()
}
func (r *request) isInFlight() bool {
	return !r.arrived && !r.lost && r.createFailure == nil && (r.errorResponse == nil || r.repeated)
}

// isDelayedDuplicate reports whether the request arrives after its gateway has responded to it.
func (r *request) isDelayedDuplicate() bool { return r.repeated && r.delay > 0 }

// mayHaveAllocated reports whether the request has created a machine, or still may.
func (r *request) mayHaveAllocated() bool { return r.isInFlight() || r.created != nil }

func (p *platform) findMachine(match func(*machine) bool) *machine {
	if i := slices.IndexFunc(p.machines, func(m *machine) bool { return !m.deleted && match(m) }); i >= 0 {
		return p.machines[i]
	}
	return nil
}

func (p *platform) findRequest(nonce lease.Nonce) *request {
	if i := slices.IndexFunc(p.requests, func(r *request) bool { return r.marker().Nonce == nonce }); i >= 0 {
		return p.requests[i]
	}
	return nil
}

func (p *platform) findByAddress(address lease.Address) *machine {
	return p.findMachine(func(m *machine) bool { return m.address == address })
}

func (p *platform) findByIdentity(id lease.Identity) *machine {
	return p.findMachine(func(m *machine) bool { return len(id) > 0 && maps.Equal(m.identity, id) })
}

// findByLease returns the record's own machine, even if it is only a stub.
func (p *platform) findByLease(record lease.Lease) *machine {
	if len(record.Identity) > 0 {
		return p.findByIdentity(record.Identity)
	}
	return p.findMachine(func(m *machine) bool { return m.origin != nil && m.origin.marker().Nonce == record.Nonce })
}

func (p *platform) listMachines() []*machine {
	return slices.DeleteFunc(slices.Clone(p.machines), func(m *machine) bool { return m.deleted })
}

func (p *platform) addMachine(address lease.Address, labels lease.Labels) *machine {
	m := &machine{address: address, labels: maps.Clone(labels), identity: lease.Identity{"serial": strconv.Itoa(len(p.machines))}}
	p.machines = append(p.machines, m)
	return m
}

// restoreMachine replaces a machine with one that differs in nothing but identity.
func (p *platform) restoreMachine(m *machine) {
	m.deleted = true
	restored := p.addMachine(m.address, m.labels)
	restored.origin, restored.setUpStepCount, restored.deadline = m.origin, m.setUpStepCount, m.deadline
}

// applyDueEvents applies the events that are due at now.
func (p *platform) applyDueEvents(now time.Time) {
	for _, r := range p.requests {
		if r.isInFlight() && !now.Before(r.due) {
			p.receiveRequest(r)
		}
		if r.created != nil && !r.ended && (!p.numbered || !now.Before(r.due.Add(r.taskTime))) {
			r.ended, r.created.lock, r.created.labels = true, "", maps.Clone(r.metadata.Labels)
			if p.numbered && r.taskFails {
				r.created.deleted, r.created = true, nil
			}
		}
	}
	for _, m := range p.machines {
		if !m.deadline.IsZero() && !now.Before(m.deadline) {
			m.deleted = true
		}
	}
}

func (p *platform) receiveRequest(r *request) {
	r.arrived = true
	if p.findByAddress(r.metadata.Address) != nil {
		r.errorResponse = &lease.CreateErrorResponse{Err: errors.New("the address is in use"), Retryable: p.numbered, Collided: true}
		return
	}
	r.created = p.addMachine(r.metadata.Address, nil)
	r.created.origin, r.created.lock = r, "locked for cloning"
	if !p.numbered {
		r.created.deadline = r.metadata.Deadline
	}
}

// A client is one process's connection to a platform.
type client struct {
	*process
	*platform
}

func (c client) Scope(ctx context.Context, _ lease.Location) (lease.Installation, error) {
	return callWithResult(ctx, c.process, "Scope", func() (lease.Installation, error) {
		return lease.Installation{Scope: c.scope, Details: maps.Clone(c.details)}, nil
	})
}

func (c client) Prepare(ctx context.Context, intent lease.Intent) (engine.PreparedCreate, error) {
	c.preparing = intent.ID
	prepared := engine.PreparedCreate{Send: c.sendCreate, Done: func() { c.slotCount-- }}
	if c.numbered {
		prepared.SelectAddress = c.selectAddress
	}
	err := c.executeCall(ctx, "Prepare", func() error { return nil })
	if err == nil {
		c.slotCount++
	}
	return prepared, err
}

func (c client) Precheck(ctx context.Context, _ engine.PrecheckRequest) error {
	return c.executeCall(ctx, "Precheck", func() error { return nil })
}

func (client) ListReservations(intent lease.Fields) []lease.Reservation {
	if ip, reserved := intent.ExtractNested(kind)["ip"]; reserved {
		return []lease.Reservation{lease.Reservation(ip)}
	}
	return nil
}

func (c client) selectAddress(ctx context.Context, previous lease.Address, used engine.AddressUseFunc) (lease.Address, error) {
	switch existing := c.findByAddress(previous); {
	case previous == "":
	case existing == nil:
		return previous, nil
	case existing.origin != nil && !existing.origin.ended, existing.labels.Marker().ID == c.preparing:
		return "", engine.NewBusyError("%s may be the lease's own", previous)
	default:
		c.displaced[c.preparing] = true
	}
	for addressNumber := 100; ; addressNumber++ {
		address := lease.Address(strconv.Itoa(addressNumber))
		if use, err := used(ctx, address); err != nil || !use.Used && c.findByAddress(address) == nil {
			return address, err
		}
	}
}

func (c client) sendCreate(ctx context.Context, metadata lease.CreateMetadata) (lease.OperationID, error) {
	r := &request{metadata: metadata, sender: c.process, testLedger: c.testLedger, outcome: c.popOutcome(), settledAt: c.auditSend(metadata)}
	err := c.executeCall(ctx, "Send", func() error {
		r.due = c.simulation.now.Add(r.delay)
		c.auditRequest(r)
		if c.numbered {
			r.operationID = lease.OperationID(fmt.Sprint("task-", len(c.requests)))
		}
		c.requests = append(c.requests, r)
		c.applyDueEvents(c.simulation.now)
		return nil
	})
	switch {
	case err != nil:
		return "", err
	case r.repeated:
		return "", r.errorResponse
	case r.lost, r.responseLost, r.delay > 0:
		return "", engine.MarkTransient(errNoResponse)
	case r.createFailure != nil:
		return "", r.createFailure
	case r.errorResponse != nil:
		return "", r.errorResponse
	}
	return r.operationID, nil
}

func (c client) Observe(ctx context.Context, target engine.Target) (engine.Observation, error) {
	return callWithResult(ctx, c.process, "Observe", func() (observed engine.Observation, _ error) {
		m := c.findByAddress(target.Address)
		if renamed := c.findByIdentity(target.Identity); renamed != nil && !c.numbered {
			m = renamed
		}
		if c.observedMachine, c.observedAt = m, c.simulation.now; m != nil {
			observed = engine.NewObservation(c.describeMachine(m), handle{c, m, m.deadline})
		}
		for _, r := range c.requests {
			switch {
			case target.OperationID == "" || r.operationID != target.OperationID:
			case !r.ended:
				observed.Creating = "the task is running"
			case r.created == nil:
				observed.Failure = &lease.CreateFailure{Err: errors.New("the task failed"), Retryable: true}
			}
		}
		return observed, nil
	})
}

func (c client) describeMachine(m *machine) lease.Machine {
	described := lease.Machine{
		Kind: kind, Address: m.address, Renamable: !c.numbered, Location: m.location, Labels: maps.Clone(m.labels), Lock: m.lock,
		Started: m.setUpStepCount == 2, Ready: m.setUpStepCount == 2 && !m.stopped && !c.simulation.now.Before(m.readyAt), NotReadyReason: "it is booting",
		Stopped: m.stopped, Terminal: m.stopped, NativeExpiry: !c.numbered, Deadline: m.deadline,
	}
	if m.origin == nil || m.origin.ended {
		described.Identity = maps.Clone(m.identity)
	}
	return described
}

func (c client) Find(ctx context.Context, query engine.Query) ([]lease.Machine, error) {
	return callWithResult(ctx, c.process, "Find", func() (found []lease.Machine, _ error) {
		for _, m := range c.listMachines() {
			if key, value := query.Label(); m.labels[key] == value {
				found = append(found, c.describeMachine(m))
			}
		}
		return found, nil
	})
}

func (c client) List(ctx context.Context, _ lease.Location) ([]lease.Machine, error) {
	return callWithResult(ctx, c.process, "List", func() (all []lease.Machine, _ error) {
		for _, m := range c.listMachines() {
			if m.labels[lease.LabelLease] != "" {
				all = append(all, c.describeMachine(m))
			}
		}
		return all, nil
	})
}

// ProveAbsent verifies nothing, so that it masks no bug in the engine.
func (c client) ProveAbsent(ctx context.Context, _ engine.Target, _ engine.Observation) (lease.Proof, error) {
	return callWithResult(ctx, c.process, "ProveAbsent", func() (lease.Proof, error) {
		if c.unprovable {
			return lease.Proof{}, lease.ErrUnprovable
		}
		c.proved = true
		return lease.Proof{Evidence: "reported by the platform", Leftovers: c.leftovers}, nil
	})
}

type handle struct {
	client
	machine *machine
	// deadline is the machine's deadline at the time of the observation.
	deadline time.Time
}

func (handle) Verify(lease.Spec) error { return nil }

func (h handle) Configure(ctx context.Context, _ lease.Intent) error {
	return h.applyWrite(ctx, "Configure", func() {
		h.machine.setUpStepCount, h.machine.readyAt = min(h.machine.setUpStepCount+1, 2), h.simulation.now.Add(h.bootTime)
	})
}

// Delete stops a running machine, and deletes a stopped one.
func (h handle) Delete(ctx context.Context) (finished bool, err error) {
	err = h.applyWrite(ctx, "Delete", func() { h.machine.deleted, h.machine.setUpStepCount = h.machine.setUpStepCount < 2, 0 })
	return err == nil && h.machine.deleted && !h.numbered, err
}

func (h handle) Start(ctx context.Context) error {
	return h.applyWrite(ctx, "Start", func() { h.machine.stopped, h.machine.readyAt = false, h.simulation.now.Add(h.bootTime) })
}

func (h handle) Stop(ctx context.Context) error {
	return h.applyWrite(ctx, "Stop", func() { h.machine.stopped = true })
}

func (h handle) RecordClaim(ctx context.Context, project lease.Project, name lease.Name, observed *lease.Machine) error {
	return h.applyWrite(ctx, "RecordClaim", func() {
		maps.Copy(h.machine.labels, name.ToLabels(project))
		observed.Labels = maps.Clone(h.machine.labels)
	})
}

// MoveDeadline has a precondition, as on Kubernetes.
func (h handle) MoveDeadline(ctx context.Context, deadline time.Time, _ time.Duration) error {
	stale := false
	err := h.applyWrite(ctx, "MoveDeadline", func() {
		if stale = !h.machine.deadline.Equal(h.deadline); !stale {
			h.machine.deadline = deadline
		}
	})
	if err == nil && stale {
		return engine.NewBusyError("the machine has changed")
	}
	return err
}

func (h handle) applyWrite(ctx context.Context, name string, change func()) error {
	return h.executeCall(ctx, name, func() error {
		if h.machine.deleted {
			return engine.MarkTransient(errors.New("no such machine"))
		}
		h.auditWrite(name, h.machine)
		h.machine.writeCount++
		change()
		return nil
	})
}
