package provider

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// An instance is one resource instance, for which a test sends the requests that a CLI would.
type instance struct {
	*fixture
	typeName string
	schema   *tfprotov6.Schema
	state    tftypes.Value
	private  []byte
	tainted  bool
	// diagnostics have been reported since the last assertion.
	diagnostics []*tfprotov6.Diagnostic
}

func (f *fixture) newInstance(typeName string) *instance {
	schema := f.connectClient(nil).schemas.ResourceSchemas[typeName]
	return &instance{fixture: f, typeName: typeName, schema: schema, state: tftypes.NewValue(schema.ValueType(), nil)}
}

// addSystem adds a backend to the fixture. If the returned pointer is set, it edits each observed machine.
func (f *fixture) addSystem(sys backendtest.System) *atomic.Pointer[func(*lease.Machine)] {
	driver, edit := sys.Driver(), new(atomic.Pointer[func(*lease.Machine)])
	driver.Open = func(options backend.Options) (backend.Connection, error) {
		connection, err := sys.Driver().Open(options)
		return editingConnection{connection, edit}, err
	}
	f.build.Drivers = append(slices.DeleteFunc(f.build.Drivers, func(d backend.Driver) bool { return d.Kind == driver.Kind }), driver)
	maps.Copy(f.variables, sys.Env())
	return edit
}

type editingConnection struct {
	backend.Connection
	edit *atomic.Pointer[func(*lease.Machine)]
}

func (c editingConnection) Observe(ctx context.Context, target engine.Target) (engine.Observation, error) {
	observation, err := c.Connection.Observe(ctx, target)
	if edit := c.edit.Load(); edit != nil && observation.Machine != nil {
		(*edit)(observation.Machine)
	}
	return observation, err
}

// decodeSpec converts a backend's object from JSON.
func (f *fixture) decodeSpec(spec json.RawMessage) (decoded values) {
	env.Check(f.t, json.Unmarshal(spec, &decoded))
	return decoded
}

func (i *instance) newNullValue() tftypes.Value { return tftypes.NewValue(i.schema.ValueType(), nil) }

func (i *instance) encodeValue(value tftypes.Value) *tfprotov6.DynamicValue {
	encoded, err := tfprotov6.NewDynamicValue(i.schema.ValueType(), value)
	env.Check(i.t, err)
	return &encoded
}

func (i *instance) getText(attribute string) string {
	return tfvalue.NewObject(i.state).Text(attribute)
}

func (i *instance) getLeaseID() lease.ID { return lease.ID(i.getText("lease_id")) }

func (i *instance) loadState(c client) {
	if !i.state.IsNull() {
		_, err := c.server.UpgradeResourceState(i.t.Context(), &tfprotov6.UpgradeResourceStateRequest{
			TypeName: i.typeName, RawState: &tfprotov6.RawState{JSON: tfvalue.ToJSON(i.state)},
		})
		env.Check(i.t, err)
	}
}

func (i *instance) refreshState(c client) {
	if !i.state.IsNull() {
		response, err := c.server.ReadResource(i.t.Context(), &tfprotov6.ReadResourceRequest{
			TypeName: i.typeName, CurrentState: i.encodeValue(i.state), Private: i.private,
		})
		env.Check(i.t, err)
		i.state, i.private = c.decodeLease(i.schema, response.NewState).Value(), response.Private
		i.diagnostics = append(i.diagnostics, response.Diagnostics...)
	}
}

// A plannedChange is the result of an instance's plan calls.
type plannedChange struct {
	value   tftypes.Value
	private []byte
	// action is "create", "update", "replace", "delete", "none" or "error".
	action string
}

// newConfig returns a null value if attributes is nil.
func (i *instance) newConfig(attributes values) tftypes.Value {
	if attributes == nil {
		return i.newNullValue()
	}
	return buildValue(i.schema.ValueType(), attributes)
}

// newPlanRequest proposes the configuration with the prior computed values. Nil attributes plan a destroy.
func (i *instance) newPlanRequest(prior tftypes.Value, private []byte, attributes values) *tfprotov6.PlanResourceChangeRequest {
	config := i.newConfig(attributes)
	proposed := config
	if attributes != nil {
		merged, computed := tfvalue.NewObject(config), tfvalue.NewObject(prior)
		for _, attribute := range i.schema.Block.Attributes {
			if attribute.Computed && !merged.Has(attribute.Name) {
				merged.Attributes[attribute.Name] = computed.Attributes[attribute.Name]
			}
		}
		proposed = merged.Value()
	}
	return &tfprotov6.PlanResourceChangeRequest{
		TypeName: i.typeName, PriorState: i.encodeValue(prior), PriorPrivate: private, Config: i.encodeValue(config), ProposedNewState: i.encodeValue(proposed),
	}
}

