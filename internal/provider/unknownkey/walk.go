package unknownkey

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	hcljson "github.com/hashicorp/hcl/v2/json"
	"github.com/zclconf/go-cty/cty"
)

// shapePreservingFunctions lists the functions whose result has the same shape as each argument.
var shapePreservingFunctions = []string{
	"coalesce", "coalescelist", "concat", "distinct", "merge", "nonsensitive", "reverse", "sensitive", "setunion",
	"slice", "tolist", "tomap", "toset", "try", "values", "zipmap",
}

// A walker traverses an expression to the literal objects that can become its value.
type walker struct {
	report func(Finding)
	module *module
	// symbols are the names that for_each, a for expression or a splat has bound.
	symbols map[string]resolver
	// activeDefinitions lists the definitions that are being followed, and remainingReferenceCount limits their total.
	activeDefinitions       []hcl.Range
	remainingReferenceCount *int
}

func (w walker) walkExpression(expr hcl.Expression, shape *Shape, attribute string) {
	if shape == nil {
		return
	}
	switch e := expr.(type) {
	case *hclsyntax.ParenthesesExpr:
		w.walkExpression(e.Expression, shape, attribute)
	case *hclsyntax.TemplateWrapExpr:
		w.walkExpression(e.Wrapped, shape, attribute)
	case *hclsyntax.ConditionalExpr:
		w.walkExpression(e.TrueResult, shape, attribute)
		w.walkExpression(e.FalseResult, shape, attribute)
	case *hclsyntax.ForExpr:
		if !e.Group {
			w.bindLoopVariable(e).walkExpression(e.ValExpr, shape.getAnyElement(), attribute)
		}
	case *hclsyntax.SplatExpr:
		w.bindSymbol(splatSymbol, w.resolveElement(e.Source)).walkExpression(e.Each, shape.getAnyElement(), attribute)
	case *hclsyntax.AnonSymbolExpr:
		w.symbols[splatSymbol](shape, attribute)
	case *hclsyntax.IndexExpr:
		w.walkExpression(e.Collection, selectElement(e.Key, shape), attribute)
	case *hclsyntax.RelativeTraversalExpr:
		w.walkExpression(e.Source, selectTraversal(e.Traversal, shape), attribute)
	case *hclsyntax.ScopeTraversalExpr:
		w.followReference(e.Traversal, shape, attribute)
	case *hclsyntax.FunctionCallExpr:
		w.walkCall(e, shape, attribute)
	default:
		if pairs, diags := hcl.ExprMap(expr); !diags.HasErrors() {
			w.walkObject(pairs, shape, attribute)
		} else if elements, diags := hcl.ExprList(expr); !diags.HasErrors() {
			for index, element := range elements {
				w.walkExpression(element, shape.getElement(strconv.Itoa(index)), attribute)
			}
		} else if hcljson.IsJSONExpression(expr) {
			w.walkJSONString(expr, shape, attribute)
		}
	}
}

func (w walker) walkObject(pairs []hcl.KeyValuePair, shape *Shape, attribute string) {
	for _, pair := range pairs {
		key, isConstant := evaluateConstant(pair.Key)
		if shape.Keys == nil || shape.partial {
			w.walkExpression(pair.Value, shape.getElement(key), attribute)
			continue
		}
		sourceRange := pair.Key.Range()
		if !isConstant || key == "//" && isJSON(sourceRange.Filename) {
			continue
		}
		if inner, known := shape.Keys[key]; known {
			w.walkExpression(pair.Value, inner, attribute+"."+key)
			continue
		}
		allowed := slices.Sorted(maps.Keys(shape.Keys))
		w.report(Finding{File: sourceRange.Filename, Line: sourceRange.Start.Line, Attribute: attribute, Key: key, Allowed: allowed})
	}
}

func (w walker) walkCall(call *hclsyntax.FunctionCallExpr, shape *Shape, attribute string) {
	name := strings.TrimPrefix(call.Name, "core::")
	switch {
	case name == "flatten" && shape.getAnyElement() != nil:
		// Its argument has the objects in lists of any depth.
		nested := *shape.getAnyElement()
		nested.Each, shape = &nested, &nested
	case name == "lookup" && len(call.Args) >= 2:
		w.walkExpression(call.Args[0], selectElement(call.Args[1], shape), attribute)
		for _, fallback := range call.Args[2:] {
			w.walkExpression(fallback, shape, attribute)
		}
		return
	case name == "element", name == "one":
		shape = &Shape{Each: shape}
	case !slices.Contains(shapePreservingFunctions, name):
		return
	}
	for i, argument := range call.Args {
		if call.ExpandFinal && i == len(call.Args)-1 {
			shape = &Shape{Each: shape}
		}
		w.walkExpression(argument, shape, attribute)
	}
}

// walkJSONString follows a "${…}" in a JSON file, where the whole string is on one line.
func (w walker) walkJSONString(expr hcl.Expression, shape *Shape, attribute string) {
	text, _ := expr.Value(nil) // with no context, a JSON string is not read as a template
	if text.Type() != cty.String {
		return
	}
	sourceRange := expr.Range()
	template, diags := hclsyntax.ParseTemplate([]byte(text.AsString()), sourceRange.Filename, sourceRange.Start)
	if diags.HasErrors() {
		return
	}
	report, end := w.report, sourceRange.Start.Line+strings.Count(text.AsString(), "\n")
	w.report = func(f Finding) {
		if f.File == sourceRange.Filename && sourceRange.Start.Line <= f.Line && f.Line <= end {
			f.Line = sourceRange.Start.Line
		}
		report(f)
	}
	w.walkExpression(template, shape, attribute)
}

// evaluateConstant returns a string that depends on no variable and no function.
func evaluateConstant(expr hcl.Expression) (text string, ok bool) {
	value, diags := expr.Value(&hcl.EvalContext{})
	if diags.HasErrors() || value.Type() != cty.String || !value.IsKnown() || value.IsNull() {
		return "", false
	}
	return value.AsString(), true
}
