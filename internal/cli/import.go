package cli

import (
	"context"
	"fmt"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

var importCommand = command{
	name: "import", operand: "REF",
	summary: "Rebuild a lease's record from its machine's marker",
	description: `Finds the one machine that has the lease's marker and records it in the ledger, changing no
machine. The next apply then adopts it, or release deletes it. REF is LEASE_ID, which searches the
backends that the environment configures, or BACKEND/LEASE_ID, or BACKEND/LOCATION/LEASE_ID.`,
	mutates: true, timeout: 2 * time.Minute,
	ledgerOptional: true,
	setup:          withoutFlags(importLease),
}

func importLease(ctx context.Context, s *session) error {
	ref, err := lease.ParseRef(s.args[0])
	if err != nil {
		return usagef("%s is not LEASE_ID, BACKEND/LEASE_ID or BACKEND/LOCATION/LEASE_ID", quoteArgument(s.args[0]))
	}
	if ref.Kind != "" {
		kinds, err := parseChoices[lease.Kind]("the backend", []string{string(ref.Kind)}, s.build.ListKinds())
		if err != nil {
			return err
		}
		ref.Kind = kinds[0]
	}
	return s.confirmAndChange(ctx, ref.ID, func(ctx context.Context, a *app.App, before lease.Lease) (change, error) {
		if before.Phase.IsOpen() {
			detail := fmt.Sprintf("The ledger has %s already, as %s. Nothing was changed.", ref.ID, before.Describe())
			return change{Result: engine.Result{Lease: before}, unchanged: true, detail: detail}, nil
		}
		l, err := a.Engine.Import(ctx, ref.ID, a.ListSitesForImport(ref))
		return change{Result: l, detail: fmt.Sprintf("%s %s as %s in %s, for apply to adopt or release to delete.",
			selectTense(a.Engine, "Would import", "Imported"), ref.ID, l.Describe(), l.Scope)}, err
	})
}
