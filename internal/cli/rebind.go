package cli

import (
	"context"
	"fmt"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

var rebindCommand = command{
	name: "rebind", operand: "LEASE_ID",
	summary: "Accept a machine's changed identity or scope",
	description: `Records the identity and scope that the lease's machine has now, as after a snapshot rollback, a
restore or a new CA. The machine must still be at its address and have its complete marker. No
machine is changed, but a later destroy deletes this machine.`,
	mutates: true, timeout: time.Minute,
	setup: withoutFlags(changeLease(rebindLease)),
}

func rebindLease(ctx context.Context, a *app.App, before lease.Lease) (change, error) {
	after, changed, err := a.Engine.Rebind(ctx, before.ID)
	c := change{Result: after, unchanged: !changed}
	if c.unchanged {
		c.detail = fmt.Sprintf("%s matches %s already. Nothing was changed.", before.ID, after.Describe())
	} else {
		c.detail = fmt.Sprintf("%s %s from %s in %s to %s in %s.",
			selectTense(a.Engine, "Would rebind", "Rebound"), before.ID, before.Describe(), before.Scope, after.Describe(), after.Scope)
	}
	return c, err
}
