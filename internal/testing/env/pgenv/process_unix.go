//go:build unix

package pgenv

import (
	"os/exec"
	"syscall"
)

func runAsNobody(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobodyID, Gid: nobodyID}}
}

func suspendProcess(pid int) error { return syscall.Kill(pid, syscall.SIGSTOP) }
