package daytonav2

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func TestParseSpec_NormalisesEquivalentForms(t *testing.T) {
	t.Parallel()
	for text, expected := range map[string]string{
		`{"image": " a ", "region": "US", "persistent": false, "idle_timeout": "0s", "on_idle": "Delete"}`: `{"image":"a","region":"us"}`,
		`{"persistent": true, "idle_timeout": "90m", "on_idle": "pause"}`:                                  `{"persistent":true,"idle_timeout":"1h30m"}`,
		`{"network_allow_list": []}`:                                       `{"network_block_all":true}`,
		`{"network_block_all": true, "domain_allow_list": ["A.example."]}`: `{"domain_allow_list":["a.example"]}`,
		`{"network_allow_list": ["8.8.8.8", "8.8.4.4/16"]}`:                `{"network_allow_list":["8.8.0.0/16"]}`,
	} {
		for _, input := range []string{text, expected} {
			spec, err := parseSpec(json.RawMessage(input))
			if actual, _ := json.Marshal(spec); err != nil || string(actual) != expected {
				t.Errorf("%s returned %s and %v, expected %s", input, actual, err, expected)
			}
		}
	}
}

func TestSpec_ReportsInvalidAttribute(t *testing.T) {
	t.Parallel()
	for text, expected := range map[string]string{
		`{"image": "../a"}`:                       "image",
		`{"user": "Root"}`:                        "user",
		`{"cpu": -1}`:                             "cpu",
		`{"cpu": 4, "cores_max": 2}`:              "cores_max",
		`{"cores_max": 1.2}`:                      "cores_max",
		`{"memory_mib": 4}`:                       "memory_mib",
		`{"disk_max_mib": 1}`:                     "disk_max_mib",
		`{"idle_timeout": "10s"}`:                 "idle_timeout",
		`{"on_idle": "sleep"}`:                    "on_idle",
		`{"domain_allow_list": [""]}`:             "domain_allow_list",
		`{"network_allow_list": ["::1"]}`:         "network_allow_list",
		`{"idle_timeout":"5m","on_idle":"stop"}`:  "daytona_v2.on_idle",
		`{"persistent": true, "on_idle": "stop"}`: "daytona_v2.on_idle",
		`{"network_allow_list": ["0.0.0.0/0"]}`:   "daytona_v2.network_allow_list",
		`{"domain_allow_list": ["a_b.example"]}`:  "daytona_v2.domain_allow_list",
		`{"passthrough_domains": ["a.example"]}`:  "daytona_v2.passthrough_domains",
		`{"env": {"DAYTONA_API_KEY": "a"}}`:       "daytona_v2.env",
		`{"env": {"a.b": "c"}}`:                   "daytona_v2.env",
	} {
		spec, err := parseSpec(json.RawMessage(text))
		if err == nil {
			err = checkCreate(lease.Intent{Spec: spec})
		}
		if invalid, _ := errors.AsType[*lease.AttributeError](err); invalid == nil || invalid.Attribute != expected {
			t.Errorf("%s returned %v, expected an error for %s", text, err, expected)
		}
	}
}

// No request is sent.
func TestNewClient_AppliesPrecedence(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct {
		block, variables string
		namedOnly        bool
		expected         string
	}{
		"v0's URL is ignored":               {"", "DAYTONA_API_KEY=d DAYTONA_API_URL=https://v0.example", false, hostedEndpoint + " d"},
		"a search needs a v2 setting":       {"", "DAYTONA_API_KEY=d", true, ""},
		"v0's own key is ignored":           {"", "CRABBOX_DAYTONA_API_KEY=c", false, ""},
		"the URL selects the backend":       {"", "DAYTONA_API_KEY=d DAYTONA_V2_API_URL=V2.example/", true, "https://v2.example d"},
		"Crabbox's variable has precedence": {"", "DAYTONA_API_KEY=d CRABBOX_DAYTONA_V2_API_KEY=c", true, hostedEndpoint + " c"},
		"the block has precedence":          {`{"api_key":" b\n","endpoint":"b.example"}`, "CRABBOX_DAYTONA_V2_API_KEY=c CRABBOX_DAYTONA_V2_API_URL=c.example", true, "https://b.example b"},
	} {
		variables := map[string]string{}
		for pair := range strings.FieldsSeq(row.variables) {
			variable, value, _ := strings.Cut(pair, "=")
			variables[variable] = value
		}
		client, err := newClient(backend.Options{
			Settings: json.RawMessage(row.block), NamedOnly: row.namedOnly, Env: func(variable string) string { return variables[variable] },
		})
		if actual := strings.TrimSpace(client.Endpoint + " " + client.Token); actual != row.expected || errors.Is(err, engine.ErrNotConfigured) != (actual == "") {
			t.Errorf("%s: returned %q and %v, expected %q", name, actual, err, row.expected)
		}
	}
}
