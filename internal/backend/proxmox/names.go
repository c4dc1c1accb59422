package proxmox

import (
	"regexp"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// nameDigestLength is the length of the lease name's digest prefix in its guest's name.
const nameDigestLength = 8

// pooledSuffix replaces that digest for a pool's guest, whose lease is named when it is claimed.
const pooledSuffix = "pool"

var leaseGuestName = regexp.MustCompile(`^crabbox-cbx-([0-9a-f]{12})(?:-([a-z2-7]{8}|` + pooledSuffix + `))?$`)

// formatGuestName returns the initial name of a lease's guest. No list includes descriptions, so a
// search selects its candidates by this name.
func formatGuestName(labels lease.Labels) string {
	if labels[lease.LabelPool] != "" {
		return labels.Marker().ID.MachineName() + "-" + pooledSuffix
	}
	return strings.TrimSuffix(labels.Marker().ID.MachineName()+"-"+truncateDigest(labels[lease.LabelName]), "-")
}

func truncateDigest(digest string) string { return digest[:min(len(digest), nameDigestLength)] }

// A listedLease is the lease encoded in a guest's name. It is no evidence of ownership.
type listedLease struct {
	id lease.ID
	// nameDigest is empty for a fixed lease, and pooledSuffix for a pooled lease.
	nameDigest string
}

// parseGuestName is the inverse of formatGuestName. Any other name returns the zero value.
func parseGuestName(name string) listedLease {
	match := leaseGuestName.FindStringSubmatch(name)
	if match == nil {
		return listedLease{}
	}
	return listedLease{id: lease.ID("cbx_" + match[1]), nameDigest: match[2]}
}

func isGuestName(name string) bool { return leaseGuestName.MatchString(name) }
