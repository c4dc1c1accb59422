//go:build unix

package cli

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// readInForeground prevents a background job from being stopped for reading its terminal. The read
// waits until the job is in the foreground, and the remote command runs meanwhile.
func readInForeground(input io.Reader) io.Reader {
	if file, ok := input.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		signal.Ignore(syscall.SIGTTIN) // the read then fails with EIO
		return foregroundReader{file}
	}
	return input
}

type foregroundReader struct{ terminal *os.File }

func (r foregroundReader) Read(p []byte) (int, error) {
	const pollInterval = 200 * time.Millisecond
	for {
		n, err := r.terminal.Read(p)
		if !errors.Is(err, syscall.EIO) {
			return n, err
		}
		if _, err := unix.IoctlGetInt(int(r.terminal.Fd()), unix.TIOCGPGRP); err != nil {
			return 0, io.EOF // the terminal has been closed
		}
		time.Sleep(pollInterval)
	}
}
