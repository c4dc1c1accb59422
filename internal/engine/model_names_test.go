package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

const preview lease.Name = "acme/web/pr-42"

// TestModelOfNames is TestModel for one name on one ledger. Its runs have no state, as in a
// pipeline that discards it. It has the assumptions of TestModel, so a create that arrives after its
// lease has ended is a second machine until the next apply or reap.
func TestModelOfNames(t *testing.T) {
	t.Parallel()
	t.Run("random scripts", func(t *testing.T) {
		t.Parallel()
		pool := newLedgerPool(t)
		rapid.Check(t, func(t *rapid.T) {
			m := newModel(pool, rapid.Bool().Draw(t, "numbered"))
			m.runNamedScript(rapid.SliceOfN(stepGenerator, 10, 50).Draw(t, "script"))
			if m.finishNamedRuns(); m.violation != nil {
				t.Log("\n" + strings.Join(m.trace, "\n"))
				t.Fatal(m.violation)
			}
		})
	})
	for name, setUp := range map[string]func(*ledgerPool, *choiceBits) *model{
		"every race": func(pool *ledgerPool, choices *choiceBits) *model {
			m := newModel(pool, selectOption(choices, named, numbered))
			m.runNamedRace(choices)
			return m
		},
		"every race with expiry": func(pool *ledgerPool, choices *choiceBits) *model {
			m := newModel(pool, numbered)
			m.runExpiryRace(choices)
			return m
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool := newLedgerPool(t)
			for raceIndex := choiceBits(0); ; raceIndex++ {
				choices := raceIndex
				m := setUp(pool, &choices)
				if m.finishNamedRuns(); m.violation != nil {
					t.Fatalf("race %d: %v\n%s", raceIndex, m.violation, strings.Join(m.trace, "\n"))
				}
				if choices > 0 {
					t.Logf("%d races", raceIndex)
					return
				}
			}
		})
	}
}

const previewTTL, previewGracePeriod = 3 * settleTime, 2 * settleTime

var firstOwner, secondOwner = lease.Owner{Principal: "alice", Directory: "/api"}, lease.Owner{Principal: "alice", Directory: "/web"}

func newPreviewRequest(image string, policy reconcile.IfExists) engine.Request {
	intent := lease.Intent{Name: preview, Spec: spec{Image: image}, TTL: previewTTL}
	return engine.Request{Intent: intent, IfExists: policy, WaitForReady: true, KeepRunning: true}
}

// getCurrentLease is the name's latest committed lease.
func (m *model) getCurrentLease() lease.Lease {
	record, _ := m.ledgers[0].GetByName(context.Background(), lease.DefaultProject, preview)
	return record
}

func (m *model) startNamedRun(verb string, outcomes ...outcome) *actor {
	p := m.startProcess(m.ledgers[0])
	p.outcomes = outcomes
	apply := func(owner lease.Owner, image string, policy reconcile.IfExists) func(context.Context) error {
		req := newPreviewRequest(image, policy)
		req.Owner, req.GracePeriod, req.Labels = owner, previewGracePeriod, lease.Labels{"run": fmt.Sprint(m.launchCount)}
		return func(ctx context.Context) error { return m.applyNamedLease(ctx, p, req) }
	}
	run := map[string]func(context.Context) error{
		"adopt":           apply(firstOwner, "a", reconcile.IfExistsAdopt),
		"fail":            apply(firstOwner, "a", reconcile.IfExistsFail),
		"replace":         apply(firstOwner, "b", reconcile.IfExistsReplace),
		"foreign adopt":   apply(secondOwner, "a", reconcile.IfExistsAdopt),
		"foreign replace": apply(secondOwner, "b", reconcile.IfExistsReplace),
		"renew":           func(ctx context.Context) error { return m.renewLease(ctx, p) },
		"release":         func(ctx context.Context) error { return releaseObject(ctx, p, object{id: m.getCurrentLease().ID}) },
		"reap":            func(ctx context.Context) error { return reapLedger(ctx, p, object{}) },
	}[verb]
	m.launchCount++
	a := spawnActor(p, fmt.Sprintf("%s#%d", verb, m.launchCount), run)
	m.actors = append(m.actors, a)
	return a
}

