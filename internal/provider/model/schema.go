package model

import (
	"context"
	"fmt"
	"maps"

	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/booldefault"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/backendschema"
)

// NewCommonAttributes returns the attributes of both lease resources: the labels, the wait settings, an object for each
// backend, and the outputs.
func NewCommonAttributes(ctx context.Context, outputs map[string]backendschema.Output) map[string]schema.Attribute {
	attributes := map[string]schema.Attribute{
		lease.FieldLabels: schema.MapAttribute{
			Optional:    true,
			ElementType: types.StringType,
			MarkdownDescription: fmt.Sprintf("Up to %d labels, stored in the ledger and on the machine. A key is up to %d letters, "+
				"digits and inner `.`, `_`, `/` or `-`, and may not be one that the ownership marker uses. A value is up to %d bytes.",
				lease.MaxLabels, lease.MaxLabelKeyLength, lease.MaxLabelValueLength),
		},
		AttrWaitForReady: schema.BoolAttribute{
			Optional:            true,
			Computed:            true,
			Default:             booldefault.StaticBool(true),
			MarkdownDescription: "Whether apply waits until the machine is ready, rather than only started. Defaults to `true`.",
		},
		AttrWaitFor:  NewWaitForAttribute(),
		AttrTimeouts: NewTimeoutsAttribute(ctx),
	}
	for _, b := range backendschema.All() {
		attributes[string(b.Driver.Kind)] = NewBackendAttribute(b)
	}
	for name, output := range outputs {
		attributes[name], _ = output.BuildAttributes()
	}
	return attributes
}

// NewBackendAttribute returns the schema of a backend's object.
func NewBackendAttribute(b backendschema.Backend) schema.Attribute {
	return schema.SingleNestedAttribute{Optional: true, MarkdownDescription: b.Description, Attributes: addWriteOnlyEnv(b.Spec)}
}

// addWriteOnlyEnv adds env_wo to a spec that has env. It is not in the backend's spec, which is fingerprinted.
func addWriteOnlyEnv(spec map[string]schema.Attribute) map[string]schema.Attribute {
	if spec[lease.FieldEnv] == nil {
		return spec
	}
	spec = maps.Clone(spec)
	spec[lease.FieldWriteOnlyEnv] = schema.MapAttribute{
		Optional: true, WriteOnly: true, ElementType: types.StringType,
		MarkdownDescription: "Additional environment variables, which are in no plan, state or ledger, and may be ephemeral. They are sent " +
			"when the machine is created, and changing them has no effect. The backend exposes them as it exposes `env`. " +
			"Requires Terraform or OpenTofu 1.11.",
	}
	return spec
}
