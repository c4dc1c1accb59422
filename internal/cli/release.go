package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

var releaseCommand = command{
	name: "release", operand: "[REF]",
	summary: "Delete the machine of one lease, or of several, and retire the ID",
	description: `Deletes only the lease's machine, regardless of the holder, proves that it is absent and
retires the ID permanently. If the machine was never observed, it waits for the settle time first. It is
safe to repeat, and resumes where it stopped. If a released lease's machine
still exists, it deletes that machine too.

Instead of REF, the selectors match the open leases that list would print. It releases them concurrently,
continues after a failure, and then exits with 1. --timeout applies to each lease.` + referenceHelp + ownerHelp,
	mutates: true, recordsReason: true, timeout: 10 * time.Minute,
	setup: setupRelease,
}

func setupRelease(cmd *cobra.Command) runFunc {
	var (
		flags       selectorFlags
		parallelism int
	)
	flags.addFlags(cmd)
	addParallelismFlag(cmd, &parallelism)
	allOwners := addAllOwnersFlag(cmd)
	cmd.Args = cobra.ArbitraryArgs
	return func(ctx context.Context, s *session) error {
		selector, err := flags.buildSelector(s.build.ListKinds())
		switch {
		case err != nil:
			return err
		case cmd.Flags().Changed("backend") && len(selector.Kinds) == 0:
			return usagef("--backend is empty")
		case len(s.args) == 1 && !flags.hasSelector() && len(selector.Kinds) == 0:
			return s.changeReferencedLease(ctx, *allOwners, func(ctx context.Context, a *app.App, before lease.Lease) (change, error) {
				return releaseLease(ctx, a.Engine, before)
			})
		case len(s.args) > 0:
			return usagef("release accepts one REF, or selectors and no REF")
		case !flags.hasSelector():
			return usagef("release requires a REF, or one of --label, --name, --user, --expires-within and --no-ttl")
		case slices.Contains(selector.Names, "*"):
			// Most likely "$PREFIX*" with an unset variable.
			return usagef("--name requires a prefix before the *")
		}
		return releaseSelectedLeases(ctx, s, selector, parallelism, *allOwners)
	}
}

func releaseLease(ctx context.Context, e *engine.Engine, before lease.Lease) (change, error) {
	l, err := e.Release(ctx, before.ID, reconcile.Release{})
	c := change{Result: l}
	switch {
	case l.OrphanFound && !before.Phase.IsOpen():
		c.detail = formatOrphanDeletion(e, before)
	case l.Phase == lease.Rejected:
		c.unchanged = before.Phase == lease.Rejected
		c.detail = fmt.Sprintf("The create of %s was rejected, so it has no machine and its ID can still be used.", formatTitle(before))
	case before.Phase == lease.Released, l.Reason == lease.Forgotten:
		c.unchanged, c.detail = true, formatEndedLease(l.Lease)
	case !e.DryRun:
		c.detail = fmt.Sprintf("Released %s (%s): %s is absent.", formatTitle(before), l.Reason, l.Describe())
	default:
		c.detail = fmt.Sprintf("Would delete %s if it exists, and retire %s permanently.", l.Describe(), formatTitle(before))
	}
	if l.OrphanFound && before.Phase.IsOpen() {
		c.detail += " " + selectTense(e, "Would also delete", "Also deleted") + " a machine that an earlier, rejected create had created."
	}
	c.detail = diagnostic.AppendWarnings(c.detail, l.Warnings)
	return c, err
}

// formatOrphanDeletion describes the deletion of a machine that the ledger recorded as absent.
func formatOrphanDeletion(e *engine.Engine, l lease.Lease) string {
	existsVerb, deleteVerb := selectTense(e, "exists", "existed"), selectTense(e, "Would delete", "Deleted")
	if l.Phase == lease.Rejected {
		return fmt.Sprintf("The create of %s was recorded as rejected, but a machine that it created %s. %s that machine. "+
			"The ID can still be used.", formatTitle(l), existsVerb, deleteVerb)
	}
	machine := l.Describe()
	if len(l.RejectedAttempts) > 0 {
		machine = "a machine from one of its attempts" // which may be at another address
	}
	return fmt.Sprintf("%s was recorded as released (%s) at %s, but %s still %s. %s that machine. The ID stays retired.",
		formatTitle(l), l.Reason, timestamp(l.ReleasedAt), machine, existsVerb, deleteVerb)
}

func formatEndedLease(l lease.Lease) string {
	if l.Reason == lease.Forgotten {
		return fmt.Sprintf("%s was forgotten at %s, and its clean-up is unverified. Nothing was changed.", formatTitle(l), timestamp(l.ReleasedAt))
	}
	return fmt.Sprintf("%s was released at %s (%s). Nothing was changed.", formatTitle(l), timestamp(l.ReleasedAt), l.Reason)
}
