package proxmox_test

import (
	"context"
	"fmt"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func (f *fixture) repeatCreate() {
	f.injectCreateFault(proxmoxsim.Fault{Effect: proxmoxsim.RepeatRequest(), After: func(proxmoxsim.Request) { f.sim.WaitUntilIdle() }})
}

// assertOneGuestAfter checks that the lease waits at the gate, and then binds the guest whose create was paused there.
func (f *fixture) assertOneGuestAfter(gate *proxmoxsim.Gate) {
	f.Helper()
	f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeNotReady)
	f.AssertPhase(f.id, lease.Submitted)
	gate.Open()
	assertEqual(f, "running", f.acquireGuest(nil).Running, true)
	assertEqual(f, "guests created", f.sim.Counts().GuestsCreated, 1)
}

func TestCreate_RepeatedRequestCreatesOneGuest(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string]proxmoxsim.Options{"PVE 9": {}, "PVE 8, pool-scoped": {Dialect: proxmoxsim.PVE8, PoolScoped: true}} {
		for flavor, step := range map[proxmoxtest.Flavor]proxmoxsim.Step{vm: proxmoxsim.CloneStub, ct: proxmoxsim.CreateStub, ctClone: proxmoxsim.CloneForked} {
			t.Run(fmt.Sprint(name, "/error response/", flavor), func(t *testing.T) {
				f := newFixture(t, flavor, opts)
				f.repeatCreate()
				f.assertOneGuestAfter(f.sim.PauseAt(step))
			})
		}
		t.Run(name+"/a task error", func(t *testing.T) {
			f := newFixture(t, vm, opts)
			firstGate := f.sim.PauseAt(proxmoxsim.CloneForked)
			secondGate := f.sim.NewGate()
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneForked, Nth: 2, Gate: secondGate})
			requestCount := 0
			f.injectCreateFault(proxmoxsim.Fault{Effect: proxmoxsim.RepeatRequest(), After: func(proxmoxsim.Request) {
				f.sim.WaitUntilIdle()
				if requestCount++; requestCount == 2 {
					firstGate.Open()
					f.sim.WaitUntilIdle()
					secondGate.Open()
				}
			}})
			f.assertOneGuestAfter(f.sim.PauseAt(proxmoxsim.CloneStub))
		})
	}
}

// acceptBothCopies repeats a clone, so that both copies get a task and the second fails after the first has ended.
func (f *fixture) acceptBothCopies(afterSecondCopy func()) {
	firstGate, secondGate := f.sim.PauseAt(proxmoxsim.CloneForked), f.sim.NewGate()
	f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneForked, Nth: 2, Gate: secondGate})
	copyCount := 0
	f.injectCreateFault(proxmoxsim.Fault{Effect: proxmoxsim.RepeatRequest(), After: func(proxmoxsim.Request) {
		f.sim.WaitUntilIdle()
		if copyCount++; copyCount == 2 {
			firstGate.Open()
			f.sim.WaitUntilIdle()
			secondGate.Open()
			afterSecondCopy()
		}
	}})
}

func TestCreate_BindsFirstCopyAfterUnrecognizedTaskError(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{RewordErrors: true})
	f.acceptBothCopies(func() {})
	assertEqual(f, "running", f.acquireGuest(nil).Running, true)
	assertEqual(f, "guests created", f.sim.Counts().GuestsCreated, 1)
}

func TestCreate_WaitsForFirstCopyAfterUnrecognizedTaskError(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{RewordErrors: true})
	f.acceptBothCopies(func() {})
	f.assertOneGuestAfter(f.sim.PauseAt(proxmoxsim.CloneUnlocked))
}

// With neither a recognized message nor a log that names the VMID, the first copy's guest cannot be
// distinguished from one that the failed task created and could not remove.
func TestCreate_RejectsGuestAfterUnrecognizedTaskError(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{Dialect: proxmoxsim.PVE8, RewordErrors: true})
	f.acceptBothCopies(func() {})
	f.assertMismatch(f.tryAcquire(nil), diagnostic.RemedyRelease)
	assertEqual(f, "running", f.getGuest().Running, false)
	f.MustRelease(f.id)
	assertEqual(f, "guests created", f.sim.Counts().GuestsCreated, 1)
}

func TestCreate_NoSecondGuestAfterFirstCopyIsDeleted(t *testing.T) {
	t.Parallel()
	for name, dialect := range map[string]proxmoxsim.Dialect{"PVE 8": proxmoxsim.PVE8, "PVE 9": proxmoxsim.PVE9} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, vm, proxmoxsim.Options{Dialect: dialect, RewordErrors: true})
			ctx, eng := f.NewEngine()
			ctx, interrupt := context.WithCancel(ctx)
			defer interrupt()
			f.acceptBothCopies(interrupt)
			_, _ = eng.Acquire(ctx, f.newSpecRequest(nil))
			f.sim.WaitUntilIdle()
			f.sim.RemoveGuest(f.getGuest().VMID)
			f.AdvancePastSettleTime()

			for range 2 {
				backendtest.AssertError(f, f.tryAcquire(nil), diagnostic.CodeUncertain, "")
			}
			assertEqual(f, "guests created", f.sim.Counts().GuestsCreated, 1)
		})
	}
}

func TestCreate_UnreadableGuestIsNotVMIDConflict(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	f.repeatCreate()
	fault := f.sim.InjectFault(proxmoxsim.Fault{Path: "/nodes/*/qemu/700/config", Times: proxmoxsim.Always, Effect: proxmoxsim.RejectRequest(proxmoxsim.StatusTimeout, "")})
	assertErrorContains(t, f.tryAcquireWithRetryLimit(attrs{"vmid": 700}), "596")
	f.AssertPhase(f.id, lease.Submitted)
	fault.Remove()
	f.acquireGuest(attrs{"vmid": 700})
}

func TestCreate_RetriesAfterConflictWithForeignStub(t *testing.T) {
	t.Parallel()
	for _, flavor := range flavors {
		for name, resolveOwnership := range map[string]func(*proxmoxsim.Server, int){
			"marked": func(s *proxmoxsim.Server, vmid int) {
				s.EditConfig(vmid, proxmoxsim.Config{"description": "lease=" + string(backendtest.NewID())})
			},
			"unlocked": (*proxmoxsim.Server).Unlock,
			"deleted":  (*proxmoxsim.Server).RemoveGuest,
		} {
			t.Run(fmt.Sprint(flavor, "/", name), func(t *testing.T) {
				f := newFixture(t, flavor, proxmoxsim.Options{})
				f.injectCreateFault(proxmoxsim.Fault{Before: func(r proxmoxsim.Request) {
					f.sim.AddGuest(proxmoxsim.Guest{VMID: r.VMID, Node: proxmoxsim.Node2, Config: proxmoxsim.Config{"lock": "clone", "description": " qmclone temporary file"}})
					// A third observation proves that the first two retained the VMID.
					f.sim.InjectFault(proxmoxsim.Fault{Path: "/nodes/pve2/qemu/*/config", VMID: r.VMID, Nth: 3, Before: func(r proxmoxsim.Request) {
						f.assertCreateCount(1)
						resolveOwnership(f.sim, r.VMID)
					}})
				}})
				f.acquireGuest(nil)
				f.assertCreateCount(2)
			})
		}
	}
}
