package backendtest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/ledgertest"
)

// callTimeout cancels a call that hangs. A successful call completes much sooner.
const callTimeout = 3 * time.Minute

// NewID returns an unused lease ID.
func NewID() lease.ID { return lease.DeriveID(rand.Text()) }

// A Fixture runs the state machine on one installation and one SQLite ledger. Each of its calls is a
// separate run, with a new engine and a new connection, as after a restart.
type Fixture struct {
	// Env and Settings configure the next call.
	Env      map[string]string
	Settings json.RawMessage
	Ledger   *ledger.Ledger
	// LedgerPath is the path of the ledger's SQLite file.
	LedgerPath string

	tb           testing.TB
	installation Installation
	elapsed      *atomic.Int64
	retryLimit   int
}

// NewFixture returns a fixture with an empty ledger.
func NewFixture(tb testing.TB, installation Installation) *Fixture {
	tb.Helper()
	f := &Fixture{tb: tb, installation: installation, Env: installation.Env(), LedgerPath: ledgertest.CreateFile(tb, tb.TempDir()), elapsed: new(atomic.Int64)}
	f.Ledger = f.openLedger()
	return f
}

func (f *Fixture) openLedger() *ledger.Ledger {
	source, err := ledger.ParseSource(f.LedgerPath)
	env.Must(f.tb, err)
	l := ledger.New(source, ledger.Options{Now: func() time.Time { return time.Now().Add(time.Duration(f.elapsed.Load())) }})
	f.tb.Cleanup(func() { env.Must(f.tb, l.Close()) })
	return l
}

// AdvanceClock advances the ledger's clock by duration.
func (f *Fixture) AdvanceClock(duration time.Duration) { f.elapsed.Add(int64(duration)) }

// AdvancePastSettleTime advances the ledger's clock past the settle time of every earlier attempt.
func (f *Fixture) AdvancePastSettleTime() { f.AdvanceClock(engine.DefaultSettleTime + time.Second) }

// WithRetryLimit returns the fixture with calls that time out at sleep number sleepCount, regardless of elapsed time.
func (f *Fixture) WithRetryLimit(sleepCount int) *Fixture {
	limited := *f
	limited.retryLimit = sleepCount
	return &limited
}

// Connect opens the backend with the fixture's settings.
func (f *Fixture) Connect() (backend.Connection, error) {
	return f.installation.Driver().Open(backend.Options{
		Settings: f.Settings, Env: func(name string) string { return f.Env[name] }, UserAgent: "backendtest",
	})
}

// NewEngine returns a new engine and the context for its calls.
func (f *Fixture) NewEngine() (context.Context, *engine.Engine) {
	return f.newEngineWithLedger(f.Ledger)
}

func (f *Fixture) newEngineWithLedger(l engine.Ledger) (context.Context, *engine.Engine) {
	ctx, stop := context.WithTimeout(context.Background(), callTimeout)
	f.tb.Cleanup(stop)
	ctx, cancel := context.WithCancelCause(ctx)
	connection, err := f.Connect()
	return ctx, engine.New(engine.Config{
		Ledger:   l,
		Backends: func(lease.Kind) (engine.Backend, error) { return connection, err },
		Clock:    &clock{retryLimit: int64(f.retryLimit), cancel: cancel},
	})
}

// NewRequest returns a request with WaitForReady set. A nil spec selects [Specs.Plain].
func (f *Fixture) NewRequest(id lease.ID, spec json.RawMessage) engine.Request {
	f.tb.Helper()
	if spec == nil {
		spec = f.installation.Specs().Plain
	}
	parsed, err := f.installation.Driver().ParseSpec(spec)
	env.Must(f.tb, err)
	return engine.Request{Intent: lease.Intent{ID: id, Spec: parsed, TTL: f.installation.Specs().RequiredTTL}, WaitForReady: true}
}

// Acquire is one run of [engine.Engine.Acquire].
func (f *Fixture) Acquire(req engine.Request) (engine.Result, error) {
	ctx, eng := f.NewEngine()
	return eng.Acquire(ctx, req)
}

// MustAcquire acquires the plain spec under a new ID, or fails the test.
func (f *Fixture) MustAcquire() engine.Result {
	f.tb.Helper()
	return f.MustAcquireRequest(f.NewRequest(NewID(), nil))
}

