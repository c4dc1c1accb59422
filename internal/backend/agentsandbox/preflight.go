package agentsandbox

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// A permission is a verb on a resource.
type permission struct {
	verb     string
	resource resource
}

var (
	releasePermissions  = []permission{{"get", claims}, {"delete", claims}, {"list", pods}}
	acquirePermissions  = []permission{{"create", claims}, {"list", claims}, {"get", warmPools}}
	renewPermissions    = []permission{{"patch", claims}}
	leftoverPermissions = []permission{{"list", sandboxes}, {"list", volumeClaims}}
)

func (c *connection) runPreflight(ctx context.Context, namespace, pool string) error {
	if err := c.checked.Do(ctx, namespace+"/"+pool, func() error { _, err := c.getPool(ctx, namespace, pool); return err }); err != nil {
		return err
	}
	return c.checked.Do(ctx, namespace, func() error { return c.checkPermissions(ctx, namespace, releasePermissions) })
}

// getPool fails for a missing pool, on which a claim would be accepted and remain pending indefinitely.
func (c *client) getPool(ctx context.Context, namespace, name string) (*unstructured.Unstructured, error) {
	pool, err := c.get(ctx, warmPools, namespace, name)
	if err == nil && (pool == nil || pool.GetDeletionTimestamp() != nil) {
		return nil, fmt.Errorf("namespace %q at %s has no warm pool %q: create it, or correct warm_pool or namespace", namespace, c.host, name)
	}
	return pool, err
}

func (c *client) checkPermissions(ctx context.Context, namespace string, permissions []permission) error {
	for _, required := range permissions {
		review := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"resourceAttributes": map[string]any{
			"namespace": namespace, "verb": required.verb, "group": required.resource.Group, "resource": required.resource.Resource,
		}}}}
		review.SetGroupVersionKind(authz.WithKind(accessReviews.kind))
		result, err := c.getResourceClient(accessReviews, "").Create(ctx, review, metav1.CreateOptions{})
		if err != nil {
			return c.classifyError(fmt.Sprintf("checking the permission to %s %s", required.verb, required.resource.Resource), err, nil)
		}
		if allowed, _, _ := unstructured.NestedBool(result.Object, "status", "allowed"); !allowed {
			return engine.MarkDenied(fmt.Errorf("the user may not %s %s in namespace %q: grant the Role from the Agent Sandbox guide",
				required.verb, required.resource.Resource, namespace))
		}
	}
	return nil
}

// Diagnose checks the default namespace.
func (c *connection) Diagnose(ctx context.Context) []backend.Check {
	installation, err := c.Scope(ctx, "")
	checks := []backend.Check{backend.NewCheck("scope", fmt.Sprintf("%q at %s is %s", c.defaultNamespace, c.host, installation.Scope), err)}
	if err != nil {
		return checks
	}
	machines, err := c.List(ctx, "")
	return append(checks,
		backend.NewCheck("claims", fmt.Sprintf("%s is served; claims with a lease ID: %d", extensions, len(machines)), err),
		backend.NewCheck("right to acquire", "granted", c.checkPermissions(ctx, c.defaultNamespace, acquirePermissions)),
		backend.NewCheck("right to release", "granted", c.checkPermissions(ctx, c.defaultNamespace, releasePermissions)),
		c.checkOptional(ctx, "right to renew", renewPermissions, "crabbox_lease cannot move a deadline"),
		c.checkOptional(ctx, "right to find leftovers", leftoverPermissions, "a release cannot verify its clean-up"))
}

// checkOptional only warns, since leases can be created and released without the permissions.
func (c *connection) checkOptional(ctx context.Context, name string, permissions []permission, consequence string) backend.Check {
	err := c.checkPermissions(ctx, c.defaultNamespace, permissions)
	if errors.Is(err, diagnostic.ErrDenied) {
		return backend.Check{Name: name, Result: backend.Warn, Detail: consequence + ": " + err.Error()}
	}
	return backend.NewCheck(name, "granted", err)
}
