package engine_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func (m *model) runScript(script []choiceBits) {
	for _, choices := range script {
		m.actors = slices.DeleteFunc(m.actors, func(a *actor) bool { return a.nextCall == "" })
		step := selectOption(&choices, m.scheduleActor, m.scheduleActor, m.scheduleActor, m.scheduleActor, m.scheduleActor, m.launchActor, m.launchActor, m.launchActor, m.injectFault, m.injectFault, m.injectExternalEvent)
		if step(&choices); m.violation != nil {
			return
		}
	}
}

func isWriteCall(call string) bool {
	return slices.Contains([]string{"Commit", "Send", "Configure", "Start", "Stop", "MoveDeadline", "RecordClaim", "Delete", "ProveAbsent"}, call)
}

// advanceActor prefers to stop just before a write, where what the actor has observed can become stale.
func advanceActor(a *actor, choices *choiceBits) {
	switch callCount := selectOption(choices, 1, 2, 5, 0, 0, 0, 15, 80); callCount {
	case 0:
		a.runTo(80, isWriteCall)
	default:
		a.run(callCount)
	}
}

func (m *model) scheduleActor(choices *choiceBits) {
	if len(m.actors) == 0 {
		m.launchActor(choices)
		return
	}
	// The newest actor is scheduled most often, so that older ones stall across many events.
	newest := m.actors[len(m.actors)-1]
	advanceActor(selectOption(choices, newest, selectOption(choices, m.actors...)), choices)
}

func (m *model) injectFault(choices *choiceBits) {
	if len(m.actors) == 0 {
		return
	}
	a := selectOption(choices, m.actors...)
	selectOption(choices,
		func() { a.step(engine.MarkTransient(errors.New("dropped"))) },
		func() { a.step(errors.New("refused")) },
		func() { a.step(errNoResponse) },
		func() { a.runTo(20, isWriteCall); a.step(errNoResponse) },
		func() { m.addTrace("%s is interrupted", a.name); a.interrupt(); a.step(nil) },
		a.kill,
	)()
}

var outcomes = []outcome{
	{},
	{taskTime: 50 * time.Millisecond},
	{taskTime: 2 * settleTime},
	{responseLost: true},
	{responseLost: true, taskTime: 2 * settleTime},
	{lost: true},
	{delay: settleTime / 2},
	{delay: settleTime + 100*time.Millisecond},
	{delay: 3 * settleTime},
	{createFailure: &lease.CreateFailure{Err: errors.New("no such image")}},
	{createFailure: &lease.CreateFailure{Err: errors.New("storage is locked"), Retryable: true}},
	{errorResponse: &lease.CreateErrorResponse{Err: errors.New("an unknown message")}},
	newRepeatedOutcome(0, false),
	{repeated: true, errorResponse: &lease.CreateErrorResponse{Err: errors.New("the address is in use"), Collided: true}},
	newRepeatedOutcome(20*time.Millisecond, true),
	newRepeatedOutcome(settleTime/2, false),
	newRepeatedOutcome(3*settleTime, true),
	{taskFails: true, taskTime: 50 * time.Millisecond},
	{taskFails: true, taskTime: settleTime},
	{taskFails: true, taskTime: 50 * time.Millisecond, responseLost: true},
}

// newRepeatedOutcome is a create that a gateway sends twice, and responds to with the second copy's error.
func newRepeatedOutcome(delay time.Duration, retryable bool) outcome {
	return outcome{repeated: true, delay: delay, errorResponse: &lease.CreateErrorResponse{Err: errors.New("quota exceeded"), Retryable: retryable}}
}

var intents = []lease.Intent{
	{Spec: spec{Image: "a"}},
	{Spec: spec{Image: "a"}, TTL: 2 * settleTime},
	{Spec: spec{Image: "b"}, TTL: time.Hour},
}

// findIntent returns the intent that a record was created for.
func findIntent(record lease.Lease) (lease.Intent, bool) {
	for _, intent := range intents {
		if intent.ID = record.ID; intent.Fields().Fingerprint() == record.Fingerprint {
			return intent, true
		}
	}
	return lease.Intent{}, false
}

