package cli

import (
	"encoding/json"
	"fmt"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/fleet"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// leaseJSON is the JSON encoding of a lease, shared by all commands.
type leaseJSON struct {
	LeaseID       lease.ID             `json:"lease_id"`
	Name          *lease.Name          `json:"name"`
	Status        lease.Status         `json:"status"`
	Backend       lease.Kind           `json:"backend"`
	Scope         lease.Scope          `json:"scope"`
	Location      *lease.Location      `json:"location"`
	Address       lease.Address        `json:"address"`
	Identity      lease.Identity       `json:"identity"`
	Slug          string               `json:"slug"`
	Labels        lease.Labels         `json:"labels"`
	SubmittedAt   timestamp            `json:"submitted_at"`
	AcquiredAt    timestamp            `json:"acquired_at"`
	ExpiresAt     timestamp            `json:"expires_at"`
	ReleasedAt    timestamp            `json:"released_at"`
	ReleaseReason *lease.ReleaseReason `json:"release_reason"`
	DeletesAt     timestamp            `json:"deletes_at"`
	Owner         *ownerJSON           `json:"owner"`
	Project       string               `json:"project"`
	Pool          *lease.PoolName      `json:"pool"`
}

type ownerJSON struct {
	Principal lease.Principal `json:"principal"`
	Directory *string         `json:"directory"`
	Workspace *string         `json:"workspace"`
	Test      bool            `json:"test"`
}

func newOwnerJSON(owner lease.Owner) *ownerJSON {
	if owner.IsZero() {
		return nil
	}
	return &ownerJSON{owner.Principal, orNull(owner.Directory), orNull(owner.Workspace), owner.Test}
}

func newLeaseJSON(l lease.Lease, now time.Time) leaseJSON {
	var slug string
	_ = json.Unmarshal(l.Intent[lease.FieldSlug], &slug) // if the field is absent, CreateMetadata sets the default slug
	encoded := leaseJSON{
		LeaseID: l.ID, Name: orNull(l.Name), Status: fleet.GetStatus(l, now), Backend: l.Kind,
		Scope: l.Scope, Location: orNull(l.Location), Address: l.Address, Identity: orEmpty(l.Identity),
		Slug: lease.Lease{ID: l.ID, NameBinding: lease.NameBinding{Name: l.Name}}.CreateMetadata(slug).Labels[lease.LabelSlug], Labels: orEmpty(l.UserLabels()),
		SubmittedAt: timestamp(l.SubmittedAt), AcquiredAt: timestamp(l.AcquiredAt),
		ExpiresAt: timestamp(l.Deadline), ReleasedAt: timestamp(l.ReleasedAt), ReleaseReason: orNull(l.Reason),
		Owner: newOwnerJSON(l.Owner), Project: l.Project.String(), Pool: orNull(l.Pool),
	}
	if l.Phase.IsOpen() {
		encoded.DeletesAt = timestamp(l.DeletionTime())
	}
	return encoded
}

// formatTitle returns a lease's name and ID, for use in a message.
func formatTitle(l lease.Lease) string {
	if l.Name == "" {
		return string(l.ID)
	}
	return fmt.Sprintf("%s (%s)", l.Name, l.ID)
}
