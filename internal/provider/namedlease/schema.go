// Package namedlease implements the resource crabbox_lease.
package namedlease

import (
	"context"
	"fmt"
	"maps"

	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/identityschema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/booldefault"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/session"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// TypeName is the resource type.
const TypeName = "crabbox_lease"

type namedLeaseResource struct{ session.Resource }

// New returns the resource.
func New(s *session.Session) session.Lifecycle {
	return &namedLeaseResource{session.Resource{Session: s}}
}

var (
	_ resource.ResourceWithValidateConfig = (*namedLeaseResource)(nil)
	_ resource.ResourceWithModifyPlan     = (*namedLeaseResource)(nil)
	_ resource.ResourceWithImportState    = (*namedLeaseResource)(nil)
	_ resource.ResourceWithIdentity       = (*namedLeaseResource)(nil)
)

func (*namedLeaseResource) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = TypeName
}

func (*namedLeaseResource) Schema(ctx context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	attributes := map[string]schema.Attribute{
		lease.FieldName: schema.StringAttribute{
			Required:   true,
			Validators: []validator.String{model.NewParserValidator(lease.ParseName)},
			MarkdownDescription: fmt.Sprintf("The machine's purpose, such as `acme/web/pr-42`: up to %d printable characters "+
				"that do not have the form of a lease ID. It is case-sensitive. A ledger has one open lease for a name. "+
				"Changing it replaces the machine.", lease.MaxNameLength),
		},
		lease.FieldPool: schema.StringAttribute{
			Optional:   true,
			Validators: []validator.String{model.NewParserValidator(lease.ParsePoolName)},
			MarkdownDescription: "The `crabbox_pool` to claim a machine from, instead of a backend object. If none is idle, one is created " +
				"from the pool's definition. Changing it replaces the machine, and changing the pool's definition does not.",
		},
		lease.FieldTTL: schema.StringAttribute{
			Optional:   true,
			Validators: []validator.String{model.NewParserValidator(lease.ParseDuration)},
			MarkdownDescription: "The lease's duration from its create or its last renewal, such as `8h`. Changing it renews " +
				"the lease. At the deadline, Agent Sandbox and Daytona delete the machine. Docker and Proxmox stop it for `grace_period`.",
		},
		model.AttrGracePeriod: schema.StringAttribute{
			Optional:   true,
			Validators: []validator.String{model.NewParserValidator(lease.ParseGracePeriod)},
			MarkdownDescription: "How long a machine that was stopped at its deadline is retained, such as `7d`. Until it is deleted, apply " +
				"renews the lease and starts it. Defaults to `24h`; `0s` deletes it at the deadline. Docker and Proxmox only.",
		},
		model.AttrRenewOn: schema.StringAttribute{
			Optional:            true,
			MarkdownDescription: "Any text, such as a commit. When it changes, the deadline becomes now plus `ttl`.",
		},
		model.AttrIfExists: schema.StringAttribute{
			Optional:   true,
			Validators: []validator.String{model.NewChoiceValidator(reconcile.IfExistsAdopt, reconcile.IfExistsReplace, reconcile.IfExistsFail)},
			MarkdownDescription: "The behavior of create if the same owner has an open lease for the name. `adopt`, the default, adopts one with the " +
				"same backend object and refuses any other. `replace` deletes the other's machine instead. `fail` refuses both.",
		},
		model.AttrKeepRunning: schema.BoolAttribute{
			Optional:            true,
			Computed:            true,
			Default:             booldefault.StaticBool(true),
			MarkdownDescription: "Whether apply starts the machine if it has stopped. Defaults to `true`.",
		},
	}
	maps.Copy(attributes, model.NewCommonAttributes(ctx, model.NamedOutputs()))
	resp.Schema = schema.Schema{
		MarkdownDescription: "A machine with a name, which can be renewed, replaced and recreated, and never exists twice.",
		Attributes:          attributes,
	}
}

func (*namedLeaseResource) IdentitySchema(
	_ context.Context, _ resource.IdentitySchemaRequest, resp *resource.IdentitySchemaResponse,
) {
	resp.IdentitySchema = identityschema.Schema{Attributes: map[string]identityschema.Attribute{
		lease.FieldName:   identityschema.StringAttribute{OptionalForImport: true, Description: "The lease's name."},
		model.AttrLeaseID: identityschema.StringAttribute{OptionalForImport: true, Description: "The lease ID."},
	}}
}
