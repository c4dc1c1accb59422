package backend_test

import (
	"encoding/json"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func newEnv(vars map[string]string) backend.Env {
	return func(name string) string { return vars[name] }
}

func TestGetFirst_SkipsBlanksAndTrims(t *testing.T) {
	if actual := newEnv(map[string]string{"B": " \n", "C": " c\r\n", "D": "d"}).GetFirst("A", "B", "C", "D"); actual != "c" {
		t.Errorf("GetFirst = %q", actual)
	}
}

func TestParseBool_AcceptsKeywords(t *testing.T) {
	for text, expected := range map[string]bool{"": false, "0": false, "False": false, "no": false, "off": false, "1": true, "TRUE\r\n": true, "yes": true, "on": true} {
		if actual, err := newEnv(map[string]string{"B": text}).ParseBool("A", "B"); actual != expected || err != nil {
			t.Errorf("ParseBool(%q) = %t, %v", text, actual, err)
		}
	}
	if _, err := newEnv(map[string]string{"B": "maybe"}).ParseBool("A", "B"); err == nil || !strings.HasPrefix(err.Error(), `B is "maybe"`) {
		t.Errorf("error = %v, expected it to contain the variable name", err)
	}
}

func TestDecode_PreservesDefaultsAndReportsErrors(t *testing.T) {
	settings := struct {
		Host string `json:"host"`
		Port uint8  `json:"port"`
	}{Host: "default"}
	for _, object := range []json.RawMessage{nil, json.RawMessage(`{"port":1}`)} {
		if err := backend.Decode(object, &settings); err != nil || settings.Host != "default" {
			t.Errorf("Decode(%s) = %v, settings = %+v", object, err, settings)
		}
	}
	err := backend.Decode(json.RawMessage(`{"port":256}`), &settings)
	if invalid, ok := errors.AsType[*lease.AttributeError](err); !ok || invalid.Attribute != "port" || settings.Port != 1 {
		t.Errorf("a number out of range: %v, settings = %+v", err, settings)
	}
	if err := backend.Decode(json.RawMessage(`{"hots":"x"}`), &settings); err == nil || !strings.Contains(err.Error(), "hots") {
		t.Errorf("an unknown attribute: %v", err)
	}
}

func TestNormalizeSet_TrimsSortsAndDeduplicates(t *testing.T) {
	if actual := backend.NormalizeSet([]string{"b\r\n", "", " a", "b"}); !slices.Equal(actual, []string{"a", "b"}) {
		t.Errorf("NormalizeSet = %q", actual)
	}
	if actual := backend.NormalizeSet([]string{" "}); actual != nil {
		t.Errorf("NormalizeSet of blanks = %#v", actual)
	}
}

func TestNewCheck_MapsErrorToResult(t *testing.T) {
	actual := []backend.Check{backend.NewCheck("reach", "8.2", nil), backend.NewCheck("reach", "8.2", errors.New("refused"))}
	expected := []backend.Check{{Name: "reach", Result: backend.Pass, Detail: "8.2"}, {Name: "reach", Result: backend.Fail, Detail: "refused"}}
	if !slices.Equal(actual, expected) {
		t.Errorf("checks = %v", actual)
	}
}

var (
	validEndpoints = map[string]string{
		"https://pve.example:8006":           "https://pve.example:8006",
		"\t HTTPS://PVE.Example:8006/\r\n":   "https://pve.example:8006",
		"https://pve.example:8006/#v1:0:=18": "https://pve.example:8006",
		"https://host.example/Api//":         "https://host.example/Api",
		"http://LocalHost:1":                 "http://localhost:1",
		"http://127.0.0.2:1/":                "http://127.0.0.2:1",
		"http://[::1]:1":                     "http://[::1]:1",
	}
	invalidEndpoints = map[string]string{
		"":                                    "not a URL",
		"pve.example:8006":                    "not a URL",
		"https://:8006":                       "not a URL",
		"ftp://host.example":                  "not a URL",
		"https://root:hunter2%@host.example":  "not a URL",
		"https://root:hunter2@host.example":   "user name or password",
		"https://host.example/?token=hunter2": "query",
		"http://host.example":                 "needs https",
		"http://localhost.example":            "needs https",
		"http://127.0.0.1.example":            "needs https",
		"http://0.0.0.0":                      "needs https",
	}
)

func TestParseEndpoint_NormalizesAndValidates(t *testing.T) {
	for text, expected := range validEndpoints {
		if u, err := backend.ParseEndpoint(text); err != nil || u.String() != expected {
			t.Errorf("ParseEndpoint(%q) = %v, %v; expected %s", text, u, err, expected)
		}
	}
	for text, expected := range invalidEndpoints {
		if _, err := backend.ParseEndpoint(text); err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("ParseEndpoint(%q) = %v, expected %q and no password", text, err, expected)
		}
	}
}

func FuzzParseEndpoint(f *testing.F) {
	for _, endpoints := range []map[string]string{validEndpoints, invalidEndpoints} {
		for text := range endpoints {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		u, err := backend.ParseEndpoint(text)
		if err != nil {
			return
		}
		ip, _ := netip.ParseAddr(u.Hostname())
		if u.Scheme != "https" && !strings.EqualFold(u.Hostname(), "localhost") && !ip.IsLoopback() {
			t.Errorf("%s would send a credential in cleartext", u)
		}
		if reparsed, err := backend.ParseEndpoint(u.String()); err != nil || *reparsed != *u || strings.HasSuffix(u.Path, "/") {
			t.Errorf("%s is reparsed as %v, %v", u, reparsed, err)
		}
	})
}
