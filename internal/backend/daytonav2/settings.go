package daytonav2

import (
	"cmp"
	"fmt"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

const hostedEndpoint = "https://api.daytona.com"

func newClient(opts backend.Options) (common.Client, error) {
	var block struct {
		Endpoint string `json:"endpoint"`
		APIKey   string `json:"api_key"`
	}
	if err := backend.Decode(opts.Settings, &block); err != nil {
		return common.Client{}, err
	}
	common.TrimStrings(&block.Endpoint, &block.APIKey)
	endpoint := cmp.Or(block.Endpoint, opts.Env.GetFirst("CRABBOX_DAYTONA_V2_API_URL", "DAYTONA_V2_API_URL"))
	key := cmp.Or(block.APIKey, opts.Env.GetFirst("CRABBOX_DAYTONA_V2_API_KEY"))
	// DAYTONA_API_KEY may be for v0, even for a self-hosted server, so it alone does not select this backend.
	if !opts.NamedOnly || endpoint != "" {
		key = cmp.Or(key, opts.Env.GetFirst("DAYTONA_API_KEY"))
	}
	if key == "" {
		return common.Client{}, &backend.UnsetError{
			Err:        fmt.Errorf("%s is %w", kind, engine.ErrNotConfigured),
			Attributes: "api_key in the provider's daytona_v2 settings", Variables: "CRABBOX_DAYTONA_V2_API_KEY",
		}
	}
	return common.NewClient(cmp.Or(endpoint, hostedEndpoint), "", key, opts.UserAgent)
}
