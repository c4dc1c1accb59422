package provider

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/registry"
)

const snapshotPath = "testdata/schema.txt"

// describeSchemas describes each attribute and function on a line, mapped to its documentation.
func describeSchemas(t *testing.T) map[string]string {
	t.Helper()
	server := providerserver.NewProtocol6(New(app.Build{Drivers: registry.Drivers()}))()
	schemas, err := server.GetProviderSchema(t.Context(), &tfprotov6.GetProviderSchemaRequest{})
	if err != nil || len(schemas.Diagnostics) > 0 {
		t.Fatal(err, schemas.Diagnostics)
	}
	lines := map[string]string{}
	var collectAttributes func(string, []*tfprotov6.SchemaAttribute)
	collectAttributes = func(prefix string, attributes []*tfprotov6.SchemaAttribute) {
		for _, a := range attributes {
			name := prefix + "." + a.Name
			line := fmt.Sprint(name, " ", a.Type)
			if a.NestedType != nil {
				line = name + " " + a.NestedType.Nesting.String()
				collectAttributes(name, a.NestedType.Attributes)
			}
			for i, isSet := range []bool{a.Required, a.Optional, a.Computed, a.Sensitive, a.WriteOnly} {
				if isSet {
					line += []string{" required", " optional", " computed", " sensitive", " write-only"}[i]
				}
			}
			lines[strings.ReplaceAll(line, "tftypes.", "")] = a.Description
		}
	}
	collectAttributes("provider", schemas.Provider.Block.Attributes)
	for name, schema := range schemas.ResourceSchemas {
		collectAttributes(name, schema.Block.Attributes)
	}
	for name, schema := range schemas.DataSourceSchemas {
		collectAttributes("data."+name, schema.Block.Attributes)
	}
	for name, schema := range schemas.ListResourceSchemas {
		collectAttributes("list."+name, schema.Block.Attributes)
	}
	for name, f := range schemas.Functions {
		line := "function " + name
		for _, parameter := range f.Parameters {
			line += fmt.Sprint(" ", parameter.Type)
		}
		lines[strings.ReplaceAll(fmt.Sprint(line, " returns ", f.Return.Type), "tftypes.", "")] = f.Description
	}
	return lines
}

// Configurations depend on every line of the snapshot. Lines are added to it manually, and never removed.
func TestSchema_PreservesReleasedAttributes(t *testing.T) {
	data, err := os.ReadFile(snapshotPath)
	if err != nil {
		t.Fatal(err)
	}
	actual := describeSchemas(t)
	for line := range strings.Lines(string(data)) {
		line = strings.TrimSpace(line)
		if _, ok := actual[line]; !ok {
			t.Errorf("removed or changed: %s", line)
		}
		delete(actual, line)
	}
	for _, line := range slices.Sorted(maps.Keys(actual)) {
		t.Errorf("add to %s: %s", snapshotPath, line)
	}
}

func TestSchema_DescribesEveryAttribute(t *testing.T) {
	for line, description := range describeSchemas(t) {
		if description == "" {
			t.Errorf("no description: %s", line)
		}
	}
}