func (i *instance) callPlan(c client, prior tftypes.Value, private []byte, attributes values) plannedChange {
	response, err := c.server.PlanResourceChange(i.t.Context(), i.newPlanRequest(prior, private, attributes))
	env.Check(i.t, err)
	i.diagnostics = append(i.diagnostics, response.Diagnostics...)
	value, err := response.PlannedState.Unmarshal(i.schema.ValueType())
	env.Check(i.t, err)
	change := plannedChange{value: value, private: response.PlannedPrivate, action: "update"}
	switch {
	case hasError(response.Diagnostics):
		change.action = "error"
	case attributes == nil:
		change.action = "delete"
	case prior.IsNull():
		change.action = "create"
	case len(response.RequiresReplace) > 0:
		change.action = "replace"
	case value.Equal(prior):
		change.action = "none"
	}
	return change
}

func hasError(diagnostics []*tfprotov6.Diagnostic) bool {
	return slices.ContainsFunc(diagnostics, func(d *tfprotov6.Diagnostic) bool { return d.Severity == tfprotov6.DiagnosticSeverityError })
}

// planWithoutRefresh sends the one or two plan calls of an instance.
func (i *instance) planWithoutRefresh(c client, attributes values) plannedChange {
	change := plannedChange{action: "replace"}
	if !i.tainted || attributes == nil {
		change = i.callPlan(c, i.state, i.private, attributes)
	}
	if change.action == "replace" {
		if change = i.callPlan(c, i.newNullValue(), change.private, attributes); change.action == "create" {
			change.action = "replace"
		}
	}
	return change
}

// runPlan simulates a plan command in a new provider process.
func (i *instance) runPlan(attributes values) plannedChange {
	c := i.connectClient(nil)
	i.loadState(c)
	i.refreshState(c)
	return i.planWithoutRefresh(c, attributes)
}

// applyPlan applies a saved plan in a new provider process.
func (i *instance) applyPlan(change plannedChange, attributes values) {
	i.t.Helper()
	c := i.connectClient(nil)
	applyChange := func(planned plannedChange, config values) (ok bool) {
		response, err := c.server.ApplyResourceChange(i.t.Context(), &tfprotov6.ApplyResourceChangeRequest{
			TypeName: i.typeName, PriorState: i.encodeValue(i.state), PlannedState: i.encodeValue(planned.value),
			Config: i.encodeValue(i.newConfig(config)), PlannedPrivate: planned.private,
		})
		env.Check(i.t, err)
		i.diagnostics, ok = append(i.diagnostics, response.Diagnostics...), !hasError(response.Diagnostics)
		result, err := response.NewState.Unmarshal(i.schema.ValueType())
		env.Check(i.t, err)
		for name, value := range tfvalue.NewObject(planned.value).Attributes {
			if actual := tfvalue.NewObject(result).Attributes[name]; ok && value.IsKnown() && !value.Equal(actual) {
				i.t.Errorf("%s was planned as %s, and is %s", name, value, actual)
			}
		}
		i.tainted = !result.IsNull() && !ok && (i.tainted || i.state.IsNull())
		i.state, i.private = result, response.Private
		return ok
	}
	i.loadState(c)
	switch change.action {
	case "error", "none":
		return
	case "delete", "replace":
		if !applyChange(plannedChange{value: i.newNullValue(), private: change.private}, nil) || attributes == nil {
			return
		}
		i.private = nil
	}
	if final := i.callPlan(c, i.state, i.private, attributes); final.action != "error" {
		applyChange(final, attributes)
	}
}

// planAndApply plans and applies, and requires expectedAction and no error.
func (i *instance) planAndApply(attributes values, expectedAction string) {
	i.t.Helper()
	change := i.runPlan(attributes)
	if i.applyPlan(change, attributes); change.action != expectedAction || hasError(i.diagnostics) {
		i.t.Fatalf("the action is %s, expected %s: %s", change.action, expectedAction, i.formatDiagnostics())
	}
}

func (i *instance) formatDiagnostics() (text string) {
	for _, d := range i.diagnostics {
		text += "\n" + d.Severity.String() + " " + d.Summary + ": " + d.Detail
	}
	return text
}

// assertDiagnostics requires exactly these codes since the last assertion, as in "WARNING lease_kept".
func (i *instance) assertDiagnostics(expected ...string) {
	i.t.Helper()
	var actual []string
	for _, d := range i.diagnostics {
		code, _, _ := strings.Cut(d.Summary, ":")
		actual = append(actual, d.Severity.String()+" "+code)
	}
	if slices.Sort(actual); !slices.Equal(slices.Compact(actual), slices.Sorted(slices.Values(expected))) {
		i.t.Fatalf("expected the diagnostics %q, actual:%s", expected, i.formatDiagnostics())
	}
	i.diagnostics = nil
}

func (i *instance) assertAttribute(attribute, expectedJSON string) {
	i.t.Helper()
	if actual := string(tfvalue.NewObject(i.state).JSON(attribute)); actual != expectedJSON {
		i.t.Errorf("%s is %s, expected %s", attribute, actual, expectedJSON)
	}
}

// mergeValues returns a configuration with the overrides applied.
func mergeValues(config, overrides values) values {
	merged := maps.Clone(config)
	maps.Copy(merged, overrides)
	return merged
}
