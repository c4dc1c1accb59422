//go:build unix

package reaper

import (
	"os"
	"os/exec"
	"strconv"
	"syscall"
)

const executableSuffix = ""

// detachProcess runs cmd in a new session, with none of the descriptors that this process inherited: a
// shell pipeline or flock(1) waits until every copy of its descriptor is closed.
func detachProcess(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	entries, _ := os.ReadDir("/dev/fd") // empty without procfs
	for _, entry := range entries {
		if descriptor, err := strconv.Atoi(entry.Name()); err == nil && descriptor > syscall.Stderr {
			syscall.CloseOnExec(descriptor)
		}
	}
}
