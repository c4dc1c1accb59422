package env

import (
	"os/exec"
	"syscall"
)

func setParentDeathSignal(cmd *exec.Cmd, signal syscall.Signal) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = signal
	// Ctrl-C must reach only this process, so that it can stop its daemons in order.
	cmd.SysProcAttr.Setpgid = true
}
