package backend

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// An Executor runs programs on a machine.
type Executor interface {
	// Exec connects, runs the process, and returns its exit code once its output has ended. Cancelling
	// ctx closes the connection, which may leave the process running.
	//
	// The error is an [engine.BusyError] or [engine.TransientError] if the machine may be reachable later. That
	// does not indicate that the process never started: package remote determines that.
	Exec(ctx context.Context, login Login, p Process) (int, error)
	ExecTraits() ExecTraits
}

// ExecTraits describe an [Executor]'s transport.
type ExecTraits struct {
	// ReportsExitCode means that Exec returns the process's own exit code or an error, and that the
	// process leads its own process group.
	ReportsExitCode bool
	// DropsOutputAtExit means that output still in transit can be lost once the process has exited.
	DropsOutputAtExit bool
}

// A Login describes which machine to log in to, and how.
type Login struct {
	// Lease is a fresh inspection result, whose Machine is verified to belong to the lease.
	Lease engine.Result
	// User and SSHOptions are set by the operator. A backend returns an error for one that it does not support.
	User       string
	SSHOptions []string
}

// A Process is a program to run on a machine, and its streams.
type Process struct {
	// Args may be empty if Terminal is set, for an interactive shell.
	Args     []string
	In       io.Reader
	Out, Err io.Writer
	// Terminal, if set, is the device that In and Out refer to, and requests a pseudo-terminal.
	Terminal Terminal
}

// A Terminal is the operator's terminal.
type Terminal interface {
	// MakeRaw forwards every key, Ctrl-C too, until restore is called.
	MakeRaw() (restore func(), err error)
	// WatchSize returns a channel that receives the initial size and each change, and is closed when ctx ends.
	WatchSize(ctx context.Context) <-chan TerminalSize
}

// A TerminalSize is in characters.
type TerminalSize struct{ Width, Height uint16 }

// ContainerArgs returns Args, or else the arguments of an interactive shell, since a container has no login shell.
func (p Process) ContainerArgs() []string {
	if len(p.Args) > 0 {
		return p.Args
	}
	return []string{"sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"}
}

// A WriterFunc is a function that implements [io.Writer].
type WriterFunc func([]byte) (int, error)

func (w WriterFunc) Write(p []byte) (int, error) { return w(p) }

const tailBytes = 4096

// A Tail retains the last bytes written to it, for an error message. It is safe for concurrent use.
type Tail struct {
	mu        sync.Mutex
	text      []byte
	truncated bool
}

func (t *Tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	if excessBytes := len(t.text) - tailBytes; excessBytes > 0 {
		t.text, t.truncated = append(t.text[:0], t.text[excessBytes:]...), true
	}
	return len(p), nil
}

// String returns the last three lines. It never starts in the middle of a line, where a secret that
// was truncated would no longer be redacted.
func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	lines := strings.Split(strings.TrimSpace(string(t.text)), "\n")
	if t.truncated {
		lines = lines[1:]
	}
	return strings.Join(lines[max(0, len(lines)-3):], "\n")
}

// IsTemporary reports whether err is an [engine.BusyError] or [engine.TransientError].
func IsTemporary(err error) bool {
	_, busy := errors.AsType[*engine.BusyError](err)
	_, transient := errors.AsType[*engine.TransientError](err)
	return busy || transient
}