// MustAcquireRequest is Acquire, and fails the test on an error.
func (f *Fixture) MustAcquireRequest(req engine.Request) engine.Result {
	f.tb.Helper()
	result, err := f.Acquire(req)
	env.Must(f.tb, err)
	return result
}

// MustInspect is Inspect, and fails the test on an error.
func (f *Fixture) MustInspect(id lease.ID) engine.Result {
	f.tb.Helper()
	result, err := f.Inspect(id)
	env.Must(f.tb, err)
	return result
}

// MustRelease is Release, and fails the test unless it writes a tombstone and deletes the machine.
func (f *Fixture) MustRelease(id lease.ID) engine.Result {
	f.tb.Helper()
	result, err := f.Release(id)
	env.Must(f.tb, err)
	f.AssertPhase(id, lease.Released)
	f.AssertMachines(id, 0)
	return result
}

// Inspect is one run of [engine.Engine.Inspect].
func (f *Fixture) Inspect(id lease.ID) (engine.Result, error) {
	ctx, eng := f.NewEngine()
	return eng.Inspect(ctx, id)
}

// Release is one run of [engine.Engine.Release], by the lease's holder.
func (f *Fixture) Release(id lease.ID) (engine.Result, error) {
	ctx, eng := f.NewEngine()
	return eng.Release(ctx, id, reconcile.Release{Holder: f.GetLease(id).Holder})
}

// GetLease reads the ledger. If the lease has no record, its Phase is empty.
func (f *Fixture) GetLease(id lease.ID) lease.Lease {
	f.tb.Helper()
	record, err := f.Ledger.Get(context.Background(), id)
	if !errors.Is(err, lease.ErrNoRecord) {
		env.Must(f.tb, err)
	}
	return record
}

// GetHistory returns the notes of a lease as one string.
func (f *Fixture) GetHistory(id lease.ID) string {
	events, err := f.Ledger.ListHistory(context.Background(), id)
	env.Must(f.tb, err)
	var notes strings.Builder
	for _, event := range events {
		notes.WriteString(event.Note + "\n")
	}
	return notes.String()
}

// AssertPhase fails the test unless the lease's recorded phase is expected.
func (f *Fixture) AssertPhase(id lease.ID, expected lease.Phase) {
	f.tb.Helper()
	if actual := f.GetLease(id).Phase; actual != expected {
		f.tb.Fatalf("the phase of %s is %q, expected %q", id, actual, expected)
	}
}

// AssertMachines fails the test unless expectedCount machines have the lease ID, and returns them.
func (f *Fixture) AssertMachines(id lease.ID, expectedCount int) []MachineRef {
	f.tb.Helper()
	machines := f.installation.ListMachines(f.tb, id)
	if len(machines) != expectedCount {
		f.tb.Fatalf("machines labelled %s: %v, expected %d", id, machines, expectedCount)
	}
	return machines
}

// AwaitMachine waits until one machine has the lease ID.
func (f *Fixture) AwaitMachine(id lease.ID) {
	f.tb.Helper()
	for deadline := time.Now().Add(callTimeout); len(f.installation.ListMachines(f.tb, id)) == 0 && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	f.AssertMachines(id, 1)
}

// AssertError fails the test unless err has the given code and reason, and returns it.
func AssertError(tb testing.TB, err error, code diagnostic.Code, reason diagnostic.Reason) *diagnostic.Error {
	tb.Helper()
	actual, ok := errors.AsType[*diagnostic.Error](err)
	if !ok || actual == nil || actual.Code != code || actual.Reason != reason {
		tb.Fatalf("error = %v, expected %s %s", err, code, reason)
	}
	return actual
}

// clock shortens every sleep, and cancels the call at sleep number retryLimit.
type clock struct {
	engine.SystemClock
	retryLimit int64
	sleepCount atomic.Int64
	cancel     context.CancelCauseFunc
}

func (c *clock) Sleep(ctx context.Context, d time.Duration) error {
	if c.sleepCount.Add(1) == c.retryLimit {
		c.cancel(context.DeadlineExceeded)
	}
	return c.SystemClock.Sleep(ctx, min(d, 100*time.Millisecond))
}
