//go:build linux

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

// applyWithPausedClone applies "a", and calls callback while its clone is paused.
func (f leaseFixture) applyWithPausedClone(callback func()) Result {
	f.Helper()
	gate := f.pve.PauseAt(proxmoxsim.CloneStub)
	defer gate.Open()
	f.pve.InjectFault(proxmoxsim.Fault{Method: "GET", Path: "/nodes/*/tasks/*/status", After: func(proxmoxsim.Request) { callback() }})
	f.Configure(FormatFixedLease("a", idA, plainVM))
	return f.Apply()
}

func TestSignal_InterruptSavesLease(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyWithPausedClone(func() { f.Signal(syscall.SIGINT) }).AssertFails("lease_not_ready", "interrupted")
		f.AssertState("a")
		f.Destroy().AssertOK("1 destroyed")
		f.assertVMCounts(1, 0)
	})
}

func TestSignal_GroupSIGTERMSavesEveryLease(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		const leaseCount = 10
		f.Env["CRABBOX_PROXMOX_MAX_PARALLEL_CLONES"] = fmt.Sprint(leaseCount)
		gate := f.pve.PauseAt(proxmoxsim.CloneStub)
		var group atomic.Int64
		f.pve.InjectFault(proxmoxsim.Fault{Path: clonePath, Nth: leaseCount, After: func(proxmoxsim.Request) {
			if pid := f.PID(); pid != 0 {
				group.Store(int64(pid))
				f.SignalGroup(syscall.SIGTERM)
			}
		}})
		f.Configure(FormatFixedLease("a", `format("cbx_%012x", count.index)`, fmt.Sprint("count = ", leaseCount), plainVM))
		result := f.Apply()
		gate.Open()
		result.AssertFails("interrupted")
		if savedCount, remaining := len(f.ReadState()), listGroupMembers(int(group.Load())); savedCount != leaseCount || len(remaining) > 0 {
			f.Fatalf("state has %d leases of %d, and %v are still running", savedCount, leaseCount, remaining)
		}
		f.Destroy().AssertOK()
		f.assertVMCounts(leaseCount, 0)
	})
}

func TestSignal_RefreshReportsInterrupt(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyVM()
		ended := make(chan struct{})
		defer close(ended)
		var interrupt sync.Once
		f.pve.InjectFault(proxmoxsim.Fault{Method: "GET", Times: proxmoxsim.Always, After: func(proxmoxsim.Request) {
			interrupt.Do(func() { f.Signal(syscall.SIGINT) })
			<-ended
		}})
		if result := f.RunCLI("plan").AssertFails("Error: interrupted"); result.Contains("_unavailable") {
			f.Errorf("an interrupt was reported as an outage:\n%s", result.Output)
		}
	})
}

func TestSignal_KilledApplyResumesInNewDirectory(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyWithPausedClone(f.Kill).AssertKilled()
		f.Fixture = f.NewSibling()
		f.applyVM()
		f.assertAcquiredAndRunning("a")
	})
}

func TestProvider_ExitsWithCLI(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		groups := make(chan int, 1)
		f.applyWithPausedClone(func() {
			if group := f.PID(); len(listGroupMembers(group)) >= 2 {
				groups <- group
			}
			f.Signal(syscall.SIGKILL)
		}).AssertKilled()
		if len(groups) == 0 {
			f.Fatal("the provider was not observed running")
		}
		group := <-groups
		f.Must(env.WaitUntil(func(context.Context) error {
			if remaining := listGroupMembers(group); len(remaining) > 0 {
				return fmt.Errorf("still running: %v", remaining)
			}
			return nil
		}))
		f.Apply().AssertOK()
		f.assertAcquiredAndRunning("a")
	})
}

// listGroupMembers lists the running processes of a process group.
func listGroupMembers(group int) (names []string) {
	files, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, file := range files {
		data, _ := os.ReadFile(file) // the process may have just exited
		name, rest, _ := strings.Cut(string(data), ") ")
		if fields := strings.Fields(rest); len(fields) > 2 && fields[0] != "Z" && fields[2] == fmt.Sprint(group) {
			names = append(names, name)
		}
	}
	return names
}
