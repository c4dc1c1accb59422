package unknownkey

import (
	"maps"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
)

// A TestModule is a module that a test file runs.
type TestModule struct {
	Findings  []Finding
	resources []block
}

// MayDeclareResource reports whether a resource's configuration could come from one of the module's blocks.
// The protocol does not identify which module a test is running, so this compares the attributes that are
// set and their string literals.
func (m TestModule) MayDeclareResource(typeName string, config tftypes.Value) bool {
	values := tfvalue.As[map[string]tftypes.Value](config)
	return slices.ContainsFunc(m.resources, func(b block) bool {
		return b.typeName == typeName && !slices.ContainsFunc(slices.Collect(maps.Keys(values)), func(name string) bool {
			if attribute := b.attributes[name]; attribute != nil {
				return !mayEvaluateTo(attribute.Expr, values[name])
			}
			return !values[name].IsNull()
		})
	})
}

func mayEvaluateTo(expr hcl.Expression, value tftypes.Value) bool {
	switch {
	case value.Type().Is(tftypes.String):
		text, isConstant := evaluateConstant(expr)
		return !isConstant || text == tfvalue.As[string](value)
	case value.Type().Is(tftypes.Object{}):
		pairs, _ := hcl.ExprMap(expr) // none, unless it is a literal object
		members := tfvalue.NewObject(value).Attributes
		return !slices.ContainsFunc(pairs, func(pair hcl.KeyValuePair) bool {
			key, _ := evaluateConstant(pair.Key)
			member, known := members[key]
			return known && !mayEvaluateTo(pair.Value, member)
		})
	}
	return true
}
