// Package fixedlease implements the resource crabbox_fixed_lease.
package fixedlease

import (
	"context"
	"fmt"
	"maps"

	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/identityschema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/session"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// TypeName is the resource type.
const TypeName = "crabbox_fixed_lease"

type fixedLeaseResource struct {
	session.Resource
	*RunState
}

// RunState is the state that the fixed leases of one run share between calls.
type RunState struct {
	replacements pendingReplacements
}

// New returns the resource.
func New(s *session.Session, run *RunState) session.Lifecycle {
	return &fixedLeaseResource{session.Resource{Session: s}, run}
}

var (
	_ resource.ResourceWithValidateConfig = (*fixedLeaseResource)(nil)
	_ resource.ResourceWithModifyPlan     = (*fixedLeaseResource)(nil)
	_ resource.ResourceWithImportState    = (*fixedLeaseResource)(nil)
	_ resource.ResourceWithIdentity       = (*fixedLeaseResource)(nil)
)

func (*fixedLeaseResource) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = TypeName
}

func (*fixedLeaseResource) Schema(ctx context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	attributes := map[string]schema.Attribute{
		model.AttrLeaseID: schema.StringAttribute{
			Required:   true,
			Validators: []validator.String{model.NewParserValidator(model.ParseLeaseID)},
			MarkdownDescription: "`cbx_` and 12 lower-case hexadecimal digits, usually from `provider::crabbox::lease_id`. " +
				"An ID is used for only one machine. Changing it is the only way to replace the machine.",
		},
		lease.FieldTTL: schema.StringAttribute{
			Optional:   true,
			Validators: []validator.String{model.NewParserValidator(lease.ParseDuration)},
			MarkdownDescription: "The lease's duration from its create, such as `2h`. It is never extended. The machine " +
				"is deleted at the deadline.",
		},
		lease.FieldSlug: schema.StringAttribute{
			Optional:   true,
			Validators: []validator.String{model.NewParserValidator(lease.ParseSlug)},
			MarkdownDescription: fmt.Sprintf("A display name for listings, reduced to at most %d of `a-z`, `0-9` and `-`. "+
				"It never identifies a machine.", lease.MaxSlugLength),
		},
		model.AttrIfExists: schema.StringAttribute{
			Optional:   true,
			Validators: []validator.String{model.NewChoiceValidator(reconcile.IfExistsAdopt, reconcile.IfExistsFail)},
			MarkdownDescription: "The behavior of create if the same owner already has the lease: `adopt`, the default, adopts it, " +
				"and `fail` refuses. An unfinished lease is resumed in both cases.",
		},
	}
	maps.Copy(attributes, model.NewCommonAttributes(ctx, model.FixedOutputs()))
	resp.Schema = schema.Schema{
		MarkdownDescription: "Exactly one disposable machine for a lease ID, despite crashes, lost responses and lost state.",
		Attributes:          attributes,
	}
}

func (*fixedLeaseResource) IdentitySchema(
	_ context.Context, _ resource.IdentitySchemaRequest, resp *resource.IdentitySchemaResponse,
) {
	resp.IdentitySchema = identityschema.Schema{Attributes: map[string]identityschema.Attribute{
		model.AttrLeaseID: identityschema.StringAttribute{RequiredForImport: true, Description: "The lease ID."},
	}}
}
