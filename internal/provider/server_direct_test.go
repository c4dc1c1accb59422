package provider

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-framework/types/basetypes"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/backendschema"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestDirectServer_SchemasUseOnlySupportedFeatures(t *testing.T) {
	var checkAttributes func(prefix string, attributes map[string]schema.Attribute)
	checkAttributes = func(prefix string, attributes map[string]schema.Attribute) {
		for name, attribute := range attributes {
			flag, _ := attribute.(schema.BoolAttribute)
			fields := reflect.ValueOf(attribute)
			switch settable := attribute.IsOptional() && flag.Default == nil; {
			case fields.FieldByName("PlanModifiers").Len() > 0:
				t.Errorf("%s%s has a plan modifier", prefix, name)
			case attribute.IsComputed() && (prefix != "" || settable):
				t.Errorf("%s%s is computed, and neither an output nor a top-level bool with a default", prefix, name)
			case attribute.IsWriteOnly() && strings.Count(prefix, ".") != 1:
				t.Errorf("%s%s is write-only, and not directly in a backend's object", prefix, name)
			case hasCustomType(attribute.GetType()) && name != "timeouts": // its type only adds accessors
				t.Errorf("%s%s has a custom type, whose semantic equality and validation only the framework runs", prefix, name)
			}
			if object := fields.FieldByName("NestedObject"); object.IsValid() {
				fields = object
			}
			if nested := fields.FieldByName("Attributes"); nested.IsValid() {
				inner, _ := reflect.TypeAssert[map[string]schema.Attribute](nested)
				checkAttributes(prefix+name+".", inner)
			}
		}
	}
	for typeName, getResource := range newDirectServer(nil, new(Provider)).resources {
		var response resource.SchemaResponse
		getResource().Schema(t.Context(), resource.SchemaRequest{}, &response)
		if checkAttributes("", response.Schema.Attributes); len(response.Schema.Blocks) > 0 {
			t.Errorf("%s has blocks", typeName)
		}
	}
}

// hasCustomType reports whether a type, or one inside it, is not the framework's own.
func hasCustomType(typ attr.Type) bool {
	var members []attr.Type
	if collection, ok := typ.(attr.TypeWithElementType); ok {
		members = append(members, collection.ElementType())
	}
	if object, ok := typ.(attr.TypeWithAttributeTypes); ok {
		members = slices.AppendSeq(members, maps.Values(object.AttributeTypes()))
	}
	return reflect.TypeOf(typ).PkgPath() != reflect.TypeFor[basetypes.StringType]().PkgPath() || slices.ContainsFunc(members, hasCustomType)
}

func TestSchemaGuard_DetectsNestedCustomType(t *testing.T) {
	type custom struct{ basetypes.StringType }
	if !hasCustomType(types.ObjectType{AttrTypes: map[string]attr.Type{"a": types.ListType{ElemType: custom{}}}}) {
		t.Error("the custom type was not detected")
	}
}

// A comparableResponse is the response to a plan or a refresh.
type comparableResponse struct {
	State, Identity tftypes.Value
	Private         string
	Replace         []string
	Diagnostics     []*tfprotov6.Diagnostic
}

// compareServers sends a request to a new direct server and to a new unwrapped framework server.
func (i *instance) compareServers(name string, call func(client) comparableResponse) {
	t, direct := i.t, i.server
	actual := call(i.connectClient(nil))
	i.server = func() tfprotov6.ProviderServer {
		p := New(i.build)
		t.Cleanup(func() { env.Check(t, p.Close()) })
		return providerserver.NewProtocol6(p)()
	}
	defer func() { i.server = direct }()
	if diff := cmp.Diff(call(i.connectClient(nil)), actual); diff != "" {
		t.Errorf("%s (-framework +direct):\n%s", name, diff)
	}
}

func (i *instance) comparePlans(name string, prior tftypes.Value, private []byte, attributes values) {
	i.compareServers(name, func(c client) comparableResponse {
		response, err := c.server.PlanResourceChange(i.t.Context(), i.newPlanRequest(prior, private, attributes))
		env.Check(i.t, err)
		actual := comparableResponse{
			State: c.decodeLease(i.schema, response.PlannedState).Value(), Private: string(response.PlannedPrivate), Diagnostics: response.Diagnostics,
		}
		for _, cause := range response.RequiresReplace {
			actual.Replace = append(actual.Replace, cause.String())
		}
		slices.Sort(actual.Replace)
		return actual
	})
}

