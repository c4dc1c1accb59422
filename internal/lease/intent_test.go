package lease_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// Each ID is a prefix of `printf %s NAME | sha256sum`.
func TestDeriveID(t *testing.T) {
	for name, expected := range map[string]lease.ID{
		"":         "cbx_e3b0c44298fc",
		"a":        "cbx_ca978112ca1b",
		"ci/1234":  "cbx_42351baf4a19",
		"CI/1234":  "cbx_a237e685e1fb",
		"ünï/çode": "cbx_5a9138cb1982",
	} {
		assertEqual(t, name, lease.DeriveID(name), expected)
	}
}

// Machines store their fingerprints, so these can never change. Each is the SHA-256 of the JSON
// in unpadded, lower-case base 32, computed with sha256sum.
func TestFingerprint_MatchesVectors(t *testing.T) {
	for _, tc := range []struct {
		intent      lease.Intent
		json        string
		fingerprint lease.Fingerprint
	}{
		{lease.Intent{ID: id, Spec: spec{}}, `{"backend":"memory"}`, "v1-pucdgiw232sqe6b44ci6hejpizmjxlo7ssaxwjtm7dyj2lmgj3vq"},
		{
			lease.Intent{ID: id, Spec: spec{Image: "a", Env: lease.Secrets{"K": "v"}}, Slug: "s", TTL: 90 * time.Minute, Labels: lease.Labels{"b": "2", "a": "<"}},
			`{"backend":"memory","labels":{"a":"\u003c","b":"2"},"memory.env":"sha256-ugk5x2jsmjxg43442xwp7i6o47endk5nt7tcloflpwavlhrnjunq","memory.image":"a","slug":"s","ttl":"1h30m"}`,
			"v1-uhgzafmdbe4inil6n5zvaaartkm32uswcfanqolxzfohawqy2y5a",
		},
	} {
		data, err := json.Marshal(tc.intent.Fields())
		env.Must(t, err)
		assertEqual(t, "fields", string(data), tc.json)
		assertEqual(t, "fingerprint", tc.intent.Fields().Fingerprint(), tc.fingerprint)
	}
}

// extendedSpec is spec with its fields in another order, and an additional field.
type extendedSpec struct {
	Cores int    `json:"cores,omitempty"`
	Image string `json:"image,omitempty"`
	spec
}

func TestFingerprint_IgnoresEquivalentForms(t *testing.T) {
	base := lease.Intent{ID: id, Spec: spec{Image: "a"}, TTL: time.Hour}
	for name, tc := range map[string]struct {
		edit    func(*lease.Intent)
		changed string
	}{
		"the default slug":       {func(intent *lease.Intent) { intent.Slug = "blue-prawn" }, ""},
		"no labels":              {func(intent *lease.Intent) { intent.Labels = lease.Labels{} }, ""},
		"no env":                 {func(intent *lease.Intent) { intent.Spec = spec{Image: "a", Env: lease.Secrets{}} }, ""},
		"a new, unset attribute": {func(intent *lease.Intent) { intent.Spec = extendedSpec{Image: "a"} }, ""},
		"a new attribute":        {func(intent *lease.Intent) { intent.Spec = extendedSpec{Image: "a", Cores: 1} }, "memory.cores"},
		"an empty label":         {func(intent *lease.Intent) { intent.Labels = lease.Labels{"a": ""} }, "labels"},
		"an env":                 {func(intent *lease.Intent) { intent.Spec = spec{Image: "a", Env: lease.Secrets{"A": ""}} }, "memory.env"},
		"slug and ttl":           {func(intent *lease.Intent) { intent.Slug, intent.TTL = "x", 0 }, "slug ttl"},
	} {
		intent := base
		tc.edit(&intent)
		assertEqual(t, name, strings.Join(base.Fields().ListChanged(intent.Fields()), " "), tc.changed)
		assertEqual(t, name+": same fingerprint", base.Fields().Fingerprint() == intent.Fields().Fingerprint(), tc.changed == "")
	}
}

func TestSecrets_AreRedactedWhenFormatted(t *testing.T) {
	intent := lease.Intent{ID: id, Spec: spec{Env: lease.Secrets{"TOKEN": "hunter2"}}}
	data, err := json.Marshal(intent)
	env.Must(t, err)
	text := fmt.Sprintf("%s %s %[3]v %+[3]v %#[3]v %[3]s %[3]q", data, intent.Fields(), intent)
	if strings.Contains(text, "hunter2") {
		t.Errorf("the secret is in %s", text)
	}
	other := intent
	other.ID = secondID
	assertEqual(t, "fields that are salted with the ID", intent.Fields().ListChanged(other.Fields()), []string{"memory.env"})
}

func TestRedact(t *testing.T) {
	env := lease.Secrets{"A": "token", "B": "token-2", "C": "1", "D": "two\nlines"}
	assertEqual(t, "text", env.Redact(`token-2 token 1 "two\nlines"`), `(sensitive) (sensitive) 1 "(sensitive)"`)
}

func newEntries(entryCount int) map[string]string {
	entries := map[string]string{}
	for i := range entryCount {
		entries[fmt.Sprint("k", i)] = ""
	}
	return entries
}

