package project

import (
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
)

const (
	attrName       = "name"
	attrMaxLeases  = "max_leases"
	attrDefaultTTL = "default_ttl"
	attrMaxTTL     = "max_ttl"

	maxLeasesDescription  = "The maximum number of open leases in the project. Unfinished, expired, releasing and pooled ones count. At the limit, a create waits."
	defaultTTLDescription = "The `ttl` of a lease that sets none."
	maxTTLDescription     = "The maximum `ttl` of a create or a renewal. With it, a new lease requires a `ttl` or a `default_ttl`."

	maxLeasesUpperBound = 1_000_000_000
)

type policyModel struct {
	Name       types.String `tfsdk:"name"`
	MaxLeases  types.Int64  `tfsdk:"max_leases"`
	DefaultTTL types.String `tfsdk:"default_ttl"`
	MaxTTL     types.String `tfsdk:"max_ttl"`
}

// getProject and toPolicy ignore parse errors, which the schema's validators have reported.
func (m policyModel) getProject() lease.Project {
	project, _ := lease.ParseProject(m.Name.ValueString())
	return project
}

// toPolicy reads an unknown limit as none, and an unknown default_ttl as max_ttl.
func (m policyModel) toPolicy() lease.Policy {
	policy := lease.Policy{Project: m.getProject()}
	policy.DefaultTTL, _ = lease.ParseDuration(m.DefaultTTL.ValueString())
	if policy.MaxTTL, _ = lease.ParseDuration(m.MaxTTL.ValueString()); m.DefaultTTL.IsUnknown() {
		policy.DefaultTTL = policy.MaxTTL
	}
	if !m.MaxLeases.IsNull() && !m.MaxLeases.IsUnknown() {
		policy.MaxLeases = new(int(m.MaxLeases.ValueInt64()))
	}
	return policy
}

func (m policyModel) validatePolicy() error {
	switch policy, limit := m.toPolicy(), m.MaxLeases.ValueInt64(); {
	case limit < 0 || limit > maxLeasesUpperBound:
		return lease.NewAttributeError(attrMaxLeases, "must be from 0 to %d, not %d; omit it for no limit", maxLeasesUpperBound, limit)
	case policy.MaxTTL > 0 && policy.DefaultTTL > policy.MaxTTL:
		return lease.NewAttributeError(attrDefaultTTL, "is %s, which exceeds the max_ttl of %s", m.DefaultTTL, m.MaxTTL)
	}
	return nil
}

func (m *policyModel) setPolicy(policy lease.Policy) {
	m.DefaultTTL, m.MaxTTL = model.RefreshDuration(m.DefaultTTL, policy.DefaultTTL), model.RefreshDuration(m.MaxTTL, policy.MaxTTL)
	if m.MaxLeases = types.Int64Null(); policy.MaxLeases != nil {
		m.MaxLeases = types.Int64Value(int64(*policy.MaxLeases))
	}
}
