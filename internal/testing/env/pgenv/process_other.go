//go:build !unix

package pgenv

import (
	"errors"
	"os/exec"
)

// runAsNobody is a no-op: only Unix has root privileges to drop.
func runAsNobody(*exec.Cmd) {}

func suspendProcess(int) error { return errors.ErrUnsupported }
