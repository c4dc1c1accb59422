package provider

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/identityschema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/defaults"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/backendschema"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/fixedlease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/namedlease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/session"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
)

// directServer handles the three calls that every plan sends for every lease. The framework copies
// the schema for each attribute of each value, which was 90% of a plan's CPU time.
//
// It relies on the schemas having no blocks, plan modifiers, or computed attributes below
// the top level. Any other request is delegated to the framework. Tests check both assumptions.
type directServer struct {
	frameworkServer
	provider  *Provider
	resources map[string]func() directResource
}

// A directResource is a resource with the schema data that the calls require, computed once.
type directResource struct {
	session.Lifecycle
	version        int64
	valueType      tftypes.Type
	identitySchema identityschema.Schema
	// defaults and outputs are the computed attributes with a default, and those without.
	defaults map[string]tftypes.Value
	outputs  []string
}

func newDirectServer(server frameworkServer, p *Provider) directServer {
	return directServer{server, p, map[string]func() directResource{
		namedlease.TypeName: sync.OnceValue(func() directResource { return describeResource(namedlease.New(&p.session)) }),
		fixedlease.TypeName: sync.OnceValue(func() directResource { return describeResource(fixedlease.New(&p.session, &p.fixed)) }),
	}}
}

func describeResource(lifecycle session.Lifecycle) directResource {
	ctx := context.Background()
	var schemaResponse resource.SchemaResponse
	var identity resource.IdentitySchemaResponse
	lifecycle.Schema(ctx, resource.SchemaRequest{}, &schemaResponse)
	lifecycle.IdentitySchema(ctx, resource.IdentitySchemaRequest{}, &identity)
	r := directResource{
		Lifecycle: lifecycle, version: schemaResponse.Schema.Version, valueType: schemaResponse.Schema.Type().TerraformType(ctx),
		identitySchema: identity.IdentitySchema, defaults: map[string]tftypes.Value{},
	}
	for name, attribute := range schemaResponse.Schema.Attributes {
		if flag, ok := attribute.(schema.BoolAttribute); ok && flag.Default != nil {
			var value defaults.BoolResponse
			flag.Default.DefaultBool(ctx, defaults.BoolRequest{}, &value)
			r.defaults[name] = tftypes.NewValue(tftypes.Bool, value.PlanValue.ValueBool())
		} else if attribute.IsComputed() {
			r.outputs = append(r.outputs, name)
		}
	}
	return r
}

func (s directServer) UpgradeResourceState(
	ctx context.Context, request *tfprotov6.UpgradeResourceStateRequest,
) (*tfprotov6.UpgradeResourceStateResponse, error) {
	if getResource := s.resources[request.TypeName]; getResource != nil && request.RawState != nil && request.Version == getResource().version {
		options := tfprotov6.UnmarshalOpts{ValueFromJSONOpts: tftypes.ValueFromJSONOpts{IgnoreUndefinedAttributes: true}}
		if state, err := request.RawState.UnmarshalWithOpts(getResource().valueType, options); err == nil {
			s.provider.session.RecordState(lease.Holder(tfvalue.NewObject(state).Text(model.AttrHolder)))
			encoded, err := tfprotov6.NewDynamicValue(getResource().valueType, state)
			return &tfprotov6.UpgradeResourceStateResponse{UpgradedState: &encoded}, err
		}
	}
	return s.frameworkServer.UpgradeResourceState(ctx, request)
}

func (s directServer) ReadResource(
	ctx context.Context, request *tfprotov6.ReadResourceRequest,
) (*tfprotov6.ReadResourceResponse, error) {
	r, private, values, ok := s.decodeRequest(request.TypeName, request.Private, request.CurrentState)
	if !ok {
		return s.frameworkServer.ReadResource(ctx, request)
	}
	var diags diag.Diagnostics
	state, identity := model.New(values[0]), tfsdk.ResourceIdentity{Schema: r.identitySchema}
	model.SetIdentity(ctx, &identity, state, &diags)
	refreshed := tftypes.NewValue(r.valueType, nil)
	if s.provider.session.RunRefresh(ctx, r, state, private, &diags) {
		refreshed = state.Value()
	}
	newState, stateErr := tfprotov6.NewDynamicValue(r.valueType, refreshed)
	newIdentity, identityErr := tfprotov6.NewDynamicValue(identity.Raw.Type(), identity.Raw)
	return &tfprotov6.ReadResourceResponse{
		NewState: &newState, NewIdentity: &tfprotov6.ResourceIdentityData{IdentityData: &newIdentity},
		Private: private.Encode(), Diagnostics: toProtocolDiagnostics(diags),
	}, errors.Join(stateErr, identityErr)
}

