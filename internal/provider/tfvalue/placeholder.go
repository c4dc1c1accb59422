package tfvalue

import (
	"slices"

	"github.com/hashicorp/terraform-plugin-go/tftypes"
)

// FillUnknown sets an unknown attribute to a placeholder: a string, an int or, for unset, nil.
func (o Object) FillUnknown(name string, placeholder any) {
	if current := o.Attributes[name]; !current.IsKnown() {
		o.Attributes[name] = tftypes.NewValue(current.Type(), placeholder)
	}
}

// FillUnknownMapValues sets placeholders for the unknown values of the object's maps, so that their keys are checked.
func (o Object) FillUnknownMapValues() {
	for name, value := range o.Attributes {
		if !value.Type().Equal(tftypes.Map{ElementType: tftypes.String}) {
			continue
		}
		o.EditNestedObject(name, func(entries Object) {
			for key := range entries.Attributes {
				entries.FillUnknown(key, "unknown")
			}
		})
	}
}

// FillUnknownElement sets a placeholder in a set of strings that has only unknown elements, so that it is not empty.
func (o Object) FillUnknownElement(name, placeholder string) {
	items := As[[]tftypes.Value](o.Attributes[name])
	if len(items) > 0 && !slices.ContainsFunc(items, tftypes.Value.IsKnown) {
		o.Attributes[name] = tftypes.NewValue(o.Attributes[name].Type(), []tftypes.Value{tftypes.NewValue(tftypes.String, placeholder)})
	}
}

// EditNestedObject changes an object or map attribute that is partly unknown.
func (o Object) EditNestedObject(name string, change func(Object)) {
	if value := o.Attributes[name]; IsPartlyUnknown(value) {
		nested := NewObject(value)
		change(nested)
		o.Attributes[name] = nested.Value()
	}
}

// EditSetElements changes the partly unknown objects of a set or list.
func (o Object) EditSetElements(name string, change func(item Object, index int)) {
	if !IsPartlyUnknown(o.Attributes[name]) {
		return
	}
	items := slices.Clone(As[[]tftypes.Value](o.Attributes[name]))
	for i, value := range items {
		if IsPartlyUnknown(value) {
			item := NewObject(value)
			change(item, i)
			items[i] = item.Value()
		}
	}
	o.Attributes[name] = tftypes.NewValue(o.Attributes[name].Type(), items)
}

// IsPartlyUnknown reports whether a known value contains an unknown one.
func IsPartlyUnknown(value tftypes.Value) bool { return value.IsKnown() && !value.IsFullyKnown() }
