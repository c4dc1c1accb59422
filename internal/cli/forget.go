package cli

import (
	"context"
	"fmt"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

var forgetCommand = command{
	name: "forget", operand: "LEASE_ID",
	summary: "Retire an ID without proof that its machine is absent",
	description: `Archives the lease's record and retires its ID permanently, so that destroy
succeeds. It deletes nothing, and clean-up is unverified: check the backend manually. It fails
while the machine is visible. A backend that has not responded in half of --timeout is treated as
unreachable.`,
	mutates: true, recordsReason: true, timeout: 30 * time.Second,
	setup: withoutFlags(changeLease(forgetLease)),
}

func forgetLease(ctx context.Context, a *app.App, before lease.Lease) (change, error) {
	l, evidence, err := a.Engine.Forget(ctx, before.ID)
	if evidence == "" {
		return change{Result: l, unchanged: true, detail: formatEndedLease(l.Lease)}, err
	}
	return change{Result: l, detail: fmt.Sprintf("%s %s, deleting nothing. Clean-up is unverified: %s may still exist (%s).",
		selectTense(a.Engine, "Would forget", "Forgot"), l.ID, l.Describe(), evidence)}, err
}
