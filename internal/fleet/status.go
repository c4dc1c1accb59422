package fleet

import (
	"maps"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// StatusRejected is a status that a resource never has, as a rejected lease has no state.
const StatusRejected lease.Status = "rejected"

// selectionByStatus maps each status to the selection that contains it.
var selectionByStatus = map[lease.Status]engine.Selection{
	lease.StatusPending: engine.OpenLeases, lease.StatusAcquired: engine.OpenLeases,
	lease.StatusExpired: engine.OpenLeases, lease.StatusReleasing: engine.OpenLeases,
	lease.StatusReleased: engine.Tombstones, StatusRejected: engine.RejectedLeases,
}

// GetStatus returns a record's status in a listing.
func GetStatus(record lease.Lease, now time.Time) lease.Status {
	if record.Phase == lease.Rejected {
		return StatusRejected
	}
	return record.Status(now)
}

// ListStatusNames returns every status that [GetStatus] returns, sorted.
func ListStatusNames() (names []string) {
	for _, status := range slices.Sorted(maps.Keys(selectionByStatus)) {
		names = append(names, string(status))
	}
	return names
}

// ListOpenStatuses returns the statuses of open leases, sorted.
func ListOpenStatuses() []lease.Status {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(selectionByStatus)), func(s lease.Status) bool {
		return selectionByStatus[s] != engine.OpenLeases
	})
}
