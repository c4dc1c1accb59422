package daytonav2

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// limits are the organization's maximums for one sandbox. A resource's maximum is zero if it is not reported.
type limits struct {
	Timeout struct {
		MaxSeconds int64 `json:"max_seconds"`
	} `json:"sandbox_timeout"`
	Resources struct {
		Cores     float64 `json:"max_cores"`
		MemoryMiB float64 `json:"max_memory_mib"`
		DiskMiB   float64 `json:"max_disk_mib"`
	} `json:"sandbox_resources"`
}

func (l limits) maxTTL() time.Duration {
	return time.Duration(min(l.Timeout.MaxSeconds, math.MaxInt32)) * time.Second
}

func (c *connection) getLimits(ctx context.Context, key apiKey) (limits, error) {
	return c.limits.Get(ctx, struct{}{}, cache.Cached, func() (orgLimits limits, _ error) {
		if err := c.get(ctx, fmt.Sprintf("/orgs/%s/limits", key.Context.Organization), nil, &orgLimits); err != nil {
			return orgLimits, fmt.Errorf("reading the organization's limits: %w", err)
		}
		return orgLimits, nil
	})
}

// Precheck implements [engine.Backend]. A deletion follows, so it always reads the image again.
func (c *connection) Precheck(ctx context.Context, request engine.PrecheckRequest) error {
	spec, err := c.checkIntent(ctx, request.Intent)
	if err != nil {
		return err
	}
	return c.checkImage(ctx, spec.Image)
}

// checkIntent returns the intent's spec if the key may create it, within the organization's limits.
func (c *connection) checkIntent(ctx context.Context, intent lease.Intent) (Spec, error) {
	spec, err := convertSpec(intent.Spec)
	if err := cmp.Or(err, checkCreate(intent)); err != nil {
		return spec, err
	}
	// This is not in checkCreate, which runs before the project's default applies.
	if intent.TTL == 0 {
		return spec, lease.NewAttributeError(lease.FieldTTL, "is required with daytona_v2, where every sandbox has a lifetime: set it, or the project's default_ttl")
	}
	key, err := c.describeKey(ctx, cache.Cached)
	if err := cmp.Or(err, common.CheckPermissions(key.Permissions, sandboxPermissions...)); err != nil {
		return spec, err
	}
	orgLimits, err := c.getLimits(ctx, key)
	if err != nil {
		return spec, err
	}
	if intent.TTL > orgLimits.maxTTL() {
		return spec, lease.NewAttributeError(lease.FieldTTL, "is %s; the Daytona organization's maximum is %s", lease.FormatDuration(intent.TTL), lease.FormatDuration(orgLimits.maxTTL()))
	}
	maximums := []float64{orgLimits.Resources.Cores, orgLimits.Resources.MemoryMiB, orgLimits.Resources.DiskMiB}
	for i, r := range spec.listResources() {
		if requested := max(r.reserved, r.limit); maximums[i] > 0 && requested > maximums[i] {
			return spec, lease.NewAttributeError(string(kind), "requests %v in %s or %s; the Daytona organization's maximum is %v",
				requested, r.reservedAttribute, r.limitAttribute, maximums[i])
		}
	}
	return spec, nil
}

// checkImage accepts an image that is still being built, for which the create may wait.
func (c *connection) checkImage(ctx context.Context, ref string) error {
	if ref == "" {
		return nil
	}
	type image struct {
		Status string `json:"status"`
	}
	var found image
	err := c.get(ctx, "/images/"+url.PathEscape(ref), nil, &found)
	if hasStatus(err, http.StatusNotFound) { // a GET by name finds only the project's own images
		var page struct {
			Images []image `json:"images"`
		}
		if err = c.get(ctx, "/images/search", url.Values{"name": {ref}, "platform": {"true"}}, &page); err == nil && len(page.Images) == 0 {
			return fmt.Errorf("neither the Daytona project nor the platform has the image %q: check the name, or register the image in Daytona", ref)
		}
	}
	switch {
	case err != nil:
		return fmt.Errorf("reading the image %q: %w", ref, err)
	case found.Status == "failed":
		return fmt.Errorf("the build of the image %q has failed: build it again in Daytona", ref)
	}
	return nil
}
