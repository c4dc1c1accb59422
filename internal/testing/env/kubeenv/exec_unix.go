//go:build unix

package kubeenv

import (
	"encoding/json"
	"io"
	"os/exec"
	"syscall"

	"github.com/creack/pty"
)

// run starts the command in a new session, as runc does.
func (s execStreams) run(cmd *exec.Cmd) error {
	if s["resize"] != nil {
		return s.runOnTerminal(cmd)
	}
	cmd.SysProcAttr, cmd.Stdout, cmd.Stderr = &syscall.SysProcAttr{Setsid: true}, s["stdout"], s["stderr"]
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	go s.copyInput(input)
	return cmd.Run()
}

func (s execStreams) runOnTerminal(cmd *exec.Cmd) error {
	terminal, err := pty.Start(cmd)
	if err != nil {
		return err
	}
	defer func() { _ = terminal.Close() }()
	go s.copyInput(terminal)
	go func() {
		var size struct{ Width, Height uint16 }
		for sizes := json.NewDecoder(s["resize"]); sizes.Decode(&size) == nil; {
			_ = pty.Setsize(terminal, &pty.Winsize{Cols: size.Width, Rows: size.Height})
		}
	}()
	_, _ = io.Copy(s["stdout"], terminal) // the read fails with EIO when the command exits
	return cmd.Wait()
}

func getExitCode(exit *exec.ExitError) int {
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return exit.ExitCode()
}
