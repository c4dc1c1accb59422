//go:build !unix

package kubeenv

import (
	"errors"
	"os/exec"
)

func (execStreams) run(*exec.Cmd) error { return errors.ErrUnsupported }

func getExitCode(exit *exec.ExitError) int { return exit.ExitCode() }
