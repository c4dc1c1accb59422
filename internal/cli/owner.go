package cli

import (
	"context"

	"github.com/spf13/cobra"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// ownerHelp is part of the help of each command that has --all-owners.
const ownerHelp = `

Unless a lease is specified by its ID, it must belong to the caller or have no owner. The caller is
CRABBOX_OWNER, or else the CI repository or USER@HOST. Another owner's lease is not changed, and
the exit code is 4.`

func addAllOwnersFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("all-owners", false, "also act on the leases of other owners")
}

// checkPrincipal rejects a lease of another principal, unless allOwners is set.
func checkPrincipal(l lease.Lease, caller lease.Principal, allOwners bool) error {
	if allOwners || l.Owner.IsZero() || l.Owner.Principal == caller {
		return nil
	}
	return diagnostic.NewConflictError(l.ID, diagnostic.OwnerMismatch, diagnostic.RemedyAllOwners,
		"%s belongs to %s, and this command runs as %s", formatTitle(l), l.Owner, caller)
}

// changeReferencedLease changes the lease that the operand refers to, if the caller is permitted to.
func (s *session) changeReferencedLease(ctx context.Context, allOwners bool, applyChange changeFunc) error {
	id, err := s.resolveOperand(ctx)
	if err != nil {
		return err
	}
	_, parseErr := lease.ParseID(s.args[0])
	return s.confirmAndChange(ctx, id, func(ctx context.Context, a *app.App, before lease.Lease) (change, error) {
		if err := checkPrincipal(before, a.Principal(), allOwners || parseErr == nil); err != nil {
			return change{}, err
		}
		return applyChange(ctx, a, before)
	})
}
