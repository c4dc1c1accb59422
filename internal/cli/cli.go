// Package cli implements the operator commands, which display and repair leases without Terraform's state.
//
// Standard output contains only a command's result. Prompts and progress go to standard
// error. The JSON forms and the exit codes are stable.
package cli

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
)

// commands are all of the commands. Each is declared in a separate file.
var commands = []command{
	listCommand,
	showCommand,
	historyCommand,
	extendCommand,
	execCommand,
	copyCommand,
	portForwardCommand,
	sshConfigCommand,
	releaseCommand,
	reapCommand,
	rebindCommand,
	forgetCommand,
	importCommand,
	migrateCommand,
	doctorCommand,
}

// Streams are a command's standard input, output and error.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// A session is one run of a command.
type session struct {
	Streams
	build app.Build

	// These store the flags that several commands share.
	json, verbose      bool
	ledger, project    string
	reason             string
	dryRun, skipPrompt bool
	timeout            time.Duration

	// progress is standard error, serialized for concurrent writes.
	progress io.Writer
	// jsonStarted means that standard output has the start of a JSON result, and so cannot include an error.
	jsonStarted bool
	// args are the command's arguments, without its flags.
	args []string
	// ledgerOptional is copied from [command].
	ledgerOptional bool
	// advisor formats errors. It stores the ledger's location once the settings have been read.
	advisor diagnostic.Advisor
}

// Run runs the command that args specifies, and returns the exit code.
func Run(ctx context.Context, build app.Build, args []string, stdio Streams) int {
	s := &session{Streams: stdio, build: build, advisor: build.Advisor, progress: &lockedWriter{w: stdio.Err}}
	root := s.newRoot()
	if len(args) == 0 {
		root.SetOut(s.Err)
		root.SetArgs([]string{"--help"})
		_ = root.Execute() // printing the help never fails
		return exitUsage
	}
	root.SetArgs(args)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		s.json = s.json || slices.Contains(args, "--json") // parsing may have stopped before --json
		return rewriteFlagError(cmd.Name(), err)
	})
	cmd, err := root.ExecuteContextC(ctx)
	if cmd.Name() == execCommand.name {
		return s.finishExec(err)
	}
	return s.finishCommand(err)
}

// An access determines whether a command may write, to the ledger or to a backend.
type access bool

const (
	readOnly  access = true
	readWrite access = false
)

func (s *session) openApp(mode access) (*app.App, error) {
	return s.build.Open(app.Settings{
		Ledger: orNull(s.ledger), Project: s.project, Comment: s.reason,
		ReadOnly: bool(mode), NoNewLedger: !s.ledgerOptional, NoProviderBlock: true,
	})
}

// withApp opens an [app.App], calls callback with it, and closes it.
func withApp[T any](s *session, mode access, callback func(*app.App) (T, error)) (result T, err error) {
	a, err := s.openApp(mode)
	if err != nil {
		return result, err
	}
	defer func() { _ = a.Close() }() // every commit is durable already
	s.advisor = a.Advisor
	result, err = callback(a)
	if a.Ledger.IsMissing() && !s.ledgerOptional {
		writeLine(s.Err, "The ledger %s does not exist. Unless nothing has been leased yet, check CRABBOX_LEDGER or --ledger.", a.Source)
	}
	return result, err
}
