package model

import (
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
)

// SuppressEquivalentDiffs plans no change for an equivalent value, such as "60m" for "1h",
// or an image's short name after an import.
//
// Each attribute is compared separately with the state, so that the result cannot change between
// PlanChange and apply as other attributes become known.
func (l *Lease) SuppressEquivalentDiffs(state *Lease) {
	// Terraform allows a plan to retain the prior value only where both are set.
	isEquivalent := func(prior, planned tftypes.Value, applyChange func() *Lease) bool {
		if prior.IsNull() || planned.IsNull() || !planned.IsFullyKnown() || prior.Equal(planned) {
			return false
		}
		changed := applyChange()
		return changed.HasSameIntent(state) && changed.TTL == state.TTL && changed.GracePeriod == state.GracePeriod
	}
	for _, name := range []string{lease.FieldName, lease.FieldPool, lease.FieldSlug, lease.FieldTTL, AttrGracePeriod} {
		if l.Has(name) && isEquivalent(state.Attributes[name], l.Attributes[name], func() *Lease { return state.WithAttribute(name, l.Attributes[name]) }) {
			l.Attributes[name] = state.Attributes[name]
		}
	}

	kind := string(state.Kind)
	if !state.Has(kind) || !l.Has(kind) || !l.Attributes[kind].IsKnown() {
		return
	}
	prior, spec := tfvalue.NewObject(state.Attributes[kind]), tfvalue.NewObject(l.Attributes[kind])
	for name, planned := range spec.Attributes {
		// Apply may find the value to be equivalent, and could then no longer discard its known parts.
		// So the prior value is planned now. The unknown fingerprint causes apply to compare the intents.
		if tfvalue.IsPartlyUnknown(planned) && prior.Has(name) {
			spec.Attributes[name] = prior.Attributes[name]
			l.SetUnknown(AttrFingerprint)
		}
		if isEquivalent(prior.Attributes[name], planned, func() *Lease { return state.WithAttribute(kind, prior.WithAttribute(name, planned).Value()) }) {
			spec.Attributes[name] = prior.Attributes[name]
		}
	}
	l.Attributes[kind] = spec.Value()
}

// HasSameIntent reports whether two objects have the same intent.
func (l *Lease) HasSameIntent(other *Lease) bool {
	intent, err := l.Intent()
	otherIntent, otherErr := other.Intent()
	return err == nil && otherErr == nil && intent.Fields().Fingerprint() == otherIntent.Fields().Fingerprint()
}