func (s directServer) PlanResourceChange(
	ctx context.Context, request *tfprotov6.PlanResourceChangeRequest,
) (*tfprotov6.PlanResourceChangeResponse, error) {
	r, private, values, ok := s.decodeRequest(request.TypeName, request.PriorPrivate, request.PriorState, request.ProposedNewState, request.Config)
	if !ok || slices.ContainsFunc(values, hasWriteOnlyValue) {
		return s.frameworkServer.PlanResourceChange(ctx, request)
	}
	var diags diag.Diagnostics
	input := session.PlanValues{State: values[0], Plan: values[1], Config: values[2]}
	input.Plan = r.setComputedAttributes(input)
	planned, replace := s.provider.session.RunPlan(ctx, r, input, private, &diags)
	encoded, err := tfprotov6.NewDynamicValue(r.valueType, planned)
	response := &tfprotov6.PlanResourceChangeResponse{
		PlannedState: &encoded, PlannedIdentity: request.PriorIdentity,
		PlannedPrivate: private.Encode(), Diagnostics: toProtocolDiagnostics(diags),
	}
	for _, cause := range replace {
		response.RequiresReplace = append(response.RequiresReplace, toProtocolPath(cause))
	}
	return response, err
}

// setComputedAttributes sets the defaults in a proposed state and, if it then differs from the prior state,
// marks the outputs as unknown.
func (r directResource) setComputedAttributes(input session.PlanValues) tftypes.Value {
	if input.Plan.IsNull() {
		return input.Plan
	}
	plan, config := model.New(input.Plan), model.New(input.Config)
	for name, value := range r.defaults {
		if !config.Has(name) {
			plan.Attributes[name] = value
		}
	}
	if !plan.Value().Equal(input.State) {
		for _, name := range r.outputs {
			plan.SetUnknown(name)
		}
	}
	return plan.Value()
}

// decodeRequest reports false for a request that it delegates to the framework, which also formats the errors.
func (s directServer) decodeRequest(
	typeName string, encodedPrivate []byte, encoded ...*tfprotov6.DynamicValue,
) (r directResource, private model.PrivateData, values []tftypes.Value, ok bool) {
	private, ok = model.DecodePrivateData(encodedPrivate)
	if !ok || s.resources[typeName] == nil || slices.Contains(encoded, nil) {
		return r, nil, nil, false
	}
	r = s.resources[typeName]()
	for _, encodedValue := range encoded {
		value, err := encodedValue.Unmarshal(r.valueType)
		if err != nil {
			return r, nil, nil, false
		}
		values = append(values, value)
	}
	return r, private, values, true
}

func hasWriteOnlyValue(value tftypes.Value) bool {
	attributes := tfvalue.As[map[string]tftypes.Value](value)
	return slices.ContainsFunc(backendschema.All(), func(b backendschema.Backend) bool {
		for name, member := range tfvalue.As[map[string]tftypes.Value](attributes[string(b.Driver.Kind)]) {
			if !member.IsNull() && (name == lease.FieldWriteOnlyEnv || b.Spec[name].IsWriteOnly()) {
				return true
			}
		}
		return false
	})
}

func toProtocolDiagnostics(diags diag.Diagnostics) (converted []*tfprotov6.Diagnostic) {
	for _, d := range diags {
		protocolDiagnostic := &tfprotov6.Diagnostic{Severity: tfprotov6.DiagnosticSeverityWarning, Summary: d.Summary(), Detail: d.Detail()}
		if d.Severity() == diag.SeverityError {
			protocolDiagnostic.Severity = tfprotov6.DiagnosticSeverityError
		}
		if located, ok := d.(diag.DiagnosticWithPath); ok {
			protocolDiagnostic.Attribute = toProtocolPath(located.Path())
		}
		converted = append(converted, protocolDiagnostic)
	}
	return converted
}

// toProtocolPath converts a path of attribute names.
func toProtocolPath(p path.Path) *tftypes.AttributePath {
	converted := tftypes.NewAttributePath()
	for _, step := range p.Steps() {
		converted = converted.WithAttributeName(step.String())
	}
	return converted
}