func (i *instance) compareRefreshes(name string) {
	ctx := i.t.Context()
	i.compareServers(name, func(c client) comparableResponse {
		saved := strings.Replace(string(tfvalue.ToJSON(i.state)), "{", `{"removed": 1,`, 1)
		upgraded, err := c.server.UpgradeResourceState(ctx, &tfprotov6.UpgradeResourceStateRequest{
			TypeName: i.typeName, RawState: &tfprotov6.RawState{JSON: []byte(saved)},
		})
		env.Check(i.t, err)
		identities, err := c.server.GetResourceIdentitySchemas(ctx, &tfprotov6.GetResourceIdentitySchemasRequest{})
		env.Check(i.t, err)
		response, err := c.server.ReadResource(ctx, &tfprotov6.ReadResourceRequest{
			TypeName: i.typeName, CurrentState: upgraded.UpgradedState, Private: i.private,
		})
		env.Check(i.t, err)
		state, stateErr := response.NewState.Unmarshal(i.schema.ValueType())
		identity, identityErr := response.NewIdentity.IdentityData.Unmarshal(identities.IdentitySchemas[i.typeName].ValueType())
		env.Check(i.t, errors.Join(stateErr, identityErr))
		return comparableResponse{State: state, Identity: identity, Private: string(response.Private), Diagnostics: response.Diagnostics}
	})
}

func TestDirectServer_MatchesFramework(t *testing.T) {
	for _, b := range backendschema.All() {
		for typeName, key := range map[string]string{fixedType: "lease_id", namedType: "name"} {
			t.Run(string(b.Driver.Kind)+"/"+typeName, func(t *testing.T) {
				f, sys, kind := newFixture(t), e2e.Systems[b.Driver.Kind](t), string(b.Driver.Kind)
				f.addSystem(sys)
				newKey := func() string {
					return map[string]string{fixedType: string(backendtest.NewID()), namedType: backendtest.NewID().MachineName()}[typeName]
				}
				i, spec := f.newInstance(typeName), f.decodeSpec(sys.Specs().Plain)
				config := values{key: newKey(), kind: spec}
				if sys.Specs().RequiredTTL > 0 {
					config["ttl"] = "2h"
				}
				i.comparePlans("create", i.newNullValue(), nil, config)
				i.planAndApply(config, "create")
				i.compareRefreshes("refresh")

				changes := map[string]values{
					"no change":            {},
					"a default disabled":   {"wait_for_ready": false},
					"an unknown default":   {"wait_for_ready": "?"},
					"a new ttl":            {"ttl": "1h"},
					"another key":          {key: newKey()},
					"an unknown key":       {key: "?"},
					"another machine":      {kind: f.decodeSpec(sys.Specs().Changed)},
					"an unknown machine":   {kind: "?"},
					"an unknown attribute": {kind: mergeValues(spec, values{strings.TrimPrefix(sys.Specs().ChangedAttribute, kind+"."): "?"})},
					"an invalid timeout":   {"timeouts": values{"read": "0s"}},
				}
				if b.Spec[lease.FieldEnv] != nil {
					changes["env_wo"] = values{kind: mergeValues(spec, values{lease.FieldWriteOnlyEnv: values{"TOKEN": "secret"}})}
				}
				for name, attribute := range b.Spec {
					if attribute.IsWriteOnly() {
						changes[name] = values{kind: mergeValues(spec, values{name: "#cloud-config"})}
					}
				}
				for name, change := range changes {
					i.comparePlans(name, i.state, i.private, mergeValues(config, change))
					i.comparePlans(name+", with no state", i.newNullValue(), nil, mergeValues(config, change))
				}
				i.comparePlans("destroy", i.state, i.private, nil)
				sys.DeleteMachine(t, i.getLeaseID())
				i.compareRefreshes("refresh of a deleted machine")
			})
		}
	}
}
