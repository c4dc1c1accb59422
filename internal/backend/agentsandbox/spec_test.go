package agentsandbox

import (
	"encoding/json"
	"errors"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func TestParseSpec_NormalisesEquivalentForms(t *testing.T) {
	t.Parallel()
	for _, object := range []string{
		`{"warm_pool":"pool"}`,
		`{"warm_pool":" Pool\n","namespace":"Default "}`,
		`{"warm_pool":"pool","namespace":"","env":{},"pod_labels":{},"pod_annotations":{}}`,
	} {
		s, err := parseSpec(json.RawMessage(object))
		if err != nil {
			t.Fatalf("%s: %v", object, err)
		}
		if actual, _ := json.Marshal(s); string(actual) != `{"warm_pool":"pool"}` || s.Location() != "default" {
			t.Errorf("%s became %s in %q", object, actual, s.Location())
		}
	}
}

func TestParseSpec_ReportsInvalidAttribute(t *testing.T) {
	t.Parallel()
	for attributes, expected := range map[string]string{
		`"warm_pool":" "`:                                                    "warm_pool",
		`"warm_pool":"../secrets"`:                                           "warm_pool",
		`"namespace":"a/b"`:                                                  "namespace",
		`"pod_labels":{"team":"x"}`:                                          "pod_labels",
		`"pod_labels":{"sandbox.users.io/a":"with space"}`:                   "pod_labels",
		`"pod_labels":{"agents.x-k8s.io/claim-uid":"x"}`:                     "pod_labels",
		`"pod_annotations":{"a b":"x"}`:                                      "pod_annotations",
		`"pod_annotations":{"node.kubernetes.io/a":"x"}`:                     "pod_annotations",
		`"pod_annotations":{"notk8s.io/a":"x","` + safeToEvict + `":"true"}`: "",
	} {
		_, err := parseSpec(json.RawMessage(`{"warm_pool":"pool",` + attributes + `}`))
		var invalidAttribute string
		if invalid, ok := errors.AsType[*lease.AttributeError](err); ok {
			invalidAttribute = invalid.Attribute
		}
		if invalidAttribute != expected || (err == nil) != (expected == "") {
			t.Errorf("%s: error = %v, expected the attribute %q", attributes, err, expected)
		}
	}
}

func FuzzParseSpec(f *testing.F) {
	f.Add(`{"namespace":" A ","warm_pool":"p.q","pod_labels":{"a.b/c":"d"},"pod_annotations":{"e":"\n"}}`)
	f.Add(`{"warm_pool":"%2e%2e"}`)
	f.Fuzz(func(t *testing.T, object string) {
		parsed, err := parseSpec(json.RawMessage(object))
		if err != nil || len(parsed.Secrets()) > 0 {
			return
		}
		normalised, _ := json.Marshal(parsed)
		reparsed, err := parseSpec(normalised)
		if reencoded, _ := json.Marshal(reparsed); err != nil || string(reencoded) != string(normalised) {
			t.Errorf("%s was read back as %s, %v", normalised, reencoded, err)
		}
	})
}
