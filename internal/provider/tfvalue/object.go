// Package tfvalue reads and writes Terraform values by attribute name.
package tfvalue

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/big"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// An Object is a configuration, plan or state. Backends add their own attributes to the schema,
// so no single struct can model it; its parts are read and written as JSON instead.
type Object struct {
	typ        tftypes.Type
	Attributes map[string]tftypes.Value
}

// NewObject splits a value into its attributes. A null value has every attribute null.
func NewObject(value tftypes.Value) Object {
	o := Object{typ: value.Type(), Attributes: map[string]tftypes.Value{}}
	if typ, ok := o.typ.(tftypes.Object); ok {
		for name, attrType := range typ.AttributeTypes {
			o.Attributes[name] = tftypes.NewValue(attrType, nil)
		}
	}
	maps.Copy(o.Attributes, As[map[string]tftypes.Value](value))
	return o
}

// Value returns the object as a Terraform value.
func (o Object) Value() tftypes.Value { return tftypes.NewValue(o.typ, o.Attributes) }

// Clone returns a copy whose attributes can be set independently.
func (o Object) Clone() Object { return Object{o.typ, maps.Clone(o.Attributes)} }

// IsKnown reports whether the named attributes are known.
func (o Object) IsKnown(names ...string) bool {
	for _, name := range names {
		if !o.Attributes[name].IsFullyKnown() {
			return false
		}
	}
	return true
}

// Has reports whether an attribute is not null.
func (o Object) Has(name string) bool { return !o.Attributes[name].IsNull() }

// Text returns a string attribute, or "" if it is null or unknown.
func (o Object) Text(name string) string { return As[string](o.Attributes[name]) }

// JSON returns an attribute with its null and unknown parts omitted, or nil if nothing remains.
func (o Object) JSON(name string) json.RawMessage { return ToJSON(o.Attributes[name]) }

// DecodeObject populates a struct whose JSON keys are attribute names.
func DecodeObject[T any](o Object) (target T, err error) {
	err = json.Unmarshal(ToJSON(o.Value()), &target)
	return target, err
}

// SetFields replaces the attributes that exist in both the object and fields. A nil value sets null.
func (o Object) SetFields(fields lease.Fields) error {
	for name, data := range fields {
		current, ok := o.Attributes[name]
		if !ok {
			continue
		}
		if data == nil {
			data = json.RawMessage("null")
		}
		value, err := tfprotov6.RawState{JSON: data}.Unmarshal(current.Type())
		if err != nil {
			return fmt.Errorf("setting %s: %w", name, err)
		}
		o.Attributes[name] = value
	}
	return nil
}

// SetText sets a string attribute.
func (o Object) SetText(name, text string) {
	o.Attributes[name] = tftypes.NewValue(tftypes.String, text)
}

// SetNull does not modify an object that has no such attribute.
func (o Object) SetNull(name string) {
	if o.Has(name) {
		o.Attributes[name] = tftypes.NewValue(o.Attributes[name].Type(), nil)
	}
}

// SetUnknown marks an attribute as unknown.
func (o Object) SetUnknown(name string) {
	o.Attributes[name] = tftypes.NewValue(o.Attributes[name].Type(), tftypes.UnknownValue)
}

// FillUnknownFrom completes a plan. Terraform refuses a result that differs from a known planned value.
func (o Object) FillUnknownFrom(result Object) {
	for name, value := range o.Attributes {
		if !value.IsKnown() {
			o.Attributes[name] = result.Attributes[name]
		}
	}
}

// As converts a value of the matching type. A null or unknown one returns the zero value.
func As[T any](value tftypes.Value) (target T) {
	if value.IsKnown() && !value.IsNull() {
		_ = value.As(&target) // the schema has fixed the type
	}
	return target
}

// ToJSON encodes a value as JSON.
func ToJSON(value tftypes.Value) json.RawMessage {
	tree := buildJSONTree(value)
	if tree == nil {
		return nil
	}
	data, _ := json.Marshal(tree) // buildJSONTree returns only marshalable values
	return data
}

// buildJSONTree converts a value to a tree that encoding/json can marshal.
func buildJSONTree(value tftypes.Value) any {
	if !value.IsKnown() || value.IsNull() {
		return nil
	}
	switch typ := value.Type().(type) {
	case tftypes.Object, tftypes.Map:
		members := map[string]any{}
		for name, member := range As[map[string]tftypes.Value](value) {
			if member := buildJSONTree(member); member != nil {
				members[name] = member
			}
		}
		return members
	case tftypes.List, tftypes.Set:
		items := []any{}
		for _, item := range As[[]tftypes.Value](value) {
			if item := buildJSONTree(item); item != nil {
				items = append(items, item)
			}
		}
		return items
	default:
		switch {
		case typ.Is(tftypes.Bool):
			return As[bool](value)
		case typ.Is(tftypes.Number):
			number := As[big.Float](value)
			if integer, accuracy := number.Int64(); accuracy == big.Exact {
				return integer
			}
			fraction, _ := number.Float64()
			return fraction
		}
		return As[string](value)
	}
}

// WithAttribute returns a copy in which one attribute is replaced.
func (o Object) WithAttribute(name string, value tftypes.Value) Object {
	o = o.Clone()
	o.Attributes[name] = value
	return o
}