func (m *model) launchActor(choices *choiceBits) {
	if len(m.actors) >= 4 {
		m.scheduleActor(choices)
		return
	}
	p, o := m.startProcess(selectOption(choices, m.ledgers...)), object{id: id}
	if choices.isOneIn(4) {
		o.stack = 1
	}
	if choices.isOneIn(8) {
		o.id = secondID
	}
	verb := selectOption(choices, "apply", "apply", "apply", "apply", "refresh", "refresh", "destroy", "destroy", "release", "reap", "reap", "import")
	if len(m.platform.requests) == 0 {
		verb = "apply"
	}
	if verb != "apply" && choices.isOneIn(12) {
		p.targetPlatform = &platform{scope: "other"}
	}
	intent := selectOption(choices, intents...)
	if recordedIntent, ok := findIntent(p.testLedger.getLatest(o.id)); ok && p.testLedger.getLatest(o.id).Phase.IsOpen() && !choices.isOneIn(6) {
		intent = recordedIntent
	}
	p.outcomes = []outcome{selectOption(choices, outcomes...), selectOption(choices, outcomes[:4]...)}
	advanceActor(m.startRun(verb, p, o, intent), choices)
}

func (m *model) startRun(verb string, p *process, o object, intent lease.Intent) *actor {
	intent.ID = o.id
	run := map[string]func(context.Context, *process, object) error{
		"apply":   func(ctx context.Context, p *process, o object) error { return m.applyObject(ctx, p, o, intent) },
		"refresh": m.refreshObject, "destroy": m.destroyObject, "release": releaseObject, "reap": reapLedger, "import": m.importLease,
	}[verb]
	m.launchCount++
	a := spawnActor(p, fmt.Sprintf("%s#%d of %v", verb, m.launchCount, o), func(ctx context.Context) error { return run(ctx, p, o) })
	m.actors = append(m.actors, a)
	return a
}

// injectExternalEvent applies a change from outside the processes.
func (m *model) injectExternalEvent(choices *choiceBits) {
	advanceTime := func() { m.advanceClock(selectOption(choices, settleTime/20, settleTime/3, settleTime, 3*settleTime)) }
	selectOption(choices, advanceTime, advanceTime, advanceTime,
		func() { m.changeMachine(choices) },
		func() { m.changeMachine(choices) },
		func() { m.addForeignMachine(choices) },
		func() { m.addTrace("state is lost"); clear(m.states) },
		func() { m.addTrace("a ledger is lost"); m.ledgers[len(m.ledgers)-1] = m.newLedger() },
	)()
}

func (m *model) changeMachine(choices *choiceBits) {
	unlocked := slices.DeleteFunc(m.platform.listMachines(), func(target *machine) bool { return target.lock != "" })
	if len(unlocked) == 0 {
		return
	}
	target := selectOption(choices, unlocked...)
	change := selectOption(choices, "deleted", "restored", "restored", "replaced by a foreign machine", "renamed")
	m.addTrace("%s is %s", target.address, change)
	switch change {
	case "deleted":
		target.deleted = true
	case "restored":
		m.platform.restoreMachine(target)
	case "replaced by a foreign machine":
		target.deleted = true
		m.platform.addMachine(target.address, copyPartialMarker(target.labels, choices))
	case "renamed":
		if !m.platform.numbered {
			target.address = lease.Address("renamed-" + target.identity["serial"])
		}
	}
}

// addForeignMachine creates a foreign machine at an address that a lease has, had or is about to use.
func (m *model) addForeignMachine(choices *choiceBits) {
	if record := selectOption(choices, m.ledgers...).getLatest(id); record.Address != "" && m.platform.findByAddress(record.Address) == nil {
		m.addTrace("a foreign machine occupies %s", record.Address)
		m.platform.addMachine(record.Address, copyPartialMarker(record.CreateMetadata("").Labels, choices))
	}
}

// copyPartialMarker returns labels with nothing, all but the lease ID and nonce, or all but the nonce of a marker.
func copyPartialMarker(labels lease.Labels, choices *choiceBits) lease.Labels {
	partialMarker := lease.Labels{}
	maps.Copy(partialMarker, labels)
	partialMarker[lease.LabelNonce] = ""
	partialMarker[lease.LabelLease] = selectOption(choices, "cbx_ffffffffffff", partialMarker[lease.LabelLease])
	return selectOption(choices, nil, partialMarker)
}
