package reconcile

import (
	"slices"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// CheckQuota returns a [*lease.QuotaError] unless the project has a slot for the key's create. A
// replacement inherits its slot, even over a limit that has been lowered. Other creates are served
// in the order of their requests, and one with no request comes last.
func CheckQuota(quota lease.Quota, key lease.SlotKey) error {
	index := slices.IndexFunc(quota.Requests, func(request lease.SlotRequest) bool { return request.Key == key })
	if quota.MaxLeases == nil || index >= 0 && quota.Requests[index].Replaces != "" {
		return nil
	}
	queuedCount := 0
	for _, other := range quota.Requests {
		if index < 0 || other.Replaces != "" || precedes(other, quota.Requests[index]) {
			queuedCount++
		}
	}
	if quota.OpenCount+queuedCount < *quota.MaxLeases {
		return nil
	}
	return &diagnostic.Error{Code: diagnostic.CodeQuota, Err: &lease.QuotaError{
		Project: quota.Project, MaxLeases: *quota.MaxLeases, OpenCount: quota.OpenCount, QueuedCount: queuedCount,
	}}
}

func precedes(a, b lease.SlotRequest) bool {
	return a.RequestedAt.Before(b.RequestedAt) || a.RequestedAt.Equal(b.RequestedAt) && a.Key < b.Key
}