func (m *model) applyNamedLease(ctx context.Context, p *process, req engine.Request) error {
	p.owner = req.Owner
	result, err := p.Acquire(ctx, req)
	if err == nil {
		m.requireInvariant(result.Phase == lease.Acquired && result.Name == preview && result.Fingerprint == req.Fields().Fingerprint(),
			exactIdentity, "apply succeeded with %s, which is %s for another intent or name", result.ID, result.Phase)
	}
	return err
}

func (m *model) renewLease(ctx context.Context, p *process) error {
	startedAt := m.now
	result, err := p.Update(ctx, m.getCurrentLease().ID, reconcile.Update{Renew: true, TTL: previewTTL})
	if err == nil {
		m.requireInvariant(!result.Deadline.Before(startedAt.Add(previewTTL)) || len(result.Warnings) > 0, renewalPersists, "renewed only until %s", result.Deadline)
	}
	return err
}

func (m *model) runNamedScript(script []choiceBits) {
	launchActor := func(choices *choiceBits) {
		verb := selectOption(choices, "adopt", "adopt", "replace", "replace", "fail", "renew", "renew", "reap", "reap", "reap", "release",
			"foreign adopt", "foreign replace")
		if len(m.platform.requests) == 0 {
			verb = "adopt"
		}
		if len(m.actors) < 4 {
			advanceActor(m.startNamedRun(verb, selectOption(choices, outcome{}, selectOption(choices, outcomes...))), choices)
		}
	}
	scheduleActor := func(choices *choiceBits) {
		if len(m.actors) > 0 {
			advanceActor(selectOption(choices, m.actors[len(m.actors)-1], selectOption(choices, m.actors...)), choices)
		}
	}
	advanceTime := func(choices *choiceBits) {
		m.advanceClock(selectOption(choices, settleTime/20, settleTime, previewTTL-settleTime/10, previewTTL+settleTime/10))
	}
	stopMachine := func(choices *choiceBits) {
		if target := m.platform.findByLease(m.getCurrentLease()); target != nil && target.lock == "" && target.setUpStepCount == 2 {
			target.deleted, target.stopped = choices.isOneIn(2), true
			m.addTrace("%s is stopped; deleted: %t", target.address, target.deleted)
		}
	}
	for _, choices := range script {
		m.actors = slices.DeleteFunc(m.actors, func(a *actor) bool { return a.nextCall == "" })
		selectOption(&choices, scheduleActor, scheduleActor, scheduleActor, scheduleActor, launchActor, launchActor, launchActor, m.injectFault, advanceTime, stopMachine)(&choices)
		if m.violation != nil {
			return
		}
	}
}

// runNamedRace stalls one run before each of its writes in turn, on either side of the deadline,
// while a concurrent run advances to each of its own.
func (m *model) runNamedRace(choices *choiceBits) {
	m.startNamedRun("adopt").run(60)
	m.advanceClock(m.getCurrentLease().Deadline.Sub(m.now) - settleTime/4)
	pair := selectOption(choices, [2]string{"renew", "reap"}, [2]string{"reap", "renew"}, [2]string{"renew", "release"},
		[2]string{"replace", "adopt"}, [2]string{"adopt", "replace"}, [2]string{"replace", "replace"})
	isBeforeDeadline := choices.isOneIn(2)
	var concurrentRun *actor
	if pair[0] == "reap" { // reap has no work unless the renewal has stalled past the deadline
		concurrentRun = m.startNamedRun(pair[1])
		concurrentRun.runTo(20, matchCall("Commit"))
		m.advanceClock(settleTime / 2)
	}
	stalled := m.startNamedRun(pair[0])
	for range selectOption(choices, 1, 2, 3, 4, 6) {
		stalled.runTo(30, isWriteCall)
	}
	if !isBeforeDeadline {
		m.advanceClock(settleTime / 2)
	}
	if concurrentRun == nil {
		concurrentRun = m.startNamedRun(pair[1])
	}
	for range selectOption(choices, 1, 2, 3, 5, 12) {
		concurrentRun.runTo(30, isWriteCall)
	}
	stalled.run(80)
}

