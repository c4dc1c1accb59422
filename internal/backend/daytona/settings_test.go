package daytona

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

const testOrganization = "0b6f3c1e-7a52-4d0c-9e57-1c2f3a4b5c6d"

type settingValues struct {
	endpoint, token, organization string
	isJWT                         bool
}

// readSettingValues accepts variables as "NAME=value NAME=value". It sends no request.
func readSettingValues(block, variables string) (settingValues, error) {
	env := map[string]string{}
	for pair := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	s, err := readSettings(backend.Options{Settings: json.RawMessage(block), Env: func(name string) string { return env[name] }})
	return settingValues{s.Endpoint, s.Token, s.organization, s.isJWT}, err
}

func TestReadSettings_AppliesPrecedence(t *testing.T) {
	t.Parallel()
	const org = " DAYTONA_ORGANIZATION_ID=" + testOrganization
	newKeyValues := func(token string) settingValues { return settingValues{endpoint: hostedEndpoint, token: token} }
	jwt := settingValues{endpoint: hostedEndpoint, token: "jwt", isJWT: true, organization: testOrganization}
	for name, row := range map[string]struct {
		block, env string
		expected   settingValues
	}{
		"Daytona's variable":                {"", "DAYTONA_API_KEY=d", newKeyValues("d")},
		"Crabbox's variable has precedence": {"", "CRABBOX_DAYTONA_API_KEY=c DAYTONA_JWT_TOKEN=jwt" + org, newKeyValues("c")},
		"the block has precedence":          {`{"api_key":" b\r\n"}`, "CRABBOX_DAYTONA_API_KEY=c", newKeyValues("b")},
		"a blank setting is unset":          {`{"api_key":" "}`, "DAYTONA_API_KEY=d", newKeyValues("d")},
		"a complete JWT overrides a key":    {"", "DAYTONA_API_KEY=d DAYTONA_JWT_TOKEN=jwt" + org, jwt},
		"an incomplete JWT is ignored":      {"", "DAYTONA_API_KEY=d DAYTONA_JWT_TOKEN=jwt", newKeyValues("d")},
		"the block names the JWT's organization": {
			`{"organization_id":"` + strings.ToUpper(testOrganization) + `"}`, "DAYTONA_JWT_TOKEN=jwt", jwt,
		},
		"a bare host": {
			`{"endpoint":"Daytona.Example:8443/"}`, "DAYTONA_API_KEY=d DAYTONA_API_URL=https://other.example",
			settingValues{endpoint: "https://daytona.example:8443/api", token: "d"},
		},
		"a prefix": {
			"", "DAYTONA_API_KEY=d CRABBOX_DAYTONA_API_URL=https://a.example/daytona/api/ DAYTONA_API_URL=https://other.example",
			settingValues{endpoint: "https://a.example/daytona/api", token: "d"},
		},
	} {
		if actual, err := readSettingValues(row.block, row.env); err != nil || actual != row.expected {
			t.Errorf("%s: returned %+v and %v, expected %+v", name, actual, err, row.expected)
		}
	}
}

func TestReadSettings_RefusesInvalidValues(t *testing.T) {
	t.Parallel()
	if _, err := readSettingValues(`{"endpoint":"https://a.example"}`, ""); !errors.Is(err, engine.ErrNotConfigured) {
		t.Errorf("with no credential: %v", err)
	}
	for block, expected := range map[string]string{
		`{"jwt_token":"hunter2"}`:                                  "needs an organization",
		`{"jwt_token":"hunter2","organization_id":"My Team"}`:      "not a UUID",
		`{"api_key":"Bearer hunter2"}`:                             "bare API key",
		`{"api_key":"k","endpoint":"http://a.example"}`:            "needs https",
		`{"api_key":"k","endpoint":"https://u:hunter2@a.example"}`: "password",
	} {
		_, err := readSettingValues(block, "DAYTONA_ORGANIZATION_ID="+testOrganization)
		if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s returned %v, expected %q", block, err, expected)
		}
	}
}
