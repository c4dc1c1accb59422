package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestAcquire_HandlesEachCreateOutcome(t *testing.T) {
	transientFailure := outcome{createFailure: &lease.CreateFailure{Err: engine.MarkTransient(errors.New("locked")), Retryable: true}}
	for name, tc := range map[string]struct {
		outcomes     []outcome
		phase        lease.Phase
		requestCount int
		err          string
	}{
		"a lost response adopts the machine":  {[]outcome{{responseLost: true}}, lease.Acquired, 1, ""},
		"a slow request is waited for":        {[]outcome{{delay: settleTime / 2}}, lease.Acquired, 1, ""},
		"a stub exceeds the settle time":      {[]outcome{{responseLost: true, taskTime: 5 * settleTime}}, lease.Acquired, 1, ""},
		"a lost request is never resent":      {[]outcome{lost}, lease.Submitted, 1, "lease_uncertain"},
		"a failed task is retried":            {[]outcome{failedTask}, lease.Acquired, 2, ""},
		"a transient cause is retried":        {[]outcome{transientFailure, transientFailure}, lease.Acquired, 3, ""},
		"a persistent cause exhausts retries": {slices.Repeat([]outcome{transientFailure}, 99), lease.Rejected, 10, "lease_rejected"},
		"a definite rejection is final":       {[]outcome{{createFailure: &lease.CreateFailure{Err: errors.New("invalid request")}}}, lease.Rejected, 1, "lease_rejected"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, numbered)
			p := f.newProcess(tc.outcomes...)
			result, err := p.Acquire(f.ctx, f.req)
			if tc.err == "" {
				env.Must(t, err)
			} else {
				requireErrorContains(t, err, tc.err)
			}
			assertEqual(t, "phase", f.getRecord().Phase, tc.phase)
			assertEqual(t, "the caller must retain the lease", result.Phase != "", tc.phase != lease.Rejected)
			assertEqual(t, "requests", len(f.platform.requests), tc.requestCount)
			assertEqual(t, "leaked slots", p.slotCount, 0)
		})
	}
}

func TestAcquire_RefusesConflictingReplay(t *testing.T) {
	for name, tc := range map[string]struct {
		event    func(*fixture)
		expected []string
	}{
		"another intent": {func(f *fixture) { f.req.Spec, f.req.TTL = spec{Image: "b"}, 0 }, []string{"(intent_changed)", "memory.image, ttl"}},
		"another scope":  {func(f *fixture) { f.platform.scope = "new" }, []string{"(scope_changed)"}},
		"the deadline":   {func(f *fixture) { f.advanceClock(2 * time.Hour) }, []string{"(expired)"}},
		"a copy":         {func(f *fixture) { f.platform.addMachine("7", f.getFirstMachine().labels) }, []string{"(identity_mismatch)", `"7"`}},
		"a tombstone":    {func(f *fixture) { env.Must(f.t, f.releaseLease("")) }, []string{"(retired)", "destroyed"}},
		"a lost machine": {func(f *fixture) { f.getFirstMachine().deleted = true }, []string{"(retired)", "vanished"}},
		"a lost ledger":  {func(f *fixture) { f.testLedger = f.newLedger() }, []string{"(unrecorded_machine)"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, numbered)
			f.req.TTL = time.Hour
			f.acquireLease()
			tc.event(f)
			result, err := f.newProcess().Acquire(f.ctx, f.req)
			requireErrorContains(t, err, tc.expected...)
			assertEqual(t, "phase returned to the caller", result.Phase, "")
			assertEqual(t, "requests", len(f.platform.requests), 1)
		})
	}
}

func TestAcquire_DoesNotRestartAdoptedMachine(t *testing.T) {
	f := newFixture(t, numbered)
	f.acquireLease()
	f.getFirstMachine().setUpStepCount, f.getFirstMachine().writeCount = 0, 0
	assertEqual(t, "ready", f.acquireLease().IsReady(), false)
	assertEqual(t, "writes", f.getFirstMachine().writeCount, 0)
}

func TestAcquire_DoesNotSendAfterStall(t *testing.T) {
	f := newFixture(t, named)
	p := f.newProcess()
	p.injectAtCall("Commit", 1, func() error { f.advanceClock(settleTime/4 + time.Millisecond); return nil })
	result, err := p.Acquire(f.ctx, f.req)
	env.Must(t, err)
	assertEqual(t, "requests", len(f.platform.requests), 1)
	assertEqual(t, "the stalled attempt", f.testLedger.committed[1].Phase, lease.Rejected)
	if result.Nonce == f.testLedger.committed[0].Nonce {
		t.Error("the stalled attempt was sent")
	}
}

func TestAcquire_RejectsUnsentAttemptOnInterrupt(t *testing.T) {
	for name, tc := range map[string]struct {
		call       string
		callNumber int
		fault      error
		err        string
	}{
		"as the intent is committed": {"Commit", 1, errNoResponse, "interrupted"},
		"as the lease is read again": {"Get", 2, nil, "lease_rejected"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, named)
			ctx, interrupt := context.WithCancel(f.ctx)
			defer interrupt()
			p := f.newProcess()
			p.injectAtCall(tc.call, tc.callNumber, func() error { interrupt(); return tc.fault })
			result, err := p.Acquire(ctx, f.req)
			requireErrorContains(t, err, tc.err)
			assertEqual(t, "phases", []lease.Phase{result.Phase, f.getRecord().Phase}, []lease.Phase{"", lease.Rejected})
			assertEqual(t, "requests", len(f.platform.requests), 0)
			f.req.Spec = spec{Image: "corrected"}
			f.acquireLease()
		})
	}
}

