package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/fleet"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

var historyCommand = command{
	name:    "history",
	summary: "List the changes to leases, newest first, with their actor and cause",
	description: `Lists each recorded change with its event, cause, actor, owner and reason, without calling any backend.
The selectors are those of list. They match the current state of leases, released and rejected ones included.`,
	setup: setupHistory,
}

type historyFlags struct {
	selectorFlags
	// since returns the earliest time, given the ledger's current time.
	since func(now time.Time) time.Time
}

func setupHistory(cmd *cobra.Command) runFunc {
	flags := historyFlags{since: func(time.Time) time.Time { return time.Time{} }}
	flags.addFlags(cmd)
	flags.addAllProjectsFlag(cmd)
	flags.addPoolFlag(cmd)
	usage := "omit changes before this `TIME`: a duration ago such as 7d, a UTC date, or an RFC 3339 time"
	cmd.Flags().Func("since", usage, func(text string) (err error) {
		flags.since, err = parseSince(text)
		return err
	})
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			return usagef("history accepts no argument: use --name NAME, or show LEASE_ID")
		}
		return nil
	}
	return func(ctx context.Context, s *session) error { return printHistory(ctx, s, flags) }
}

func parseSince(text string) (func(now time.Time) time.Time, error) {
	normalized := strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if parsed, err := time.Parse(layout, normalized); err == nil {
			return func(time.Time) time.Time { return parsed }, nil
		}
	}
	age, err := lease.ParseDuration(text)
	if err != nil {
		return nil, errors.New("expected a duration such as 2h or 7d, a date such as 2026-03-02, or an RFC 3339 time")
	}
	return func(now time.Time) time.Time { return now.Add(-age) }, nil
}

// eventJSON is the JSON encoding of a history entry, shared by all commands.
type eventJSON struct {
	Revision int64            `json:"revision"`
	At       timestamp        `json:"at"`
	Phase    lease.Phase      `json:"phase"`
	Event    *lease.EventKind `json:"event"`
	Cause    *lease.Cause     `json:"cause"`
	Reason   *string          `json:"reason"`
	Note     string           `json:"note"`
	Actor    actorJSON        `json:"actor"`
	Owner    *ownerJSON       `json:"owner"`
	entry    engine.HistoryEntry
}

func newEventJSON(e engine.HistoryEntry) eventJSON {
	return eventJSON{
		Revision: e.Revision, At: timestamp(e.At), Phase: e.Phase, Event: orNull(e.Event), Cause: orNull(e.Cause),
		Reason: orNull(e.Comment), Note: e.Note, Actor: newActorJSON(e.Actor), Owner: newOwnerJSON(e.Owner), entry: e,
	}
}

type historyRowJSON struct {
	LeaseID lease.ID    `json:"lease_id"`
	Name    *lease.Name `json:"name"`
	Project string      `json:"project"`
	eventJSON
}

func printHistory(ctx context.Context, s *session, flags historyFlags) error {
	selector, err := flags.buildSelector(s.build.ListKinds())
	if err != nil {
		return err
	}
	selector.All = true
	header := []string{"TIME", "LEASE ID", "NAME", "EVENT", "CAUSE", "PHASE", "ACTOR", "OWNER", "REASON"}
	rows := s.newRowWriter("events", appendIf(selector.AllProjects, header, "PROJECT"))
	return s.streamSelectedRows(ctx, selector, rows, "event", func(a *app.App, selector fleet.Selector, now time.Time) error {
		for e, err := range selector.StreamHistory(ctx, a.Ledger, flags.since(now), now) {
			if err != nil {
				return wrapLedgerError("", err)
			}
			row := historyRowJSON{e.Lease.ID, orNull(e.Lease.Name), e.Lease.Project.String(), newEventJSON(e.HistoryEntry)}
			cells := []string{
				row.At.String(), string(row.LeaseID), string(e.Lease.Name), string(e.Event), string(e.Cause), string(e.Phase),
				row.Actor.String(), e.Owner.String(), e.Comment,
			}
			if err := writeRow(rows, row, appendIf(selector.AllProjects, cells, row.Project)); err != nil {
				return err
			}
		}
		return nil
	})
}
