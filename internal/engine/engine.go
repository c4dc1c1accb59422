// Package engine executes the decisions of package reconcile against a [Ledger] and a [Backend].
//
// Every operation repeats one step: read the lease, observe the backend, then commit on the revision
// that was read. A stale commit discards the observation. No lock is held across a backend call, so a
// killed process leaves resumable work and no held lock.
package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// DefaultSettleTime is how long a create may be in flight, unless configured otherwise.
const DefaultSettleTime = 2 * time.Minute

// MaxCacheAge is how long the leases of a run share a response that need not be fresh.
const MaxCacheAge = 3 * time.Second

// Config configures an [Engine]. Ledger and Backends are required.
type Config struct {
	Ledger Ledger
	// Backends is called only for the kinds that an operation needs.
	Backends   func(lease.Kind) (Backend, error)
	SettleTime time.Duration
	// ParseSpec and WaitFor are needed for pools. WaitFor blocks until a probe succeeds, and returns the lease as last observed.
	ParseSpec func(lease.Kind, json.RawMessage) (lease.Spec, error)
	WaitFor   func(context.Context, lease.Probe, Result) (Result, error)
	// Project is where names are looked up and new leases are recorded.
	Project lease.Project
	// Actor and Comment are stored in the history of each commit.
	Actor   Actor
	Comment string
	Clock   Clock
	// NoJitter disables randomization of delays.
	NoJitter bool
	Log      hclog.Logger
	// DryRun simulates every write, so an operation returns the result that it would have. Acquire refuses it.
	DryRun bool
	// ValidateCommit, if set, receives each lease before it is committed. Its error ends the operation.
	ValidateCommit func(lease.Lease) error
}

// An Engine is safe for concurrent use, and has the lifetime of one run.
type Engine struct {
	Config
	installations     cache.Cache[lease.Site, lease.Installation]
	assignedAddresses cache.Cache[lease.Scope, map[lease.Address]lease.ID]
	outages           outageTracker
	// hasLeaseLimit means that a policy with max_leases has been read, so slot requests may exist.
	hasLeaseLimit atomic.Bool
}

// New returns an engine. It does no I/O.
func New(config Config) *Engine {
	config.SettleTime = cmp.Or(config.SettleTime, DefaultSettleTime)
	if config.Clock == nil {
		config.Clock = SystemClock{}
	}
	if config.Log == nil {
		config.Log = hclog.NewNullLogger()
	}
	e := &Engine{Config: config}
	e.installations.MaxAge, e.installations.Now = MaxCacheAge, config.Clock.Now
	e.assignedAddresses.MaxAge, e.assignedAddresses.Now = MaxCacheAge, config.Clock.Now
	return e
}

// A Result is a lease, together with what an operation observed and did.
type Result struct {
	lease.Lease
	Status lease.Status
	// Now is the ledger's time that Status was computed at. It may be zero for a lease that has no deadline.
	Now time.Time
	// Machine is nil unless the lease's own machine was observed. A dry run never deletes it.
	Machine *lease.Machine
	// Problem explains a status that needs attention, such as a conflict.
	Problem  *diagnostic.Error
	Warnings []lease.Warning
	// Adopted means that this call adopted the lease from another holder.
	Adopted bool
	// Replaced are the name's open leases that this call released, other than expired ones.
	Replaced []lease.ID
	// OrphanFound means that a machine of an ended attempt existed.
	OrphanFound bool
	// Planned is the first write of a dry run, or nil if there was nothing to do.
	Planned *reconcile.Action
}

// IsReady reports whether the machine can be used.
func (r Result) IsReady() bool {
	return r.Status == lease.StatusAcquired && r.Machine != nil && r.Machine.Ready
}

// Lookup reads a lease from the ledger alone. With no record, it is [lease.Unrecorded].
func (e *Engine) Lookup(ctx context.Context, id lease.ID) (Result, error) {
	l, err := e.readLease(ctx, id)
	return e.withStatus(ctx, l, err)
}

// LookupName is Lookup for a name's open lease, or else its latest.
func (e *Engine) LookupName(ctx context.Context, name lease.Name) (Result, error) {
	l, err := e.readLedger(func() (lease.Lease, error) { return e.Ledger.GetByName(ctx, e.Project, name) })
	result, err := e.withStatus(ctx, l, err)
	return result, withName(name, err)
}

func (e *Engine) withStatus(ctx context.Context, l lease.Lease, err error) (Result, error) {
	var now time.Time
	if err == nil && l.Phase.IsOpen() && !l.Deadline.IsZero() {
		now, err = e.Ledger.Now(ctx)
	}
	if err != nil && ctx.Err() != nil {
		err = newContextError(ctx, nil)
	}
	if err != nil {
		return Result{}, wrapLedgerError(l.ID, err)
	}
	return Result{Lease: l, Status: l.Status(now), Now: now}, nil
}

func (e *Engine) readLease(ctx context.Context, id lease.ID) (lease.Lease, error) {
	l, err := e.readLedger(func() (lease.Lease, error) { return e.Ledger.Get(ctx, id) })
	l.ID = id
	return l, err
}

// readLedger returns an unrecorded lease in place of [lease.ErrNoRecord].
func (e *Engine) readLedger(get func() (lease.Lease, error)) (lease.Lease, error) {
	if err := e.outages.getError(ledgerSource, e.Clock.Now()); err != nil {
		return lease.Lease{}, err
	}
	l, err := get()
	if errors.Is(err, lease.ErrNoRecord) {
		err = nil
	}
	e.outages.recordResult(ledgerSource, e.Clock.Now(), err)
	return l, err
}

func (e *Engine) openBackend(id lease.ID, kind lease.Kind) (Backend, error) {
	backend, err := e.Backends(kind)
	if err != nil {
		return nil, diagnostic.WithCode(id, diagnostic.CodeInvalid, err)
	}
	return backend, e.outages.getError(kind, e.Clock.Now())
}
