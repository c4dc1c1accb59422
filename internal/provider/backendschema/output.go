package backendschema

import (
	datasourceschema "github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"
)

// An Output is a computed attribute.
type Output struct {
	Kind        OutputKind
	Description string
}

// An OutputKind is the Terraform type of an output.
type OutputKind int

// The kinds of output.
const (
	StringOutput OutputKind = iota
	NumberOutput
	BoolOutput
	StringMapOutput
	NumberMapOutput
)

// BuildAttributes returns the output as an attribute of a resource, and of a data source.
func (o Output) BuildAttributes() (schema.Attribute, datasourceschema.Attribute) {
	text := o.Description
	switch o.Kind {
	case NumberOutput:
		return schema.Int64Attribute{Computed: true, MarkdownDescription: text},
			datasourceschema.Int64Attribute{Computed: true, MarkdownDescription: text}
	case BoolOutput:
		return schema.BoolAttribute{Computed: true, MarkdownDescription: text},
			datasourceschema.BoolAttribute{Computed: true, MarkdownDescription: text}
	case StringMapOutput:
		return schema.MapAttribute{Computed: true, ElementType: types.StringType, MarkdownDescription: text},
			datasourceschema.MapAttribute{Computed: true, ElementType: types.StringType, MarkdownDescription: text}
	case NumberMapOutput:
		return schema.MapAttribute{Computed: true, ElementType: types.Int64Type, MarkdownDescription: text},
			datasourceschema.MapAttribute{Computed: true, ElementType: types.Int64Type, MarkdownDescription: text}
	default:
		return schema.StringAttribute{Computed: true, MarkdownDescription: text},
			datasourceschema.StringAttribute{Computed: true, MarkdownDescription: text}
	}
}
