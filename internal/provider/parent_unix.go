//go:build !windows

package provider

import (
	"os"
	"time"
)

// watchParent returns a function that blocks until the process that started this one has exited.
// The plugin library does not detect that, and an idle orphan process would continue to run.
func watchParent() (wait func()) {
	parent := os.Getppid()
	return func() {
		for os.Getppid() == parent {
			time.Sleep(200 * time.Millisecond)
		}
	}
}