func TestAcquire_RecordsOperationIDOnInterrupt(t *testing.T) {
	f := newFixture(t, numbered)
	ctx, interrupt := context.WithCancel(f.ctx)
	defer interrupt()
	p := f.newProcess(failedTask)
	p.injectAtCall("Send", 1, func() error { interrupt(); return nil })
	result, err := p.Acquire(ctx, f.req)
	requireErrorContains(t, err, "interrupted")
	assertEqual(t, "operation ID", result.OperationID, "task-0")
	f.acquireLease()
}

// lease_rejected reports that nothing was allocated, which requires reading the record.
func TestAcquire_ReportsInterruptBeforeFirstRead(t *testing.T) {
	f := newFixture(t, named)
	f.acquireLease()
	ctx, interrupt := context.WithCancel(f.ctx)
	interrupt()
	_, err := f.newProcess().Acquire(ctx, f.req)
	requireErrorContains(t, err, "interrupted: "+string(id))
}

func TestListHistory_RecordsEachTransition(t *testing.T) {
	f := newFixture(t, numbered)
	env.Must(t, f.releaseLease(f.acquireLease().Holder))
	events, err := f.testLedger.ListHistory(f.ctx, id)
	env.Must(t, err)
	var actual []string
	for _, entry := range events {
		actual = append(actual, fmt.Sprintf("%d %s %s: %s", entry.Revision, entry.Actor.User, entry.Phase, entry.Note))
	}
	assertEqual(t, "history", actual, []string{
		"1 ci submitted: submitted for memory 100 in main, nonce " + string(f.getRecord().Nonce),
		"2 ci submitted: the create was accepted as task-0",
		"3 ci bound: bound to serial=0",
		"4 ci acquired: acquired",
		"5 ci releasing: release requested",
		"6 ci released: destroyed: memory 100 (serial=0) is absent: reported by the platform",
	})
}

func (p *process) captureLog() *strings.Builder {
	var log strings.Builder
	p.Log = hclog.New(&hclog.LoggerOptions{Output: &log, Level: hclog.Trace})
	return &log
}

func TestAcquire_PollsWithBackoff(t *testing.T) {
	for bootTime, expected := range map[time.Duration]struct {
		overshoot              time.Duration
		pollCount, reportCount int
	}{
		200 * time.Millisecond: {100 * time.Millisecond, 10, 1},
		time.Minute:            {3 * time.Second, 45, 4},
	} {
		t.Run(bootTime.String(), func(t *testing.T) {
			f := newFixture(t, named)
			f.platform.bootTime = bootTime
			p := f.newProcess()
			log := p.captureLog()
			_, err := p.Acquire(f.ctx, f.req)
			env.Must(t, err)
			if overshoot := f.now.Sub(f.getFirstMachine().readyAt); overshoot > expected.overshoot || len(p.sleepDurations) > expected.pollCount || !slices.IsSorted(p.sleepDurations) {
				t.Errorf("detected %s late, after the delays %v", overshoot, p.sleepDurations)
			}
			line := `waiting: lease_id=` + string(id) + ` reason="the machine is not ready: it is booting"`
			assertEqual(t, "reports in\n"+log.String(), strings.Count(log.String(), line), expected.reportCount)
		})
	}
}

func TestAcquire_RedactsSecrets(t *testing.T) {
	const secret = "hunter2-\"secret\""
	errWithSecret := fmt.Errorf("bad request: %s, %q", secret, secret)
	for name, setUp := range map[string]func(*process){
		"a refusal": func(p *process) {
			p.outcomes = []outcome{{errorResponse: &lease.CreateErrorResponse{Err: errWithSecret}}}
		},
		"a rejection":       func(p *process) { p.outcomes = []outcome{{createFailure: &lease.CreateFailure{Err: errWithSecret}}} },
		"an unknown result": func(p *process) { p.injectAtCall("Send", 1, func() error { return errWithSecret }) },
		"a preflight":       func(p *process) { p.injectAtCall("Prepare", 1, func() error { return errWithSecret }) },
		"a retry": func(p *process) {
			p.injectAtCall("Configure", 1, func() error { return engine.MarkTransient(errWithSecret) })
		},
		"a wait": func(p *process) {
			p.injectAtCall("Configure", 1, func() error { return engine.NewBusyError("%v", errWithSecret) })
		},
	} {
		for _, writeOnly := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", write-only ", writeOnly), func(t *testing.T) {
				f := newFixture(t, named)
				if env := (lease.Secrets{"TOKEN": secret}); writeOnly {
					f.req.WriteOnlyEnv = env
				} else {
					f.req.Spec = spec{Env: env}
				}
				p := f.newProcess()
				log := p.captureLog()
				setUp(p)
				_, err := p.Acquire(f.ctx, f.req)
				output := fmt.Sprintf("%v\n%s\n%s\n%s", err, log, f.trace, f.getRecord().ErrorResponse+fmt.Sprintf("%s", f.getRecord().Intent))
				if strings.Contains(output, "hunter2") || !strings.Contains(output, "bad request: (sensitive)") {
					t.Errorf("expected the response without the secret in:\n%s", output)
				}
			})
		}
	}
}