func TestValidate_EnforcesLimits(t *testing.T) {
	repeatChar := func(size int) string { return strings.Repeat("x", size) }
	for limit, newIntent := range map[int]func(size int) lease.Intent{
		lease.MaxLabels: func(size int) lease.Intent { return lease.Intent{Spec: spec{}, Labels: newEntries(size)} },
		lease.MaxLabelKeyLength: func(size int) lease.Intent {
			return lease.Intent{Spec: spec{}, Labels: lease.Labels{repeatChar(size): ""}}
		},
		lease.MaxLabelValueLength: func(size int) lease.Intent {
			return lease.Intent{Spec: spec{}, Labels: lease.Labels{"k": repeatChar(size)}}
		},
		lease.MaxEnvBytes: func(size int) lease.Intent {
			return lease.Intent{Spec: spec{Env: lease.Secrets{"K": repeatChar(size - 1)}}}
		},
		lease.MaxIntentBytes: func(size int) lease.Intent {
			return lease.Intent{Spec: spec{Image: repeatChar(size - len(`{"image":""}`))}}
		},
	} {
		env.Must(t, newIntent(limit).Validate())
		requireErrorContains(t, newIntent(limit+1).Validate(), fmt.Sprint(limit))
	}
	env.Must(t, lease.Intent{Spec: spec{Env: newEntries(lease.MaxEnvVariables)}}.Validate())
	requireErrorContains(t, lease.Intent{Spec: spec{Env: newEntries(lease.MaxEnvVariables + 1)}}.Validate(), "memory.env has 257 variables")
}

func TestValidate_RefusesInvalidEnvWithoutValue(t *testing.T) {
	for _, env := range []lease.Secrets{{"": "hunter2"}, {"A=hunter2": ""}, {"A hunter2": ""}, {"A": "hunter2\x00"}} {
		err := lease.Intent{Spec: spec{Env: env}}.Validate()
		requireErrorContains(t, err, "memory.env")
		assertEqual(t, err.Error()+" has the value", strings.Contains(err.Error(), "hunter2"), false)
	}
}

func TestLabels_ValidatesKeys(t *testing.T) {
	for expected, keys := range map[string][]string{
		"reserved":     {"crabbox", "keep", "KEEP", "lease", "slug", "provider", "expires_at", "state", "tf_nonce", "TF_x", "fixed_attempt", "crabbox.dev/lease-id"},
		"use up to 63": {"", " lease", "lease\n", "a=b", "a\nlease", "-a", "a.", "é"},
	} {
		for _, key := range keys {
			requireErrorContains(t, lease.Labels{key: "x"}.Validate(), expected)
		}
	}
	env.Must(t, lease.Labels{"team": "", "example.com/Cost_Centre-1": "a\nlease=b", "leases": "", "tf": ""}.Validate())
}

func TestParseDuration(t *testing.T) {
	for text, expected := range map[string]string{
		"1h": "1h", "60m": "1h", "3600s": "1h", " 1H 30M\r\n": "1h30m", "2 h": "2h", "1.5h": "1h30m",
		"10m": "10m", "1h0m10s": "1h0m10s", "1s": "1s", "87600h": "87600h",
	} {
		duration, err := lease.ParseDuration(text)
		env.Must(t, err)
		assertEqual(t, text, lease.FormatDuration(duration), expected)
	}
	for expected, texts := range map[string][]string{
		"not a duration": {"", "2", "1.5d", "d", "1d-1h", "1h30", "9999999999h"},
		"out of range":   {"0", "-1h", "999ms", "87601h"},
	} {
		for _, text := range texts {
			_, err := lease.ParseDuration(text)
			requireErrorContains(t, err, expected)
		}
	}
}

func TestParseDuration_DoesNotJoinNumbers(t *testing.T) {
	for _, text := range []string{"1 30m", "1. 5h", "1 .5h"} {
		_, err := lease.ParseDuration(text)
		requireErrorContains(t, err, "not a duration")
	}
}

func TestParseSlug(t *testing.T) {
	slug, err := lease.ParseSlug(" My_Box\nlease=1! ")
	env.Must(t, err)
	assertEqual(t, "slug", slug, "my-box-lease-1")
	_, err = lease.ParseSlug("--")
	requireErrorContains(t, err, "at least one")
	_, err = lease.ParseSlug(strings.Repeat("x", lease.MaxSlugLength+1))
	requireErrorContains(t, err, "the limit is 41")
}

func TestWriteOnlyEnv_IsValidatedAndNotFingerprinted(t *testing.T) {
	intent := lease.Intent{ID: id, Spec: spec{Env: lease.Secrets{"A": "1"}}}
	originalFields := intent.Fields()
	intent.WriteOnlyEnv = lease.Secrets{"TOKEN": "2"}
	env.Must(t, intent.Validate())
	assertEqual(t, "fields", intent.Fields(), originalFields)
	assertEqual(t, "env", map[string]string(intent.Env()), map[string]string{"A": "1", "TOKEN": "2"})
	for _, invalidEnv := range []lease.Secrets{{"A": "2"}, {"B=": "2"}} {
		intent.WriteOnlyEnv = invalidEnv
		requireErrorContains(t, intent.Validate(), "memory.env_wo")
	}
}

func TestParseDuration_AcceptsWholeDays(t *testing.T) {
	for text, expected := range map[string]time.Duration{"7d": 168 * time.Hour, "1D 12h": 36 * time.Hour, "0d30m": 30 * time.Minute} {
		actual, err := lease.ParseDuration(text)
		env.Must(t, err)
		assertEqual(t, text, actual, expected)
	}
}

func TestApply_DropsCommandsFromTombstone(t *testing.T) {
	secret := []byte(`["hunter2"]`)
	open := lease.Lease{Phase: lease.Releasing, Attempt: lease.Attempt{Fingerprint: "v1-a", Intent: lease.Fields{
		"docker.image": []byte(`"a"`), "docker.command": secret, "docker.entrypoint": secret, "docker.healthcheck": secret,
	}}}
	tombstone, err := open.Apply(lease.Event{Kind: lease.EventAbsent}, time.Time{})
	env.Must(t, err)
	assertEqual(t, "attempt", tombstone.Attempt, lease.Attempt{Fingerprint: "v1-a", Intent: lease.Fields{"docker.image": []byte(`"a"`)}})
}
