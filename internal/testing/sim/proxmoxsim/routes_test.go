package proxmoxsim

import (
	"os"
	"slices"
	"testing"
)

func TestRoutes_MatchPublishedSchema(t *testing.T) {
	t.Parallel()
	if os.Getenv("CRABBOX_TEST_SCHEMAS") == "" {
		t.Skip("set CRABBOX_TEST_SCHEMAS to a directory that contains proxmox-api-schema.json")
	}
	s, err := New(Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	for _, name := range routesWithoutSchema {
		delete(s.schema.Endpoints, name)
	}
	checked := slices.DeleteFunc(slices.Clone(routes), func(r *route) bool { return slices.Contains(routesWithoutSchema, r.name) })
	if len(checked) != len(s.schema.Endpoints) {
		t.Errorf("%d routes, expected %d", len(checked), len(s.schema.Endpoints))
	}
	for _, r := range checked {
		endpoint, found := s.schema.Endpoints[r.name]
		if !found {
			t.Errorf("%s is not in the schema", r.name)
		}
		for name, expected := range endpoint.Parameters.Properties {
			if _, declared := r.params.Properties[name]; !declared && !bool(r.params.Additional && expected.Optional) {
				t.Errorf("%s lacks the parameter %s", r.name, name)
			}
		}
	}
}
