package engine_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	kind       lease.Kind = "memory"
	id         lease.ID   = "cbx_abcdef123456"
	secondID   lease.ID   = "cbx_000000000002"
	settleTime            = 2 * time.Second
)

var errNoResponse = errors.New("no response")

type spec struct {
	Image string        `json:"image,omitempty"`
	IP    string        `json:"ip,omitempty"`
	Env   lease.Secrets `json:"env,omitempty"`
}

func (spec) Kind() lease.Kind         { return kind }
func (spec) Location() lease.Location { return "" }
func (s spec) Secrets() lease.Secrets { return s.Env }

// A simulation is a platform, any number of real SQLite ledgers and the one clock that they share.
// Every process in it is audited against the invariants.
type simulation struct {
	now         time.Time
	platform    *platform
	ledgerPool  *ledgerPool
	ledgerCount int
	// violation is the first invariant that was violated.
	violation error
	trace     []string
}

// newSimulation reassigns the ledgerPool from the previous simulation to a new one.
func newSimulation(pool *ledgerPool, numbered bool) *simulation {
	pool.simulation = &simulation{now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), ledgerPool: pool, platform: &platform{scope: "main", numbered: numbered, displaced: map[lease.ID]bool{}}}
	return pool.simulation
}

func (s *simulation) advanceClock(d time.Duration) {
	s.now = s.now.Add(d)
	s.platform.applyDueEvents(s.now)
}

func (s *simulation) addTrace(format string, args ...any) {
	s.trace = append(s.trace, s.now.Format("04:05.000 ")+fmt.Sprintf(format, args...))
}

// A role is a process's type of operation, which determines its allowed writes.
type role int

const (
	acting role = iota
	inspecting
	merging
	reaping
	repairing
)

// A process is one run of the provider or of a command, with an engine of its own.
type process struct {
	*engine.Engine
	simulation *simulation
	testLedger *testLedger
	// targetPlatform is the installation that the process's settings specify.
	targetPlatform *platform
	role           role
	holder         lease.Holder
	// owner is set for a run that has no state.
	owner lease.Owner
	// outcomes are the results of the next create requests.
	outcomes []outcome
	// beforeCall runs before each call and sleep. With errNoResponse the call takes effect and its
	// response is lost; with another error it fails and has no effect.
	beforeCall func(call string) error

	slotCount       int
	observedMachine *machine
	observedAt      time.Time
	preparing       lease.ID
	proved          bool
	sleepDurations  []time.Duration
}

func (s *simulation) startProcess(ledger *testLedger) *process {
	p := &process{simulation: s, testLedger: ledger, targetPlatform: s.platform, beforeCall: func(string) error { return nil }}
	p.Engine = engine.New(engine.Config{
		Ledger: ledgerSession{p}, Clock: simulatedClock{p}, NoJitter: true, SettleTime: settleTime, Actor: engine.Actor{User: "ci", Host: "runner"},
		ParseSpec: func(_ lease.Kind, object json.RawMessage) (lease.Spec, error) {
			var parsed spec
			err := json.Unmarshal(object, &parsed)
			return parsed, err
		},
		WaitFor: func(ctx context.Context, _ lease.Probe, result engine.Result) (engine.Result, error) {
			return result, p.executeCall(ctx, "Probe", func() error { return nil })
		},
		Backends: func(lease.Kind) (engine.Backend, error) { return client{p, p.targetPlatform}, nil },
	})
	return p
}

func (p *process) popOutcome() (next outcome) {
	if len(p.outcomes) > 0 {
		next, p.outcomes = p.outcomes[0], p.outcomes[1:]
	}
	return next
}

func (p *process) executeCall(ctx context.Context, name string, execute func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	switch fault := p.beforeCall(name); {
	case errors.Is(fault, errNoResponse):
		_ = execute()
		return engine.MarkTransient(fault)
	case fault != nil:
		return fault
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return execute()
}

func callWithResult[T any](ctx context.Context, p *process, name string, execute func() (T, error)) (response T, err error) {
	var actual T
	if err = p.executeCall(ctx, name, func() (err error) { actual, err = execute(); return err }); err == nil {
		response = actual
	}
	return response, err
}

// A simulatedClock is a process's view of the simulation's clock.
type simulatedClock struct{ *process }

func (c simulatedClock) Now() time.Time { return c.simulation.now }

func (c simulatedClock) Sleep(ctx context.Context, d time.Duration) error {
	wakeTime := c.simulation.now.Add(d)
	c.sleepDurations, c.observedMachine = append(c.sleepDurations, d), nil
	_ = c.executeCall(ctx, "Sleep", func() error { c.simulation.advanceClock(max(wakeTime.Sub(c.simulation.now), 0)); return nil })
	return ctx.Err()
}

// roundTripState returns the part of a lease that Terraform's state stores.
func roundTripState(result engine.Result) lease.Lease {
	state, private := result.ToState(result.Status)
	data, _ := json.Marshal(state)
	var decoded lease.State
	if err := json.Unmarshal(data, &decoded); err != nil {
		panic(err)
	}
	record := decoded.ToLease(private)
	record.Intent, record.Name, record.Settings, record.TTL, record.NativeExpiry = result.Intent, result.Name, result.Settings, result.TTL, result.NativeExpiry // these fields come from the configuration
	return record
}
