package engine_test

import (
	"context"
	"errors"
	"iter"
	"time"
)

// An actor is a process run as a coroutine. It is suspended before each ledger call, backend call and
// sleep, so calls run sequentially, in an order that the test selects.
type actor struct {
	*process
	name string
	// nextCall is the actor's next call, or empty once it has ended.
	nextCall  string
	fault     error
	resume    func() (string, bool)
	stop      func()
	interrupt context.CancelFunc
}

var errKilled = errors.New("killed")

func spawnActor(p *process, name string, run func(context.Context) error) *actor {
	ctx, cancel := context.WithCancel(context.Background())
	a := &actor{process: p, name: name, interrupt: cancel}
	a.resume, a.stop = iter.Pull(func(yield func(string) bool) {
		defer func() {
			if cause := recover(); cause != nil && cause != any(errKilled) {
				panic(cause)
			}
		}()
		p.beforeCall = func(call string) error {
			if !yield(call) {
				panic(errKilled) // unwinds without another call, as a killed process does
			}
			return a.fault
		}
		p.simulation.addTrace("%s ends: %v", name, run(ctx))
		p.simulation.requireInvariant(p.slotCount == 0, rerunConverges, "%s leaked %d concurrency slots", name, p.slotCount)
	})
	p.simulation.addTrace("%s starts on %s", name, p.testLedger.name)
	a.nextCall, _ = a.resume()
	return a
}

// step executes the actor's next call.
func (a *actor) step(fault error) {
	if a.nextCall == "" {
		return
	}
	a.simulation.advanceClock(time.Millisecond)
	if a.fault = fault; fault != nil {
		a.simulation.addTrace("%s: %s (%v)", a.name, a.nextCall, fault)
	} else {
		a.simulation.addTrace("%s: %s", a.name, a.nextCall)
	}
	a.nextCall, _ = a.resume()
}

// runTo steps until the actor is about to execute a call that matches, or for at most limit calls.
func (a *actor) runTo(limit int, match func(call string) bool) {
	for range limit {
		if a.step(nil); a.nextCall == "" || match(a.nextCall) {
			return
		}
	}
}

func (a *actor) run(limit int) { a.runTo(limit, func(string) bool { return false }) }

func (a *actor) kill() {
	if a.nextCall != "" {
		a.simulation.addTrace("%s is killed before %s", a.name, a.nextCall)
	}
	a.nextCall = ""
	a.stop()
}