// runExpiryRace stalls the reaper or a renewal before each of its writes in turn, while the other advances to
// each of its own, in the grace period or at its end. Neither is killed, so no renewal may be lost.
func (m *model) runExpiryRace(choices *choiceBits) {
	m.startNamedRun("adopt").run(60)
	first := m.getCurrentLease()
	m.advanceClock(first.Deadline.Sub(m.now) + selectOption(choices, settleTime/4, previewGracePeriod+settleTime/4))
	pair := selectOption(choices, [2]string{"reap", "renew"}, [2]string{"renew", "reap"}, [2]string{"reap", "adopt"}, [2]string{"adopt", "reap"},
		[2]string{"foreign replace", "renew"})
	stalled := m.startNamedRun(pair[0])
	for range selectOption(choices, 1, 2, 3) {
		stalled.runTo(30, isWriteCall)
	}
	concurrentRun := m.startNamedRun(pair[1])
	for range selectOption(choices, 1, 2, 3, 4, 12) {
		concurrentRun.runTo(30, isWriteCall)
	}
	stalled.run(120)
	concurrentRun.run(120)
	if latest, machine := m.ledgers[0].getLatest(first.ID), m.platform.findByLease(first); latest.Deadline.After(first.Deadline) {
		m.requireInvariant(latest.Phase == lease.Acquired && machine != nil && !machine.stopped, renewalPersists, "the renewed lease's machine is not running")
	}
}

// finishNamedRuns kills every run. One plain apply must then end with exactly one running machine.
func (m *model) finishNamedRuns() {
	for _, a := range slices.Backward(m.actors) {
		a.run(20)
		a.kill()
	}
	if m.violation != nil {
		return
	}
	ledger := m.ledgers[0]
	m.addTrace("the faults stop")
	if record := m.getCurrentLease(); record.RenewalPending {
		err := m.runWithoutFaults(ledger, "a reap", func(ctx context.Context, p *process) error { return reapLedger(ctx, p, object{}) })
		record, ownMachine := m.getCurrentLease(), m.platform.findByLease(record)
		m.requireInvariant(err == nil && (!record.Phase.IsOpen() || ownMachine != nil && (m.platform.numbered || !ownMachine.deadline.Before(record.Deadline))), renewalPersists,
			"after reap (%v) the ledger has a later deadline than the machine", err)
	}
	if slices.ContainsFunc(m.platform.requests, func(sent *request) bool { return sent.mayHaveAllocated() && !sent.arrivesWithinSettleTime() }) {
		m.advanceClock(6 * settleTime)
		_ = m.runWithoutFaults(ledger, "a reap", func(ctx context.Context, p *process) error { return reapLedger(ctx, p, object{}) })
	}
	req := newPreviewRequest("b", reconcile.IfExistsReplace)
	req.TTL, req.Owner = time.Hour, m.getCurrentLease().Owner
	err := m.runWithoutFaults(ledger, "the last apply", func(ctx context.Context, p *process) error { return m.applyNamedLease(ctx, p, req) })
	machines := m.platform.listMachines()
	if len(machines) != 1 || machines[0].setUpStepCount != 2 || machines[0].stopped {
		err = errors.Join(err, fmt.Errorf("%d machines remain, or one that is not running", len(machines)))
	}
	m.requireInvariant(err == nil, rerunConverges, "the last apply: %v", err)
}
