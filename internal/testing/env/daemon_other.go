//go:build !linux

package env

import (
	"os/exec"
	"syscall"
)

// setParentDeathSignal is a no-op: only Linux can signal a child when its parent exits.
func setParentDeathSignal(*exec.Cmd, syscall.Signal) {}
