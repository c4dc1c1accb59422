package daytona

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

var equivalentSpecs = map[string]string{
	`{"snapshot":" ","user":"daytona","env":{},"network_block_all":false,"network_allow_list":[],"domain_allow_list":[]}`: `{}`,

	`{"auto_stop":"0","auto_archive":"10080m","auto_delete":""}`:         `{}`,
	`{"auto_stop":" 90M\n","auto_archive":"1h 0m","auto_delete":"120s"}`: `{"auto_stop":"1h30m","auto_archive":"1h","auto_delete":"2m"}`,
	`{"auto_delete":"On_Stop"}`:                                          `{"auto_delete":"on_stop"}`,
	`{"snapshot":"Team/Base:1\r\n","target":" eu"}`:                      `{"snapshot":"Team/Base:1","target":"eu"}`,
	`{"snapshot":"` + strings.ToUpper(testOrganization) + `"}`:           `{"snapshot":"` + testOrganization + `"}`,
	`{"network_allow_list":["10.1.2.3/8 ","1.1.1.1","10.0.0.0/8"]}`:      `{"network_allow_list":["1.1.1.1/32","10.0.0.0/8"]}`,
	`{"domain_allow_list":["B.example.","*.a.example","b.example\n"]}`:   `{"domain_allow_list":["*.a.example","b.example"]}`,
}

var invalidSpecs = map[string]string{
	`{"snapshot":".."}`: "snapshot",
	`{"snapshot":"` + strings.Repeat("x", 256) + `"}`: "snapshot",
	`{"target":"a\nb"}`:                             "target",
	`{"user":"a b"}`:                                "user",
	`{"network_allow_list":["::1/128"]}`:            "network_allow_list",
	`{"network_allow_list":[""]}`:                   "network_allow_list",
	`{"network_allow_list":["1.1.1.1,0.0.0.0/0"]}`:  "network_allow_list",
	`{"domain_allow_list":["https://a.example"]}`:   "domain_allow_list",
	`{"domain_allow_list":["a.example,b.example"]}`: "domain_allow_list",
	`{"auto_stop":"30"}`:                            "auto_stop",
	`{"auto_stop":"90s"}`:                           "auto_stop",
	`{"auto_stop":"on_stop"}`:                       "auto_stop",
	`{"auto_archive":"0m"}`:                         "auto_archive",
	`{"auto_delete":"0"}`:                           "auto_delete",
	`{"auto_delete":"0.0h"}`:                        "auto_delete",
	`{"auto_delete":"30s"}`:                         "auto_delete",
	`{"auto_delete":"-1m"}`:                         "auto_delete",

	`{"network_block_all":true,"domain_allow_list":["a.example"]}`:                                                                            "network_block_all",
	`{"network_allow_list":["1.0.0.0","1.0.0.1","1.0.0.2","1.0.0.3","1.0.0.4","1.0.0.5","1.0.0.6","1.0.0.7","1.0.0.8","1.0.0.9","1.0.0.10"]}`: "network_allow_list",
}

func parseAndEncode(t *testing.T, object string) string {
	t.Helper()
	spec, err := parseSpec(json.RawMessage(object))
	if err != nil {
		t.Fatalf("%s: %v", object, err)
	}
	return marshalSpec(t, spec)
}

func marshalSpec(t *testing.T, spec lease.Spec) string {
	t.Helper()
	data, err := json.Marshal(spec)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestParseSpec_NormalisesEquivalentForms(t *testing.T) {
	t.Parallel()
	for object, expected := range equivalentSpecs {
		if actual := parseAndEncode(t, object); actual != expected {
			t.Errorf("%s became %s, expected %s", object, actual, expected)
		}
	}
}

func TestParseSpec_ReportsInvalidAttribute(t *testing.T) {
	t.Parallel()
	for object, expected := range invalidSpecs {
		_, err := parseSpec(json.RawMessage(object))
		if actual, ok := errors.AsType[*lease.AttributeError](err); !ok || actual.Attribute != expected {
			t.Errorf("%s returned %v, expected an error about %s", object, err, expected)
		}
	}
}

func FuzzParseSpec(f *testing.F) {
	for _, seeds := range []map[string]string{equivalentSpecs, invalidSpecs} {
		for object := range seeds {
			f.Add(object)
		}
	}
	f.Fuzz(func(t *testing.T, object string) {
		parsed, _ := parseSpec(json.RawMessage(object))
		spec, ok := parsed.(Spec)
		if !ok {
			return
		}
		spec.Env = nil
		if encoded := marshalSpec(t, spec); parseAndEncode(t, encoded) != encoded {
			t.Errorf("%s changes when it is parsed again", encoded)
		}
		if body := newCreateBody(spec, lease.Intent{Spec: spec}, lease.CreateMetadata{}); body.AutoDelete == 0 && spec.AutoDelete != onStop || body.AutoArchive <= 0 {
			t.Errorf("%s sends %+v", object, body)
		}
	})
}
