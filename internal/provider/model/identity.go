package model

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
)

// NamedIdentity is the resource identity. An import requires only one part.
type NamedIdentity struct {
	Name    *string `tfsdk:"name"`
	LeaseID *string `tfsdk:"lease_id"`
}

// FixedIdentity is the resource identity.
type FixedIdentity struct {
	LeaseID string `tfsdk:"lease_id"`
}

// SetIdentity sets the resource identity. OpenTofu sends none, so every call must set it.
func SetIdentity(ctx context.Context, identity *tfsdk.ResourceIdentity, l *Lease, diags *diag.Diagnostics) {
	id, name := string(l.ID), string(l.Name)
	if l.IsNamed {
		diags.Append(identity.Set(ctx, NamedIdentity{Name: &name, LeaseID: &id})...)
	} else {
		diags.Append(identity.Set(ctx, FixedIdentity{LeaseID: id})...)
	}
}
