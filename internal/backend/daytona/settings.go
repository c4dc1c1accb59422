package daytona

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

const hostedEndpoint = "https://app.daytona.io/api"

// settings are Daytona's endpoint and the credential.
type settings struct {
	common.Client
	isJWT bool
	// organization selects a JWT's organization. With an API key it is optional, and only checked.
	organization string
}

// A source is the provider's block, or the variables with one prefix.
type source struct {
	Endpoint     string `json:"endpoint"`
	APIKey       string `json:"api_key"`
	JWT          string `json:"jwt_token"`
	Organization string `json:"organization_id"`
}

func readVariables(env backend.Env, prefix string) source {
	return source{
		Endpoint: env.GetFirst(prefix + "API_URL"), APIKey: env.GetFirst(prefix + "API_KEY"),
		JWT: env.GetFirst(prefix + "JWT_TOKEN"), Organization: env.GetFirst(prefix + "ORGANIZATION_ID"),
	}
}

func readSettings(opts backend.Options) (settings, error) {
	var block source
	if err := backend.Decode(opts.Settings, &block); err != nil {
		return settings{}, fmt.Errorf("the daytona settings: %w", err)
	}
	common.TrimStrings(&block.Endpoint, &block.APIKey, &block.JWT, &block.Organization)
	crabbox, native := readVariables(opts.Env, "CRABBOX_DAYTONA_"), readVariables(opts.Env, "DAYTONA_")

	sources := []source{block, crabbox, native}
	sourceIndex := slices.IndexFunc(sources, func(s source) bool { return s.APIKey != "" || s.JWT != "" })
	if sourceIndex < 0 {
		return settings{}, &backend.UnsetError{
			Err:        fmt.Errorf("daytona is %w", engine.ErrNotConfigured),
			Attributes: "api_key in the provider's daytona settings", Variables: "DAYTONA_API_KEY",
		}
	}
	selected := sources[sourceIndex]
	token, s := selected.APIKey, settings{organization: cmp.Or(block.Organization, selected.Organization)}
	// A complete JWT credential overrides a key from the same source, because an older server needs it to release.
	if selected.APIKey == "" || selected.JWT != "" && s.organization != "" {
		token, s.isJWT = selected.JWT, true
	}
	switch id, err := uuid.Parse(s.organization); {
	case err == nil:
		s.organization = id.String()
	case s.organization != "":
		return settings{}, errors.New("the Daytona organization_id is not a UUID: use the organization's ID, not its name")
	case s.isJWT:
		return settings{}, errors.New("a Daytona JWT needs an organization: set organization_id, or the ORGANIZATION_ID variable with the token's prefix")
	}

	var err error
	// Outside /api the server serves its dashboard for every path.
	s.Client, err = common.NewClient(cmp.Or(block.Endpoint, crabbox.Endpoint, native.Endpoint, hostedEndpoint), "/api", token, opts.UserAgent)
	return s, err
}
