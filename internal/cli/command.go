package cli

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A command declares one operator command. To add one, write its file and list it in [commands].
type command struct {
	name string
	// operand is the name of the single argument, if the command accepts one.
	operand     string
	summary     string
	description string
	// mutates adds --dry-run and --yes.
	mutates bool
	// recordsReason adds --reason.
	recordsReason bool
	// timeout, if set, adds --timeout with this default.
	timeout time.Duration
	// ledgerOptional marks a command that is useful before a ledger exists. For any other, a
	// missing ledger most likely indicates a mistyped path.
	ledgerOptional bool
	// setup declares the command-specific flags, and returns the function to run once they are parsed. It may
	// also set Args, to replace the check for the one operand.
	setup func(*cobra.Command) runFunc
}

type runFunc func(context.Context, *session) error

// withoutFlags is the setup of a command that has no command-specific flags.
func withoutFlags(run runFunc) func(*cobra.Command) runFunc {
	return func(*cobra.Command) runFunc { return run }
}

func (s *session) newCommand(c command) *cobra.Command {
	cmd := &cobra.Command{
		Use: strings.TrimSpace(c.name + " " + c.operand), Short: c.summary, Long: c.description,
		ValidArgsFunction: cobra.NoFileCompletions,
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case c.operand == "" && len(args) > 0:
				return usagef("%s accepts no argument", c.name)
			case c.operand != "" && len(args) != 1:
				return usagef("%s requires exactly one %s", c.name, c.operand)
			}
			return nil
		},
	}
	if c.mutates {
		cmd.Flags().BoolVar(&s.dryRun, "dry-run", false, "print the planned changes, and perform no writes")
		cmd.Flags().BoolVarP(&s.skipPrompt, "yes", "y", false, "skip the confirmation prompt")
	}
	if c.recordsReason {
		cmd.Flags().Func("reason", "record this `TEXT` in the history", s.setReason)
	}
	if c.timeout > 0 {
		usage := "time out after this `DURATION` (default " + lease.FormatDuration(c.timeout) + ")"
		addDurationFlag(cmd, &s.timeout, "timeout", usage)
	}
	run := c.setup(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("ledger") && strings.TrimSpace(s.ledger) == "" {
			// Most likely an unset shell variable, which must not select the default ledger.
			return usagef("--ledger is empty")
		}
		s.args, s.ledgerOptional, s.timeout = args, c.ledgerOptional, cmp.Or(s.timeout, c.timeout)
		s.build.Log = newLogger(s.progress, s.verbose)
		return run(hclog.WithContext(cmd.Context(), s.build.Log), s)
	}
	return cmd
}

func addDurationFlag(cmd *cobra.Command, destination *time.Duration, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) (err error) {
		*destination, err = lease.ParseDuration(text)
		return err
	})
}

// parseLeaseID parses the operand as a lease ID.
func (s *session) parseLeaseID() (lease.ID, error) {
	id, err := lease.ParseID(s.args[0])
	if err != nil {
		return "", usagef("%s is not a lease ID: expected cbx_ and 12 hexadecimal digits", quoteArgument(s.args[0]))
	}
	return id, nil
}
