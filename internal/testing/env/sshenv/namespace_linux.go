package sshenv

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// newNamespaces runs sshd as an unprivileged user, which requires no system account or directory. It can
// mount its own /etc/passwd, and no process of a session remains after it or can signal one outside.
func newNamespaces() (*syscall.SysProcAttr, error) {
	return &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: os.Getgid(), Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN},
	}, nil
}
