package docker

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Released builds have written these names, so they must remain parseable.
func TestEscapeName_PreservesFormat(t *testing.T) {
	const prefix = "crabbox-cbx-0123456789ab."
	for name, escaped := range map[lease.Name]string{"ci/42": "ci_2f42", "a_b c.D-é": "a_5fb_20c.D-_c3_a9"} {
		labels := withClaimLabels(lease.Labels{lease.LabelPool: "ci", "tf_project": "web"}, prefix+escaped)
		if escapeName(name) != escaped || labels.ToLease().Name != name || labels[lease.LabelName] != name.Digest("web") {
			t.Errorf("%q is written as %s, and %s is read as %q", name, escapeName(name), escaped, labels.ToLease().Name)
		}
	}
	if name := withClaimLabels(lease.Labels{}, prefix+"ci").ToLease().Name; name != "" {
		t.Errorf("a container with no pool label has the name %q", name)
	}
}
