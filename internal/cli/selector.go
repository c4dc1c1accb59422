package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/fleet"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// selectorFlags are shared by list, history and release.
type selectorFlags struct {
	labels, names, users, backends []string
	expiresWithin                  time.Duration
	noTTL, allProjects             bool
	pool                           lease.PoolName
	cmd                            *cobra.Command
}

func (flags *selectorFlags) addFlags(cmd *cobra.Command) {
	flags.cmd = cmd
	flagSet := cmd.Flags()
	flagSet.StringArrayVar(&flags.labels, "label", nil, "select leases that have this `KEY=VALUE`, or several joined by commas")
	flagSet.StringArrayVar(&flags.names, "name", nil, "select leases with this `NAME`, or a prefix that ends in *")
	flagSet.StringArrayVar(&flags.users, "user", nil, "select leases that this `USER` created, as list prints it")
	addDurationFlag(cmd, &flags.expiresWithin, "expires-within", "select open leases with at most this `DURATION` remaining")
	flagSet.BoolVar(&flags.noTTL, "no-ttl", false, "select leases with no deadline")
	flagSet.StringSliceVar(&flags.backends, "backend", nil, "exclude leases that are not on this `BACKEND`")
}

func (flags *selectorFlags) addAllProjectsFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&flags.allProjects, "all-projects", "A", false, "include every project, and add the column PROJECT")
}

// hasSelector reports whether a selector was given. --backend only restricts another selector.
func (flags *selectorFlags) hasSelector() bool {
	return len(flags.labels)+len(flags.names)+len(flags.users) > 0 || flags.expiresWithin > 0 || flags.noTTL
}

// buildSelector does not set Project, which is known only once the settings have been read.
func (flags *selectorFlags) buildSelector(kinds []string) (s fleet.Selector, err error) {
	s = fleet.Selector{ExpiresWithin: flags.expiresWithin, NoTTL: flags.noTTL, AllProjects: flags.allProjects, Pool: flags.pool}
	if s.AllProjects && flags.cmd.Flags().Changed("project") {
		return s, usagef("specify --project or --all-projects, not both")
	}
	if s.NoTTL && s.ExpiresWithin > 0 {
		return s, usagef("no lease can match both --no-ttl and --expires-within")
	}
	if s.Kinds, err = parseChoices[lease.Kind]("--backend", flags.backends, kinds); err != nil {
		return s, err
	}
	for _, text := range flags.names {
		pattern, err := fleet.ParseNamePattern(text)
		if err != nil {
			return s, usagef("--name %v", err)
		}
		s.Names = append(s.Names, pattern)
	}
	for _, text := range flags.users {
		if strings.TrimSpace(text) == "" {
			return s, usagef("--user is empty")
		}
		s.Users = append(s.Users, strings.TrimSpace(text))
	}
	s.LabelLists, err = parseLabelLists(flags.labels)
	return s, err
}

func parseLabelLists(texts []string) (lists []fleet.LabelList, _ error) {
	firstValues := map[string]string{}
	for _, text := range texts {
		list, err := fleet.ParseLabelList(text)
		if err != nil {
			return nil, usagef("--label %s %v", quoteArgument(text), err)
		}
		key, value, _ := strings.Cut(string(list), "=")
		value, _, _ = strings.Cut(value, ",")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if earlierValue, isRepeated := firstValues[key]; isRepeated && earlierValue != value {
			return nil, usagef("--label specifies two values for %s, and a lease must match every label", quoteArgument(key))
		}
		firstValues[key], lists = value, append(lists, list)
	}
	return lists, nil
}

// streamSelectedRows prints the rows that write produces for a selector in the run's project.
func (s *session) streamSelectedRows(
	ctx context.Context, selector fleet.Selector, rows *rowWriter, rowType string, write func(*app.App, fleet.Selector, time.Time) error,
) error {
	_, err := withApp(s, readOnly, func(a *app.App) (none struct{}, _ error) {
		selector.Project = a.Engine.Project
		now, err := a.Ledger.Now(ctx)
		if err != nil {
			return none, wrapLedgerError("", err)
		}
		if err := write(a, selector, now); err != nil || rows.rowCount > 0 {
			return none, err
		}
		return none, s.explainNoMatch(ctx, a, selector, now, rowType)
	})
	if err != nil {
		return err
	}
	return rows.finishList()
}

// explainNoMatch reports the ledger and project that had no match. It rejects a label that matches nothing only because of an extra space or comma.
func (s *session) explainNoMatch(ctx context.Context, a *app.App, selector fleet.Selector, now time.Time, rowType string) error {
	switch hasNearMatch, err := selector.HasNearMatch(ctx, a.Ledger, now); {
	case err != nil:
		return wrapLedgerError("", err)
	case hasNearMatch:
		return usagef("--label matches no lease, but would without its extra spaces or commas: write KEY=VALUE,KEY=VALUE")
	case s.json || a.Ledger.IsMissing():
	case selector.AllProjects:
		writeLine(s.Err, "No %s matches in the ledger %s.", rowType, a.Source)
	default:
		writeLine(s.Err, "No %s matches in project %s of the ledger %s.%s", rowType, selector.Project, a.Source, formatProjectHint(ctx, a, selector))
	}
	return nil
}

// formatProjectHint lists the other projects that have a match, since a command does not read the provider block.
func formatProjectHint(ctx context.Context, a *app.App, selector fleet.Selector) string {
	projects, err := selector.ListOtherProjects(ctx, a.Ledger, time.Now())
	if err != nil || len(projects) == 0 {
		return ""
	}
	return fmt.Sprintf(" Set --project or %s to a project that has a matching lease: %.200s.", app.ProjectVar, strings.Join(projects, ", "))
}

func parseChoices[T ~string](description string, values, choices []string) (selected []T, err error) {
	for _, text := range values {
		name := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(text)), "-", "_")
		if !slices.Contains(choices, name) {
			return nil, usagef("%s %s is not one of %s", description, quoteArgument(text), strings.Join(choices, ", "))
		}
		selected = append(selected, T(name))
	}
	return selected, nil
}
