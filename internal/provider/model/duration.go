package model

import (
	"time"

	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// RefreshDuration returns an attribute with the ledger's value, in the user's notation if that is equivalent. Zero is null.
func RefreshDuration(attribute types.String, stored time.Duration) types.String {
	if stored == 0 {
		return types.StringNull()
	}
	if current, _ := lease.ParseDuration(attribute.ValueString()); current == stored {
		return attribute
	}
	return types.StringValue(lease.FormatDuration(stored))
}
