package daytonav2

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

var sandboxPermissions = []string{"read:sandboxes", "write:sandboxes", "delete:sandboxes"}

// An apiKey describes the credential.
type apiKey struct {
	Project     uuid.UUID `json:"project_id"`
	Permissions []string  `json:"project_permissions"`
	Context     struct {
		Organization uuid.UUID `json:"org_id"`
	} `json:"context"`
}

// scope includes the project, since a key of another project receives a 404 for a sandbox that exists.
func (k apiKey) scope() lease.Scope {
	return lease.Scope(fmt.Sprintf("%s/%s", k.Context.Organization, k.Project))
}

func (c *connection) describeKey(ctx context.Context, age cache.Age) (apiKey, error) {
	return c.keys.Get(ctx, struct{}{}, age, func() (key apiKey, _ error) {
		if err := c.get(ctx, "/api-keys/current", nil, &key); err != nil {
			return key, fmt.Errorf("checking the Daytona API key: %w", err)
		}
		if key.Project == uuid.Nil || key.Context.Organization == uuid.Nil {
			return key, errors.New("the response does not describe a project key of Daytona's v2 API: check the endpoint")
		}
		return key, nil
	})
}

// Scope implements [engine.Backend].
func (c *connection) Scope(ctx context.Context, _ lease.Location) (lease.Installation, error) {
	key, err := c.describeKey(ctx, cache.Fresh)
	if err != nil {
		return lease.Installation{}, err
	}
	return lease.Installation{Scope: key.scope()}, nil
}

// Diagnose implements [backend.Connection].
func (c *connection) Diagnose(ctx context.Context) []backend.Check {
	key, err := c.describeKey(ctx, cache.Fresh)
	reachCheck := backend.NewCheck("reach", c.Endpoint+" accepts the API key", err)
	if err != nil {
		return []backend.Check{reachCheck}
	}
	orgLimits, limitsErr := c.getLimits(ctx, key)
	_, searchErr := c.Find(ctx, engine.Query{ID: lease.NewRandomID()})
	return []backend.Check{
		reachCheck,
		backend.NewCheck("scope", fmt.Sprintf("organization %s, project %s", key.Context.Organization, key.Project), nil),
		backend.NewCheck("rights", "the API key may create and delete sandboxes", common.CheckPermissions(key.Permissions, sandboxPermissions...)),
		backend.NewCheck("limits", "the longest ttl is "+lease.FormatDuration(orgLimits.maxTTL()), limitsErr),
		backend.NewCheck("inventory", "sandboxes can be searched", searchErr),
	}
}
