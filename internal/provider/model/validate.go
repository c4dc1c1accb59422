package model

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/schema/validator"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/backendschema"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
)

// ValidateKnownValues checks the known parts of a configuration, and mutates the object to do so. An
// unknown part reads as unset or, where that could cause or mask an error, as a valid placeholder.
func (l *Lease) ValidateKnownValues() error {
	// slug and ttl have their own validators, which would report the same error.
	delete(l.Attributes, lease.FieldSlug)
	delete(l.Attributes, lease.FieldTTL)
	l.FillUnknownMapValues()
	l = decodeLease(l.Object)

	hasUnknown := !l.IsKnown(lease.FieldPool)
	l.FillUnknown(lease.FieldPool, nil)
	for _, b := range backendschema.All() {
		kind := string(b.Driver.Kind)
		if !l.Attributes[kind].IsKnown() { // it may resolve to null
			hasUnknown = true
			l.SetNull(kind)
		}
		l.EditNestedObject(kind, func(spec tfvalue.Object) {
			b.FillPlaceholders(spec)
			spec.FillUnknownMapValues()
		})
	}
	if hasUnknown && len(l.ListConfiguredBackends()) == 0 {
		if err := l.Labels.Validate(); err != nil {
			return &lease.AttributeError{Attribute: lease.FieldLabels, Err: err}
		}
		return nil
	}
	_, err := l.Intent()
	return err
}

// A ParserValidator validates a string attribute with the parser that reads it later. The standard
// validators are unsuitable: their summaries omit the invalid_configuration code.
type ParserValidator[T any] struct{ parse func(string) (T, error) }

// NewParserValidator returns a validator that accepts the strings that parse accepts.
func NewParserValidator[T any](parse func(string) (T, error)) ParserValidator[T] {
	return ParserValidator[T]{parse}
}

// Description implements [validator.String].
func (ParserValidator[T]) Description(context.Context) string {
	return "must be well formed"
}

// MarkdownDescription implements [validator.String].
func (v ParserValidator[T]) MarkdownDescription(ctx context.Context) string {
	return v.Description(ctx)
}

// ValidateString implements [validator.String].
func (v ParserValidator[T]) ValidateString(
	_ context.Context, req validator.StringRequest, resp *validator.StringResponse,
) {
	if req.ConfigValue.IsNull() || req.ConfigValue.IsUnknown() {
		return
	}
	if _, err := v.parse(req.ConfigValue.ValueString()); err != nil {
		resp.Diagnostics.AddAttributeError(req.Path, string(diagnostic.CodeInvalid), req.Path.String()+": "+err.Error()+".")
	}
}

// ParseChoice reads one of a fixed set of values, ignoring letter case and surrounding whitespace.
func ParseChoice[Choice ~string](text string) Choice {
	return Choice(strings.ToLower(strings.TrimSpace(text)))
}

// NewChoiceValidator returns a validator that accepts only the choices.
func NewChoiceValidator[Choice ~string](choices ...Choice) validator.String {
	return NewParserValidator(func(text string) (Choice, error) {
		if choice := ParseChoice[Choice](text); slices.Contains(choices, choice) {
			return choice, nil
		}
		return "", fmt.Errorf("%.40q is not a valid value: use one of %q", text, choices)
	})
}
