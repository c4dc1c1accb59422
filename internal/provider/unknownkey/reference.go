package unknownkey

import (
	"maps"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// This file follows references, indexes and loop variables to the expressions that define them.

const (
	forEach = "for_each"
	// splatSymbol is the element in a splat expression. It is not a valid identifier.
	splatSymbol = "*"
	// maxReferences bounds the references resolved for one block, since locals can refer to each other exponentially often.
	maxReferences = 10_000
)

// A resolver walks the expressions that a symbol refers to.
type resolver func(shape *Shape, attribute string)

func newWalker(report func(Finding)) walker {
	return walker{report: report, remainingReferenceCount: new(maxReferences)}
}

// enterBlock returns a walker for the attributes of a block. collection is its for_each, or nil.
func (w walker) enterBlock(m *module, collection *hcl.Attribute) walker {
	w.module, w.symbols = m, nil
	if collection == nil {
		return w
	}
	resolveValue := w.resolveElement(collection.Expr)
	return w.bindSymbol("each", func(shape *Shape, attribute string) { resolveValue(shape.getElement("value"), attribute) })
}

func (w walker) bindSymbol(symbol string, resolve resolver) walker {
	symbols := map[string]resolver{}
	maps.Copy(symbols, w.symbols)
	symbols[symbol], w.symbols = resolve, symbols
	return w
}

// bindLoopVariable does not resolve the variable of a filtered loop, whose other elements may have another shape.
func (w walker) bindLoopVariable(loop *hclsyntax.ForExpr) walker {
	if loop.CondExpr != nil {
		return w.bindSymbol(loop.ValVar, func(*Shape, string) {})
	}
	return w.bindSymbol(loop.ValVar, w.resolveElement(loop.CollExpr))
}

func (w walker) resolveElement(collection hcl.Expression) resolver {
	return func(shape *Shape, attribute string) { w.walkExpression(collection, &Shape{Each: shape}, attribute) }
}

func (w walker) followReference(traversal hcl.Traversal, shape *Shape, attribute string) {
	root, steps := traversal.RootName(), traversal[1:]
	if resolve, bound := w.symbols[root]; bound {
		resolve(selectTraversal(steps, shape), attribute)
		return
	}
	if len(steps) == 0 {
		return
	}
	name, shape := getStepKey(steps[0]), selectTraversal(steps[1:], shape)
	switch root {
	case "local":
		w.enterBlock(w.module, nil).followDefinition(findAttribute(w.module.findBlocks("locals", name), name), shape, attribute)
	case "var":
		variable := w.module.findBlocks("variable", name)
		if hasObjectType(variable) {
			return
		}
		w.followDefinition(findAttribute(variable, "default"), shape, attribute)
		for _, call := range w.module.listCalls() {
			w.enterBlock(call.caller, findAttribute(call.blocks, forEach)).followDefinition(findAttribute(call.blocks, name), shape, attribute)
		}
	}
}

// followDefinition skips a definition that is missing or refers to itself.
func (w walker) followDefinition(definition *hcl.Attribute, shape *Shape, attribute string) {
	if definition == nil || *w.remainingReferenceCount == 0 || slices.Contains(w.activeDefinitions, definition.Range) {
		return
	}
	*w.remainingReferenceCount--
	w.activeDefinitions = append(slices.Clip(w.activeDefinitions), definition.Range)
	w.walkExpression(definition.Expr, shape, attribute)
}

// hasObjectType reports whether a variable's type lists its keys, so that discarding the others is intended.
func hasObjectType(variable hcl.Blocks) bool {
	declared := findAttribute(variable, "type")
	if declared == nil {
		return false
	}
	valueType, _, diags := typeexpr.TypeConstraintWithDefaults(declared.Expr)
	for valueType.IsCollectionType() {
		valueType = valueType.ElementType()
	}
	return diags.HasErrors() || valueType.IsObjectType() || valueType.IsTupleType()
}

// selectTraversal returns the shape of a value whose part at the steps matches shape.
func selectTraversal(steps hcl.Traversal, shape *Shape) *Shape {
	for _, step := range slices.Backward(steps) {
		shape = &Shape{Keys: map[string]*Shape{getStepKey(step): shape}, partial: true}
	}
	return shape
}

// selectElement is selectTraversal for one computed key, which may select any element.
func selectElement(key hcl.Expression, shape *Shape) *Shape {
	if name, isConstant := evaluateConstant(key); isConstant {
		return selectTraversal(hcl.Traversal{hcl.TraverseAttr{Name: name}}, shape)
	}
	return &Shape{Each: shape}
}

// getStepKey returns an attribute's name, a key, or an index in decimal.
func getStepKey(step hcl.Traverser) string {
	switch typed := step.(type) {
	case hcl.TraverseAttr:
		return typed.Name
	case hcl.TraverseIndex:
		if key, err := convert.Convert(typed.Key, cty.String); err == nil && key.IsKnown() && !key.IsNull() {
			return key.AsString()
		}
	}
	return ""
}

// getElement returns the shape of a collection's element, or nil if it is not checked.
func (s *Shape) getElement(key string) *Shape {
	if s.partial && s.Keys[key] != nil {
		return s.Keys[key]
	}
	return s.Each
}

// getAnyElement is getElement where the key is computed.
func (s *Shape) getAnyElement() *Shape {
	for key := range s.Keys { // a partial shape has exactly one key
		return s.getElement(key)
	}
	return s.Each
}
