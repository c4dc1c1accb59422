package engine_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

const (
	modelMaxLeases           = 2
	withinLimit    invariant = "a project has at most max_leases"
)

var quotaNames = []lease.Name{"a", "b", "c", "d"}

// TestModelOfQuota runs creates, replacements and releases of four names against a limit of two, with faults and kills.
func TestModelOfQuota(t *testing.T) {
	t.Parallel()
	pool := newLedgerPool(t)
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(pool, rapid.Bool().Draw(t, "numbered"))
		m.setPolicy(m.ledgers[0], lease.Policy{MaxLeases: new(modelMaxLeases)})
		m.runQuotaScript(rapid.SliceOfN(stepGenerator, 8, 25).Draw(t, "script"))
		if m.finishQuotaRuns(); m.violation != nil {
			t.Log("\n" + strings.Join(m.trace, "\n"))
			t.Fatal(m.violation)
		}
	})
}

func (m *model) acquireName(ctx context.Context, p *process, name lease.Name, image string) error {
	request := newPreviewRequest(image, reconcile.IfExistsReplace)
	request.Name, request.TTL = name, 0
	_, err := p.Acquire(ctx, request)
	return err
}

func (m *model) releaseName(ctx context.Context, p *process, name lease.Name) error {
	current, err := p.LookupName(ctx, name)
	if err != nil || !current.Phase.IsOpen() {
		return err
	}
	return releaseObject(ctx, p, object{id: current.ID})
}

func (m *model) runQuotaScript(script []choiceBits) {
	launchActor := func(choices *choiceBits) {
		p, name, image := m.startProcess(m.ledgers[0]), selectOption(choices, quotaNames...), selectOption(choices, "a", "a", "b", "")
		p.outcomes = []outcome{selectOption(choices, outcome{}, selectOption(choices, outcomes...))}
		m.launchCount++
		a := spawnActor(p, fmt.Sprintf("%s=%q#%d", name, image, m.launchCount), func(ctx context.Context) error {
			if image == "" {
				return m.releaseName(ctx, p, name)
			}
			return m.acquireName(ctx, p, name, image)
		})
		m.actors = append(m.actors, a)
		advanceActor(a, choices)
	}
	scheduleActor := func(choices *choiceBits) {
		if len(m.actors) > 0 {
			advanceActor(selectOption(choices, m.actors...), choices)
		}
	}
	for _, choices := range script {
		m.actors = slices.DeleteFunc(m.actors, func(a *actor) bool { return a.nextCall == "" })
		selectOption(&choices, scheduleActor, scheduleActor, scheduleActor, launchActor, launchActor, launchActor, m.injectFault)(&choices)
		if m.auditLimit(modelMaxLeases); m.violation != nil {
			return
		}
	}
}

// auditLimit counts the machines on the platform, except for those whose create arrived after its lease ended.
func (m *model) auditLimit(limit int) {
	machines := slices.DeleteFunc(m.platform.listMachines(), func(target *machine) bool { return !target.origin.arrivesWithinSettleTime() })
	m.requireInvariant(len(machines) <= limit, withinLimit, "the platform has %d machines", len(machines))
	open := map[lease.ID]bool{}
	for _, l := range m.ledgers[0].committed {
		if open[l.ID] = true; !l.Phase.IsOpen() {
			delete(open, l.ID)
		}
		m.requireInvariant(len(open) <= limit, withinLimit, "%d leases were open", len(open))
	}
}

// finishQuotaRuns kills every run. Once their leases are released, no slot may be leaked.
func (m *model) finishQuotaRuns() {
	for _, a := range slices.Backward(m.actors) {
		a.run(20)
		a.kill()
	}
	m.auditLimit(modelMaxLeases)
	m.advanceClock(time.Hour)
	for _, name := range quotaNames {
		err := m.runWithoutFaults(m.ledgers[0], "the last release", func(ctx context.Context, p *process) error { return m.releaseName(ctx, p, name) })
		m.requireInvariant(err == nil, rerunConverges, "the last release: %v", err)
	}
	for index := range modelMaxLeases {
		err := m.runWithoutFaults(m.ledgers[0], "the last apply", func(ctx context.Context, p *process) error {
			return m.acquireName(ctx, p, lease.Name(fmt.Sprint("last-", index)), "a")
		})
		m.requireInvariant(err == nil, rerunConverges, "a slot was leaked: %v", err)
	}
}
