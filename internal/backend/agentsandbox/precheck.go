package agentsandbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// Precheck implements [engine.Backend]. A deletion follows, so it also runs the checks that a normal create
// delegates to the API server and the controller, and always reads the pool again.
func (c *connection) Precheck(ctx context.Context, request engine.PrecheckRequest) error {
	s, err := convertSpec(request.Intent.Spec)
	if err := cmp.Or(err, checkCreate(request.Intent)); err != nil {
		return err
	}
	namespace := string(s.Location())
	pool, err := c.getPool(ctx, namespace, s.WarmPool)
	if err != nil {
		return err
	}
	if err := c.checked.Do(ctx, "replace:"+namespace, func() error {
		return c.checkPermissions(ctx, namespace, slices.Concat(acquirePermissions, releasePermissions))
	}); err != nil {
		return err
	}
	name, _, _ := unstructured.NestedString(pool.Object, "spec", "sandboxTemplateRef", "name")
	switch template, err := c.get(ctx, templates, namespace, name); {
	case isAccessRefused(err):
		return nil // the permission to get templates is optional
	case err != nil:
		return err
	case template == nil:
		return fmt.Errorf("namespace %q has no SandboxTemplate %q, which the warm pool %q uses", namespace, name, s.WarmPool)
	default:
		return checkTemplate(template, s, len(request.Intent.Env()) > 0)
	}
}

// checkTemplate refuses a spec for which the controller would accept the claim and never start a sandbox.
func checkTemplate(template *unstructured.Unstructured, s spec, hasEnv bool) error {
	if policy, _, _ := unstructured.NestedString(template.Object, "spec", "envVarsInjectionPolicy"); hasEnv && (policy == "" || policy == "Disallowed") {
		return fmt.Errorf("env is set, but the envVarsInjectionPolicy of the SandboxTemplate %q is Disallowed", template.GetName())
	}
	checkOverrides := func(field string, requested map[string]string) error {
		templateValues, _, _ := unstructured.NestedStringMap(template.Object, "spec", "podTemplate", "metadata", field)
		for _, key := range slices.Sorted(maps.Keys(requested)) {
			if value, set := templateValues[key]; set && value != requested[key] {
				return fmt.Errorf("pod_%s has the key %q, to which the SandboxTemplate %q assigns another value", field, key, template.GetName())
			}
		}
		return nil
	}
	return cmp.Or(checkOverrides("labels", s.PodLabels), checkOverrides("annotations", s.PodAnnotations))
}
