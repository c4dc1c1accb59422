package lease_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	kind     lease.Kind = "memory"
	id       lease.ID   = "cbx_abcdef123456"
	secondID lease.ID   = "cbx_000000000002"
)

type spec struct {
	Image string        `json:"image,omitempty"`
	Env   lease.Secrets `json:"env,omitempty"`
}

func (spec) Kind() lease.Kind         { return kind }
func (spec) Location() lease.Location { return "" }
func (s spec) Secrets() lease.Secrets { return s.Env }

func assertEqual[T any](t *testing.T, description string, actual, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("%s (-expected +actual):\n%s", description, diff)
	}
}

// requireErrorContains checks that err has each of the parts in its text.
func requireErrorContains(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("error = %v, expected one with %q", err, part)
		}
	}
}
