package cli

import (
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func init() {
	cobra.EnableCaseInsensitive = true
	cobra.EnableCommandSorting = false
}

// newRoot builds the tree of commands. Cobra's errors repeat arguments, which may contain a
// password, so this package validates every argument.
func (s *session) newRoot() *cobra.Command {
	var printVersion bool
	root := &cobra.Command{
		Use: app.Name,
		Long: `A Terraform and OpenTofu provider that leases exactly one machine per lease ID. Run manually,
it displays and repairs leases. It reads the provider's environment variables and requires no state.

Exit codes: 0 success, 1 failure, 2 usage, 3 settings, 4 conflict or not found.`,
		SilenceErrors: true, SilenceUsage: true, SuggestionsMinimumDistance: 2,
		Args: cobra.ArbitraryArgs,
		RunE: func(root *cobra.Command, args []string) error {
			switch {
			case printVersion:
				return s.printReport(versionReport{Version: s.build.Version})
			case len(args) == 0:
				return usagef("specify a command")
			}
			return newUnknownCommandError(root, args[0])
		},
	}
	root.SetOut(s.Out)
	root.SetErr(s.Err)

	flags := root.PersistentFlags()
	flags.StringVar(&s.ledger, "ledger", "", "the ledger: an absolute `PATH` or a postgres:// URL (default $CRABBOX_LEDGER)")
	flags.Func("project", "the `PROJECT` of names and selectors (default $CRABBOX_PROJECT, or else default)", func(text string) error {
		project, err := lease.ParseProject(text)
		s.project = project.String()
		return err
	})
	flags.BoolVar(&s.json, "json", false, "print the result, or the error, as JSON")
	flags.BoolVar(&s.verbose, "verbose", false, "write the debug log to standard error")
	root.Flags().BoolVar(&printVersion, "version", false, "print the version")
	root.InitDefaultHelpFlag()

	for _, c := range commands {
		cmd := s.newCommand(c)
		root.AddCommand(cmd)
		// To find the command's name after a flag, cobra must determine whether the flag requires a value.
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if root.Flags().Lookup(flag.Name) == nil {
				hiddenFlag := *flag
				hiddenFlag.Hidden = true
				root.Flags().AddFlag(&hiddenFlag)
			}
		})
	}
	return root
}

type versionReport struct {
	Version string `json:"version"`
}

func (r versionReport) write(w io.Writer) { writeLine(w, "%s %s", app.Name, r.Version) }

func newUnknownCommandError(root *cobra.Command, name string) error {
	if suggestions := root.SuggestionsFor(name); name != "" && len(suggestions) > 0 {
		return usagef("unknown command %s (did you mean %s?)", quoteArgument(name), strings.Join(suggestions, " or "))
	}
	return usagef("unknown command %s", quoteArgument(name))
}
