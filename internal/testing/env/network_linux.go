package env

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// RunInNetworkOf calls run on a thread in a process's network namespace, to which its sockets then belong.
func RunInNetworkOf(pid int, run func() error) error {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		return err
	}
	defer func() { _ = namespace.Close() }()
	result := make(chan error)
	go func() {
		// The thread is never unlocked, so it ends with this goroutine and serves no other.
		runtime.LockOSThread()
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			result <- fmt.Errorf("enter the network of process %d: %w", pid, err)
			return
		}
		result <- run()
	}()
	return <-result
}
