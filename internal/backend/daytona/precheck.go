package daytona

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Precheck implements [engine.Backend]. A deletion follows, so it always reads the snapshot again.
func (c *connection) Precheck(ctx context.Context, request engine.PrecheckRequest) error {
	spec, err := c.checkIntent(ctx, request.Intent)
	if err != nil {
		return err
	}
	return c.checkSnapshot(ctx, spec.Snapshot)
}

// checkIntent returns the intent's spec if the credential may create it and the server enforces its allow list.
func (c *connection) checkIntent(ctx context.Context, intent lease.Intent) (Spec, error) {
	spec, err := convertSpec(intent.Spec)
	if err := cmp.Or(err, checkCreate(intent)); err != nil {
		return spec, err
	}
	identity, err := c.identifyCaller(ctx, cache.Cached)
	return spec, cmp.Or(err, c.checkOrganization(identity), identity.permissionErr, identity.checkAllowListEnforced(spec))
}

func (identity caller) checkAllowListEnforced(spec Spec) error {
	switch {
	case identity.isLegacyServer && len(spec.DomainAllowList) > 0:
		return errors.New("daytona.domain_allow_list would leave egress open: the server responds as Daytona v0.190, " +
			"which stores the list and does not enforce it; use network_allow_list or network_block_all")
	case identity.hasNetworkPolicy && len(spec.DomainAllowList)+len(spec.NetworkAllowList) > 0:
		return errors.New("the allow list would not be enforced: the organization's tier has a network policy that overrides the sandbox's; " +
			"remove the list, or upgrade the tier")
	}
	return nil
}

func (c *connection) checkSnapshot(ctx context.Context, ref string) error {
	if ref == "" {
		return nil
	}
	var snapshot struct {
		State string `json:"state"`
	}
	switch err := c.get(ctx, "/snapshots/"+url.PathEscape(ref), nil, &snapshot); {
	case isNotFound(err):
		return fmt.Errorf("the organization has no snapshot %q: check the name, or add the snapshot in Daytona (%w)", ref, err)
	case err != nil:
		return fmt.Errorf("reading the snapshot %q: %w", ref, err)
	case snapshot.State != "active":
		return fmt.Errorf("the snapshot %q is %q: activate it in Daytona, or wait until it is active", ref, c.Quote(snapshot.State))
	}
	return nil
}
