package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

var extendCommand = command{
	name: "extend", operand: "REF",
	summary: "Move a named lease's deadline to now plus --ttl",
	description: `Renews a crabbox_lease, with no prompt: its deadline becomes now plus --ttl, in the ledger and
on a backend that deletes machines automatically. A machine that was stopped at its deadline is started
again. It rejects a fixed lease, and one that its backend has expired.` + referenceHelp + ownerHelp,
	mutates: true, recordsReason: true, timeout: 2 * time.Minute,
	setup: setupExtend,
}

func setupExtend(cmd *cobra.Command) runFunc {
	var ttl time.Duration
	addDurationFlag(cmd, &ttl, "ttl", "the `DURATION` from now until the new deadline (required)")
	allOwners := addAllOwnersFlag(cmd)
	return func(ctx context.Context, s *session) error {
		if ttl == 0 {
			return usagef("extend requires --ttl, such as --ttl 8h")
		}
		s.skipPrompt = true
		return s.changeReferencedLease(ctx, *allOwners, func(ctx context.Context, a *app.App, before lease.Lease) (change, error) {
			return extendLease(ctx, a, before, ttl)
		})
	}
}

func extendLease(ctx context.Context, a *app.App, before lease.Lease, ttl time.Duration) (change, error) {
	l, err := a.Engine.Update(ctx, before.ID, reconcile.Update{Renew: true, TTL: ttl})
	if err != nil {
		return change{}, err
	}
	l.Warnings = append(l.Warnings, a.EnsureReaper(l)...)
	detail := fmt.Sprintf("%s the deadline of %s to %s.", selectTense(a.Engine, "Would move", "Moved"), formatTitle(before), timestamp(l.Deadline))
	switch {
	case before.Deadline.IsZero():
		detail += " It had no deadline."
	case l.Deadline.Before(before.Deadline):
		detail += fmt.Sprintf(" That is earlier than its previous deadline, %s.", timestamp(before.Deadline))
	}
	return change{Result: l, detail: diagnostic.AppendWarnings(detail, l.Warnings)}, nil
}
