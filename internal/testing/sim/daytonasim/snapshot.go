package daytonasim

import (
	"cmp"
	"net/http"

	"github.com/google/uuid"
)

// DefaultSnapshot is the general snapshot that a create uses if it specifies none.
const DefaultSnapshot = "daytona-small"

// The default region and one other. Their names and IDs differ because a create
// accepts either and always returns the ID.
const (
	Region        = "us"
	RegionID      = "us_7f3a"
	OtherRegion   = "eu"
	OtherRegionID = "eu_91c2"
)

var regionIDs = map[string]string{
	"": RegionID, Region: RegionID, RegionID: RegionID, OtherRegion: OtherRegionID, OtherRegionID: OtherRegionID,
}

// A Snapshot is the image from which a sandbox is created. Only Name is required.
type Snapshot struct {
	ID, Name string
	// Organization owns the snapshot. Without one it is general: shared by all.
	Organization string
	// State defaults to "active".
	State string
	// RegionID restricts the snapshot to one region.
	RegionID string
	// Resources default to 1 vCPU, 1 GB of memory and 3 GB of disk.
	Resources Resources
}

// AddSnapshot adds a snapshot and returns its ID. It shadows any earlier snapshot
// with the same name or ID.
func (s *Sim) AddSnapshot(snapshot Snapshot) string {
	defer s.lock()()
	snapshot.ID = cmp.Or(snapshot.ID, uuid.NewString())
	snapshot.State = cmp.Or(snapshot.State, "active")
	snapshot.Resources = cmp.Or(snapshot.Resources, defaultResources)
	s.snapshots = append([]Snapshot{snapshot}, s.snapshots...)
	return snapshot.ID
}

func (s *Sim) findSnapshot(organization, ref string) (Snapshot, bool) {
	for _, snapshot := range s.snapshots {
		if (snapshot.ID == ref || snapshot.Name == ref) && cmp.Or(snapshot.Organization, organization) == organization {
			return snapshot, true
		}
	}
	return Snapshot{}, false
}

func (s *Sim) getSnapshot(c *call) *Response {
	snapshot, found := s.findSnapshot(c.organization, c.params["id"])
	if !found {
		return errorf(http.StatusNotFound, "Snapshot with name %s not found", c.params["id"])
	}
	body := object{
		"id": snapshot.ID, "name": snapshot.Name, "general": snapshot.Organization == "", "state": snapshot.State,
		"cpu": snapshot.Resources.CPU, "mem": snapshot.Resources.Memory, "disk": snapshot.Resources.Disk, "gpu": snapshot.Resources.GPU,
		"createdAt": accountCreatedAt, "updatedAt": accountCreatedAt,
		"size": nil, "entrypoint": nil, "errorReason": nil, "lastUsedAt": nil, "sourceSandboxId": nil,
	}
	if snapshot.Organization != "" {
		body["organizationId"] = snapshot.Organization
	}
	return newSuccess(body)
}
