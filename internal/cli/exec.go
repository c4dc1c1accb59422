package cli

import (
	"context"
	"errors"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/remote"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
)

// The exit codes of exec itself. The last two are those that a shell returns for SIGINT and SIGPIPE.
const (
	exitExecFailure = 125
	exitInterrupted = 130
	exitBrokenPipe  = 141
)

var execCommand = command{
	name: "exec", operand: "REF [COMMAND...]",
	summary: "Run a command, or open a shell, on a lease's machine",
	description: `Checks that the machine belongs to the lease, runs the command on it with its arguments exactly as
given, and streams standard input, output and error. Flags end at -- or where the command begins.
With no command, on a terminal, it opens a shell. It waits up to --timeout for the machine to
respond; the command itself has no time limit.

It exits with the command's code, or 125 if it fails itself. Ctrl-C stops the command and exits 130.` + referenceHelp,
	timeout: defaultConnectTimeout,
	setup:   setupExec,
}

func setupExec(cmd *cobra.Command) runFunc {
	login, flags := addLoginFlags(cmd), cmd.Flags()
	tty := flags.BoolP("tty", "t", false, "allocate a terminal for the command")
	// These hidden flags accept `docker exec -it`, and the `-l USER` that rsync passes for USER@REF.
	flags.BoolP("interactive", "i", true, "")
	flags.StringVarP(&login.User, "login", "l", "", "")
	flags.Lookup("interactive").Hidden, flags.Lookup("login").Hidden = true, true
	flags.SetInterspersed(false)

	var commandArgs []string
	cmd.Args = func(_ *cobra.Command, args []string) (err error) {
		commandArgs, err = parseFlagsAfterReference(cmd, args)
		return err
	}
	return func(ctx context.Context, s *session) error {
		if len(s.args) == 0 {
			return usagef("exec requires a lease and a command, as in: exec REF ls -l")
		}
		p := backend.Process{Args: commandArgs, In: s.In, Out: s.Out, Err: s.Err}
		if !*tty && len(p.Args) > 0 {
			p.In = readInForeground(s.In)
		} else if p.Terminal = findTerminal(s.Streams); p.Terminal == nil {
			return usagef("--tty and a shell require a terminal; to run a script from standard input, use: exec REF sh")
		}
		return s.runProcess(ctx, *login, p)
	}
}

// parseFlagsAfterReference continues where flag parsing stopped, at REF, and returns the remote command's arguments.
func parseFlagsAfterReference(cmd *cobra.Command, args []string) ([]string, error) {
	flags := cmd.Flags()
	if len(args) == 0 {
		return nil, nil
	}
	if flags.ArgsLenAtDash() == 0 {
		return args[1:], nil
	}
	if err := flags.Parse(args[1:]); err != nil {
		return nil, cmd.FlagErrorFunc()(cmd, err)
	}
	if flags.Changed("help") {
		return nil, pflag.ErrHelp
	}
	return flags.Args(), nil
}

// An exitStatus is the exit code of a command that exec ran.
type exitStatus int

func (e exitStatus) Error() string { return "exit status " + strconv.Itoa(int(e)) }

func (s *session) runProcess(ctx context.Context, login backend.Login, p backend.Process) error {
	ctx, stop := trapHangup(ctx)
	defer stop()
	var code int
	err := s.useTarget(ctx, s.args[0], login, func(t *target) (err error) {
		code, err = retryConnect(ctx, t, func(m machine, timeout time.Duration) (int, error) { return m.Run(ctx, p, timeout) })
		return err
	})
	switch {
	case ctx.Err() != nil && !errors.Is(err, remote.ErrMayBeRunning):
		return exitStatus(exitInterrupted)
	case err != nil:
		return err
	}
	return exitStatus(code)
}

// finishExec is [session.finishCommand] for exec, whose exit code and standard output belong to the remote command.
func (s *session) finishExec(err error) int {
	if status, ok := errors.AsType[exitStatus](err); ok || err == nil {
		return int(status)
	}
	if e, ok := errors.AsType[*diagnostic.Error](err); ok && e.Code == diagnostic.CodeOutputFailed && errors.Is(err, syscall.EPIPE) {
		return exitBrokenPipe
	}
	s.Out = s.Err
	s.finishCommand(err)
	return exitExecFailure
}
