package proxmox

import "testing"

func TestComputeTags_ReturnsNoChange(t *testing.T) {
	t.Parallel()
	const requested = "crabbox-cbx-000000000000"
	g := &guest{api: &api{}, config: config{
		"description": "lease=cbx_0123456789ab", "tags": "crabbox;" + requested + ";crabbox-cbx-0123456789ab;web",
	}}
	if tags := g.computeTags(&guestSpec{Hostname: "web", Tags: []string{requested, "web"}}, searchTags{provider: true}); tags != "" {
		t.Errorf("computeTags = %q, expected no change", tags)
	}
}
