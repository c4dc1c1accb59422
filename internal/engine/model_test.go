package engine_test

import (
	"errors"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestMain(m *testing.M) {
	scriptCount := "100"
	if env.IsFullMatrix() {
		scriptCount = "1000"
	}
	// Set before the command line is parsed, which can therefore override them.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": scriptCount, "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// TestModel runs random scripts of interleaved runs, faults and external events against the real
// engine and real SQLite ledgers, and audits the invariants throughout. To search further:
//
//	go test ./internal/engine -run TestModel -rapid.seed=0 -rapid.checks=20000
//
// It assumes that:
//   - A write reaches the machine that was just observed, or fails. A backend with no precondition
//     leaves a window between check and delete in which the machine can change; the model does not simulate it.
//   - Responses are accurate: a rejection allocated nothing, and a list is complete. An error
//     may be the response to a gateway's second copy of a create, whose first arrives at any time.
//   - A create that arrives after the settle time may become an orphan, until the next reap.
//   - A copy with the complete marker at the same address is treated as the machine until an identity
//     is recorded. Foreign machines cannot guess a nonce.
//   - A commit applies before its call returns, or never, and all ledgers share one clock.
//   - The invariant oneMachine applies per ledger. Two ledgers may each create a machine for an ID.
func TestModel(t *testing.T) {
	t.Parallel()
	t.Run("random scripts", func(t *testing.T) {
		t.Parallel()
		pool := newLedgerPool(t)
		rapid.Check(t, func(t *rapid.T) {
			m := newModel(pool, rapid.Bool().Draw(t, "numbered"))
			if rapid.Bool().Draw(t, "second ledger") {
				m.ledgers = append(m.ledgers, m.newLedger())
			}
			m.runScript(rapid.SliceOfN(stepGenerator, 15, 100).Draw(t, "script"))
			if m.finishRuns(); m.violation != nil {
				t.Log("\n" + strings.Join(m.trace, "\n"))
				t.Fatal(m.violation)
			}
		})
	})
	t.Run("every race", func(t *testing.T) {
		t.Parallel()
		pool := newLedgerPool(t)
		for raceIndex := choiceBits(0); ; raceIndex++ {
			choices := raceIndex
			m := newModel(pool, selectOption(&choices, named, numbered))
			m.runRace(&choices)
			if m.finishRuns(); m.violation != nil {
				t.Fatalf("race %d: %v\n%s", raceIndex, m.violation, strings.Join(m.trace, "\n"))
			}
			if choices > 0 { // raceIndex exceeds the number of combinations, so all have run
				t.Logf("%d races", raceIndex)
				return
			}
		}
	})
}

// choiceBits are the choices of one step. They shrink towards zero, which is the simplest choice.
type choiceBits uint64

// stepGenerator is built from bits because rapid's integers are biased towards small values, and the distribution matters here.
var stepGenerator = rapid.Custom(func(t *rapid.T) (choices choiceBits) {
	for range 40 {
		if choices <<= 1; rapid.Bool().Draw(t, "bit") {
			choices++
		}
	}
	return choices
})

func selectOption[T any](choices *choiceBits, options ...T) T {
	optionCount := choiceBits(len(options))
	choice := options[*choices%optionCount]
	*choices /= optionCount
	return choice
}

func (c *choiceBits) isOneIn(optionCount choiceBits) bool {
	isSelected := *c%optionCount == optionCount-1
	*c /= optionCount
	return isSelected
}

// An object is a resource in one of two Terraform stacks.
type object struct {
	stack int
	id    lease.ID
}

type model struct {
	*simulation
	ledgers     []*testLedger
	states      map[object]lease.Lease
	actors      []*actor
	launchCount int
}

func newModel(pool *ledgerPool, numbered bool) *model {
	sim := newSimulation(pool, numbered)
	return &model{simulation: sim, ledgers: []*testLedger{sim.newLedger()}, states: map[object]lease.Lease{}}
}

// runRace stalls a run just after it has observed a pending lease, and lets time and
// a concurrent run invalidate that observation. In random scripts, such an order of events is too rare.
func (m *model) runRace(choices *choiceBits) {
	startRun := func(verb string, outcomes ...outcome) *actor {
		p := m.startProcess(m.ledgers[0])
		p.outcomes = outcomes
		return m.startRun(verb, p, object{id: id}, intents[1])
	}
	first := startRun("apply", selectOption(choices, outcome{delay: settleTime / 2}, outcome{delay: 2 * settleTime}, outcome{taskFails: true, taskTime: settleTime / 40}))
	first.runTo(20, matchCall("Observe"))
	first.step(errors.New("refused"))
	first.run(5)
	m.requireInvariant(m.states[object{id: id}].Phase == lease.Submitted, rerunConverges, "a failed apply stored no state")

	delays := selectOption(choices, [2]time.Duration{settleTime / 20, 0}, [2]time.Duration{settleTime / 20, settleTime}, [2]time.Duration{3 * settleTime, 0})
	m.advanceClock(delays[0])
	stall := selectOption(choices, [2]string{"apply", "Observe"}, [2]string{"refresh", "Observe"}, [2]string{"destroy", "Observe"},
		[2]string{"destroy", "ProveAbsent"}, [2]string{"reap", "Scope"})
	stalled := startRun(stall[0])
	if stall[0] == "reap" {
		stalled.runTo(120, matchCall("Scope")) // the first Scope call only checks whether the backend is available
	}
	stalled.runTo(120, matchCall(stall[1]))
	stalled.step(nil)
	m.advanceClock(delays[1])

	startRun("refresh").run(20)
	concurrentRun := startRun(selectOption(choices, "apply", "release"))
	for range selectOption(choices, 2, 3, 5, 9) {
		concurrentRun.runTo(20, isWriteCall)
	}
	stalled.run(30)
}

// finishRuns advances each run by up to 20 calls, the oldest last, and kills it.
func (m *model) finishRuns() {
	for _, a := range slices.Backward(m.actors) {
		a.run(20)
		a.kill()
	}
	if m.violation == nil {
		m.checkConvergence()
	}
}

func matchCall(expected string) func(string) bool {
	return func(call string) bool { return call == expected }
}
