// Package ssh runs a process on a machine through the system's ssh, so that the operator's keys,
// agent and configuration apply.
package ssh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// ExitFailed is ssh's exit code when it fails, and also when it receives no exit code.
const ExitFailed = 255

// noSharedConnection is set because a shared connection remains connected to the machine that had the address when it was opened.
const noSharedConnection = "ControlPath=none"

var (
	// Hosts and users are read from backends and guests. These patterns exclude options and shell syntax.
	hostPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:-]*$`)
	userPattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._@#-]*$`)

	transientPattern = regexp.MustCompile(`Connection (refused|reset|closed)|timed out|No route to host|Network is unreachable|` +
		`Host is down|closed by remote host|Broken pipe|kex_exchange_identification`)
	// quoteEscaper also places backslashes outside the quotes, where fish parses them as sh does.
	quoteEscaper = strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`)
)

// A Host is an SSH server, with its login settings.
type Host struct {
	Address string
	// Port and User are optional, and default to ssh's configuration.
	Port uint16
	User string
	// UserIsSecret omits the user from the process list and from errors. ssh's messages are then
	// not printed, and neither is the process's standard error, which they are mixed with.
	UserIsSecret bool
	// KeyName names the file in which the host's key is pinned on first use. Without it, the
	// operator's known hosts apply.
	KeyName string
	// Options are set by the operator, and take precedence.
	Options []string
}

// Run runs the process, or the user's shell on a terminal. If the server sent no exit code, it returns 255.
func (h Host) Run(ctx context.Context, p backend.Process) (int, error) {
	return h.runWithLog(ctx, p, io.Discard)
}

// runWithLog runs the process and copies ssh's standard error to log, even if the user is secret.
func (h Host) runWithLog(ctx context.Context, p backend.Process, log io.Writer) (int, error) {
	args, cleanUp, err := h.buildArguments(p)
	if err != nil {
		return 0, err
	}
	defer cleanUp()
	cmd, err := newCommand(ctx, args, p.Terminal != nil)
	if err != nil {
		return 0, err
	}
	var stderr backend.Tail
	cmd.Stdout, cmd.Stderr = p.Out, io.MultiWriter(&stderr, log, p.Err)
	if h.UserIsSecret {
		cmd.Stderr = io.MultiWriter(&stderr, log)
	}
	if err := connectInput(cmd, p); err != nil {
		return 0, err
	}
	err = cmd.Run()
	switch code := cmd.ProcessState.ExitCode(); {
	case ctx.Err() != nil:
		return 0, ctx.Err()
	case code < 0:
		return 0, fmt.Errorf("running ssh: %w", err)
	case code == ExitFailed && stderr.String() != "":
		return 0, h.classifyFailure(stderr.String())
	default:
		return code, nil
	}
}

func newCommand(ctx context.Context, args []string, interactive bool) (*exec.Cmd, error) {
	program, err := exec.LookPath("ssh")
	if err != nil {
		return nil, fmt.Errorf("install OpenSSH's client: %w", err)
	}
	if !interactive && runtime.GOOS != "windows" {
		// Ctrl-C reaches ssh too, which must continue to run and forward the output of the command while that stops.
		program, args = "/bin/sh", append([]string{"-c", `trap "" HUP INT TERM; exec "$0" "$@"`, program}, args...)
	}
	cmd := exec.CommandContext(ctx, program, args...)
	if interactive && runtime.GOOS != "windows" {
		// A killed ssh would leave the terminal raw.
		cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, time.Second
	}
	return cmd, nil
}

// connectInput copies the input itself, since [exec.Cmd] would wait for its end after ssh has exited.
func connectInput(cmd *exec.Cmd, p backend.Process) error {
	if p.Terminal != nil {
		cmd.Stdin = p.In
		return nil
	}
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(pipe, p.In) // a command need not read all of its input
		_ = pipe.Close()
	}()
	return nil
}

func (h Host) validate() error {
	switch {
	case !hostPattern.MatchString(h.Address):
		return errors.New("the machine's address is not a host name or an IP address")
	case h.User != "" && !userPattern.MatchString(h.User):
		return errors.New("the user is not a login name: it may have letters, digits and . _ @ # -")
	}
	return nil
}

// buildArguments relies on ssh using the first value that it receives for each option.
func (h Host) buildArguments(p backend.Process) (args []string, cleanUp func(), _ error) {
	if err := h.validate(); err != nil {
		return nil, nil, err
	}
	var pinning []string
	if h.KeyName != "" {
		if err := h.createKeyFile(); err != nil {
			return nil, nil, err
		}
		pinning = h.listPinningOptions("accept-new")
	}
	for _, option := range slices.Concat(h.Options, pinning, []string{
		"LogLevel=ERROR", "ConnectTimeout=10", "ServerAliveInterval=15", "ServerAliveCountMax=8", "RemoteCommand=none", noSharedConnection,
	}) {
		args = append(args, "-o", option)
	}
	if h.Port != 0 {
		args = append(args, "-p", strconv.Itoa(int(h.Port)))
	}
	cleanUp = func() {}
	if h.UserIsSecret {
		config, err := h.writeConfig()
		if err != nil {
			return nil, nil, err
		}
		args, cleanUp = append(args, "-F", config), func() { _ = os.Remove(config) }
	} else if h.User != "" {
		args = append(args, "-l", h.User)
	}
	terminalFlag := "-T"
	if p.Terminal != nil {
		terminalFlag = "-t"
	}
	if args = append(args, terminalFlag, "--", h.Address); len(p.Args) > 0 {
		args = append(args, buildCommandLine(p.Args))
	}
	return args, cleanUp, nil
}

// buildCommandLine quotes args for the user's login shell. Every word is quoted, as zsh expands even "=word".
func buildCommandLine(args []string) string {
	line := "exec"
	for _, arg := range args {
		line += " '" + quoteEscaper.Replace(arg) + "'"
	}
	return line
}

func (h Host) classifyFailure(stderr string) error {
	if h.UserIsSecret {
		stderr = lease.Secrets{"user": h.User}.Redact(stderr)
	}
	err := fmt.Errorf("ssh to %s failed: %s", h.Address, backend.Quote(stderr))
	// A jump host's failure is followed by "Connection closed", so that is checked last.
	switch unverified := strings.Contains(stderr, "Host key verification failed"); {
	case unverified && h.KeyName != "" && strings.Contains(strings.ToLower(stderr), strings.ToLower(h.keyAlias())):
		return h.NewKeyMismatchError()
	case unverified:
		return err
	case strings.Contains(stderr, "Permission denied ("):
		return engine.MarkDenied(err)
	case transientPattern.MatchString(stderr):
		return engine.MarkTransient(err)
	}
	return err
}
