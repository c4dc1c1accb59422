package dockerenv

import (
	"context"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func newNamespaces() (*syscall.SysProcAttr, error) {
	if os.Geteuid() != 0 {
		return nil, fmt.Errorf("a Docker engine is %w to an unprivileged user: run as root", env.ErrUnavailable)
	}
	return &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID}, nil
}

// runInNetworkNamespace calls run on a thread in the engine's network namespace, to which its sockets then belong.
func (e *Engine) runInNetworkNamespace(run func() error) error {
	return env.RunInNetworkOf(e.daemon.PID(), run)
}

// terminateDockerd sends SIGTERM to dockerd. Its pid file refers to another PID namespace, so the
// kernel is queried for the process that listens on its socket.
func (e *Engine) terminateDockerd() error {
	conn, err := e.connect(context.Background())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	socket, err := conn.File()
	if err != nil {
		return err
	}
	defer func() { _ = socket.Close() }()
	peer, err := unix.GetsockoptUcred(int(socket.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return err
	}
	return unix.Kill(int(peer.Pid), unix.SIGTERM)
}
