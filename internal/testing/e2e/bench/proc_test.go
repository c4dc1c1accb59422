//go:build bench && linux

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// readProcFile returns "" for a file of a process that has exited.
func readProcFile(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

// readProcField returns the value of the first "name: value" line.
func readProcField(path, name string) string {
	for line := range strings.Lines(readProcFile(path)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func readLoadAverage() string {
	fields := strings.Fields(readProcFile("/proc/loadavg"))
	return strings.Join(fields[:min(3, len(fields))], " ")
}

// requireDisk fails on tmpfs, where a ledger's syncs are no-ops.
func requireDisk(t *testing.T) {
	t.Helper()
	const tmpfsMagic = 0x01021994
	var fs syscall.Statfs_t
	env.Must(t, syscall.Statfs(t.TempDir(), &fs))
	if fs.Type == tmpfsMagic {
		t.Fatal("temporary files are stored in memory: set TMPDIR to a directory on a disk")
	}
}

// measurePeakMemory returns the peak memory of any provider process during workload, in megabytes. The
// kernel records the peak, so only memory allocated after the last sample is missed.
func measurePeakMemory(t *testing.T, stack *e2e.Fixture, workload func()) float64 {
	t.Helper()
	var (
		peakKiB int
		watcher sync.WaitGroup
		done    = make(chan struct{})
	)
	watcher.Go(func() {
		for tick := time.Tick(25 * time.Millisecond); ; {
			select {
			case <-done:
				return
			case <-tick:
				peakKiB = max(peakKiB, readProviderPeakKiB(stack.PID()))
			}
		}
	})
	func() {
		defer watcher.Wait()
		defer close(done)
		workload()
	}()
	if peakKiB == 0 {
		t.Fatal("no provider process was found in /proc")
	}
	return float64(peakKiB) * 1024 / 1e6
}

func readProviderPeakKiB(cliPID int) (peakKiB int) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", cliPID)) // the pattern is well formed
	for _, thread := range threads {
		for child := range strings.FieldsSeq(readProcFile(thread)) {
			// Until it has run exec, a child has the CLI's name and the CLI's memory.
			status := filepath.Join("/proc", child, "status")
			if !strings.HasPrefix(readProcField(status, "Name"), "terraform-prov") {
				continue
			}
			var kib int
			if _, err := fmt.Sscanf(readProcField(status, "VmHWM"), "%d kB", &kib); err == nil {
				peakKiB = max(peakKiB, kib)
			}
		}
	}
	return peakKiB
}
