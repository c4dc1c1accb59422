package backendschema

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/registry"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func TestAll_HasOneSchemaPerDriver(t *testing.T) {
	var drivers, schemas []lease.Kind
	for _, driver := range registry.Drivers() {
		drivers = append(drivers, driver.Kind)
	}
	for _, b := range All() {
		schemas = append(schemas, b.Driver.Kind)
	}
	slices.Sort(drivers)
	slices.Sort(schemas)
	if !slices.Equal(drivers, schemas) {
		t.Errorf("the registry has %v, and there are schemas for %v", drivers, schemas)
	}
}

// getSpecType parses the backend's minimal spec, because most spec structs are not exported.
func getSpecType(t *testing.T, b Backend) reflect.Type {
	t.Helper()
	spec, err := b.Driver.ParseSpec(json.RawMessage(map[lease.Kind]string{
		"proxmox_vm":    `{"node": "pve1", "template_id": 9000}`,
		"proxmox_lxc":   `{"node": "pve1", "template_id": 9000}`,
		"agent_sandbox": `{"warm_pool": "pool"}`,
		"docker":        `{"image": "debian"}`,
	}[b.Driver.Kind]))
	if err != nil {
		t.Fatalf("%s: %v", b.Driver.Kind, err)
	}
	return dereferenceType(reflect.TypeOf(spec))
}

func dereferenceType(typ reflect.Type) reflect.Type {
	if typ.Kind() == reflect.Pointer {
		return typ.Elem()
	}
	return typ
}

// buildStructJSON returns a JSON tree of zero values, with every key that the Go type reads.
func buildStructJSON(typ reflect.Type) any {
	switch typ = dereferenceType(typ); typ.Kind() {
	case reflect.Struct:
		members := map[string]any{}
		for _, field := range reflect.VisibleFields(typ) {
			if field.IsExported() && !field.Anonymous && field.Tag.Get("json") != "-" {
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				members[name] = buildStructJSON(field.Type)
			}
		}
		return members
	case reflect.Map:
		return map[string]any{"KEY": buildStructJSON(typ.Elem())}
	case reflect.Slice:
		return []any{buildStructJSON(typ.Elem())}
	case reflect.String:
		return ""
	case reflect.Bool:
		return false
	case reflect.Int, reflect.Int64, reflect.Float64:
		return 0
	default:
		return typ.String()
	}
}

// buildSchemaJSON returns the same tree for a Terraform type.
func buildSchemaJSON(typ tftypes.Type) any {
	switch typ := typ.(type) {
	case tftypes.Object:
		members := map[string]any{}
		for name, member := range typ.AttributeTypes {
			members[name] = buildSchemaJSON(member)
		}
		return members
	case tftypes.Map:
		return map[string]any{"KEY": buildSchemaJSON(typ.ElementType)}
	case tftypes.List:
		return []any{buildSchemaJSON(typ.ElementType)}
	case tftypes.Set:
		return []any{buildSchemaJSON(typ.ElementType)}
	}
	return map[string]any{tftypes.String.String(): "", tftypes.Bool.String(): false, tftypes.Number.String(): 0}[typ.String()]
}

func TestSpec_MatchesStruct(t *testing.T) {
	for _, b := range All() {
		typ := schema.SingleNestedAttribute{Attributes: b.Spec}.GetType().TerraformType(t.Context())
		if diff := cmp.Diff(buildStructJSON(getSpecType(t, b)), buildSchemaJSON(typ)); diff != "" {
			t.Errorf("%s (-struct +schema):\n%s", b.Driver.Kind, diff)
		}
	}
}

func TestSettings_AreDecodedByDriver(t *testing.T) {
	decodeError := regexp.MustCompile(`unknown field|does not match the type`)
	for _, b := range All() {
		tryDecode := func(settings any) (bool, error) {
			data, err := json.Marshal(settings)
			if err != nil {
				t.Fatal(err)
			}
			_, err = b.Driver.Open(backend.Options{Settings: data, Env: func(string) string { return "" }, NamedOnly: true})
			return err == nil || !decodeError.MatchString(err.Error()), err
		}
		if ok, err := tryDecode(buildSchemaJSON(b.Settings.GetType().TerraformType(t.Context()))); !ok {
			t.Errorf("%s: %v", b.Driver.Kind, err)
		}
		if ok, err := tryDecode(map[string]bool{"no_such_setting": true}); ok {
			t.Errorf("%s: an unknown setting was not detected, so this test is ineffective: %v", b.Driver.Kind, err)
		}
	}
}

// No settings struct is exported, so their JSON keys are read from the source.
func TestSettings_HaveAttributeForEachField(t *testing.T) {
	tag := regexp.MustCompile("`json:\"(\\w+)")
	for _, b := range All() {
		source, err := os.ReadFile(filepath.Join("..", "..", "backend", filepath.Base(getSpecType(t, b).PkgPath()), "settings.go"))
		if err != nil {
			t.Fatal(err)
		}
		var fields []string
		for _, match := range tag.FindAllStringSubmatch(string(source), -1) {
			fields = append(fields, match[1])
		}
		attributes := listAttributeNames(b.Settings.GetType().TerraformType(t.Context()))
		slices.Sort(fields)
		slices.Sort(attributes)
		if diff := cmp.Diff(fields, attributes); diff != "" {
			t.Errorf("%s (-struct +schema):\n%s", b.Driver.Kind, diff)
		}
	}
}

func listAttributeNames(typ tftypes.Type) []string {
	nested, _ := typ.(tftypes.Object)
	names := slices.Collect(maps.Keys(nested.AttributeTypes))
	for _, member := range nested.AttributeTypes {
		names = append(names, listAttributeNames(member)...)
	}
	return names
}
