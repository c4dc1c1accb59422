package app

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/adrg/xdg"
	"github.com/hashicorp/go-hclog"
	"github.com/shirou/gopsutil/v4/process"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A Build is the configuration that is constant for the process's lifetime.
type Build struct {
	Version string
	Drivers []backend.Driver
	Env     backend.Env
	Log     hclog.Logger
	// Environ lists the variables of Env as KEY=VALUE, including those that are empty.
	Environ []string
	// Executable is the path of this program. Without it, no background reaper is started.
	Executable string
	// StateDirectory contains the default ledger, and the files of the background reapers.
	StateDirectory string
	// ParentArgs, if set, returns the command line of the parent process.
	ParentArgs func() []string
	// Advisor formats errors until an [App] is open.
	Advisor diagnostic.Advisor
}

// NewBuild describes the current process.
func NewBuild(version string, drivers []backend.Driver) Build {
	b := Build{Version: version, Drivers: drivers, Env: os.Getenv, Environ: os.Environ(), ParentArgs: readParentArgs}
	b.StateDirectory = filepath.Join(xdg.StateHome, Name)
	b.Executable, _ = os.Executable() // empty on failure
	if _, err := exec.LookPath(Name); err != nil {
		b.Advisor.Executable = b.Executable
	}
	return b
}

func readParentArgs() []string {
	parent := process.Process{Pid: int32(os.Getppid())} //nolint:gosec // a process ID fits
	args, _ := parent.CmdlineSlice()                    // empty if the parent has exited
	return args
}

// FindDriver returns the driver of a kind, if this release has one.
func (b Build) FindDriver(kind lease.Kind) (backend.Driver, bool) {
	for _, driver := range b.Drivers {
		if driver.Kind == kind {
			return driver, true
		}
	}
	return backend.Driver{}, false
}

// ListKinds returns the names of the backends, sorted.
func (b Build) ListKinds() []string {
	kinds := make([]string, len(b.Drivers))
	for i, driver := range b.Drivers {
		kinds[i] = string(driver.Kind)
	}
	slices.Sort(kinds)
	return kinds
}
