package pgenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// Kill crashes the server: the postmaster and all its children receive SIGKILL, and have exited on return.
func (s *Server) Kill() error {
	// Each child leads a separate process group, so they are found by their parent, which is
	// suspended first so that it neither forks more children nor reacts to their exits.
	postmasterPID := s.daemon.PID()
	if err := suspendProcess(postmasterPID); err != nil {
		return fmt.Errorf("suspend the postmaster: %w", err)
	}
	var pids []int
	err := visitRunningProcesses(context.Background(), func(pid, parentPID int) error {
		if parentPID == postmasterPID {
			pids = append(pids, pid)
		}
		return nil
	})
	pids = append(pids, postmasterPID)
	for _, pid := range pids {
		if process, err := os.FindProcess(pid); err == nil {
			_ = process.Kill()
			_ = process.Release()
		}
	}
	s.daemon.Stop()
	// A server fails to start while a child of the previous server is attached to its shared memory.
	return errors.Join(err, env.WaitUntil(func(ctx context.Context) error {
		return visitRunningProcesses(ctx, func(pid, _ int) error {
			if slices.Contains(pids, pid) {
				return fmt.Errorf("process %d is still running", pid)
			}
			return nil
		})
	}))
}

func visitRunningProcesses(ctx context.Context, visit func(pid, parentPID int) error) error {
	table, err := exec.CommandContext(ctx, "ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "stat=").Output()
	if err != nil {
		return fmt.Errorf("list processes: %w", err)
	}
	for line := range strings.Lines(string(table)) {
		var pid, parentPID int
		var state string
		if _, err := fmt.Sscan(line, &pid, &parentPID, &state); err != nil {
			return fmt.Errorf("read %q from ps: %w", line, err)
		}
		if state[0] == 'Z' {
			continue
		}
		if err := visit(pid, parentPID); err != nil {
			return err
		}
	}
	return nil
}
