// Package pool implements the resource crabbox_pool.
package pool

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringplanmodifier"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/backendschema"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/session"
)

// TypeName is the resource type.
const TypeName = "crabbox_pool"

const (
	objectType = "pool"

	attrSize            = "size"
	attrMaxAge          = "max_age"
	attrReadyCount      = "ready_count"
	attrUnfinishedCount = "unfinished_count"

	maxSize       = 1000
	defaultMaxAge = 24 * time.Hour
)

type poolResource struct{ *session.Session }

// New returns the resource.
func New(s *session.Session) resource.Resource { return poolResource{s} }

var (
	_ resource.ResourceWithValidateConfig = poolResource{}
	_ resource.ResourceWithModifyPlan     = poolResource{}
	_ resource.ResourceWithImportState    = poolResource{}
)

func (poolResource) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = TypeName
}

func (poolResource) Schema(ctx context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	waitFor := model.NewWaitForAttribute()
	waitFor.MarkdownDescription = "The probes that a machine must pass, within `timeouts.create`, before it is ready. Changing it replaces no machine."
	attributes := map[string]schema.Attribute{
		lease.FieldName: schema.StringAttribute{
			Required: true, Validators: []validator.String{model.NewParserValidator(lease.ParsePoolName)},
			MarkdownDescription: "The name that leases set as `from_pool`: up to 63 letters, digits and inner `-` or `_`.",
		},
		attrSize: schema.Int64Attribute{Required: true, MarkdownDescription: fmt.Sprintf("The number of idle machines to maintain, from 0 to %d.", maxSize)},
		attrMaxAge: schema.StringAttribute{
			Optional: true, Validators: []validator.String{model.NewParserValidator(lease.ParseDuration)},
			MarkdownDescription: "How long a ready machine remains idle before it is replaced. Defaults to `24h`.",
		},
		model.AttrWaitFor:  waitFor,
		model.AttrTimeouts: model.NewTimeoutsAttribute(ctx),
		model.AttrProject: schema.StringAttribute{
			Computed: true, PlanModifiers: []planmodifier.String{stringplanmodifier.UseStateForUnknown()},
			MarkdownDescription: "The provider's project. Changing that replaces the pool.",
		},
		model.AttrHolder:    session.NewHolderAttribute(),
		attrReadyCount:      schema.Int64Attribute{Computed: true, MarkdownDescription: "The number of idle machines that are ready, according to the ledger."},
		attrUnfinishedCount: schema.Int64Attribute{Computed: true, MarkdownDescription: "The number of idle machines that are still being created."},
	}
	for _, b := range listBackends() {
		attributes[string(b.Driver.Kind)] = model.NewBackendAttribute(b)
	}
	resp.Schema = schema.Schema{
		MarkdownDescription: "Maintains ready machines, so that a lease with `from_pool` claims one without waiting for a clone or a boot.",
		Attributes:          attributes,
	}
}

// listBackends returns the backends that support pools.
func listBackends() []backendschema.Backend {
	return slices.DeleteFunc(slices.Clone(backendschema.All()), func(b backendschema.Backend) bool { return b.Driver.CheckPool == nil })
}
