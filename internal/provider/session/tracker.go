package session

import (
	"cmp"
	"slices"
	"sync"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A planTracker records one plan's actions on each lease ID and name.
//
// A rename without a moved block, or a shift of count, plans to destroy a lease at one address and to
// create it at another, and two resources may have one ID or name. No single call can detect that, but
// all calls of a plan reach one provider instance, so the second call can refuse.
//
// Under -minimal-refresh the CLI plans an object, refreshes it and plans it again. No request has the
// resource's address, so calls are attributed to the holder in the object's state.
type planTracker struct {
	mu      sync.Mutex
	counts  map[trackedKey]PlanCounts
	objects map[lease.Holder]*stateObject
	// createdKeys are the keys of the creates that have no known prior state, in order of arrival.
	createdKeys []trackedKey

	createsUnknown bool
	lastDestroyed  lease.ID
}

// A trackedKey has either an ID or a name.
type trackedKey struct {
	ID   lease.ID
	Name lease.Name
}

// PlanCounts count the objects that destroy, create or retain a lease ID or name.
type PlanCounts struct{ DestroyCount, CreateCount, RetainCount int }

type trackedCall struct {
	key    trackedKey
	counts PlanCounts
}

// A stateObject is the tracker's record of the objects in state that have one holder.
type stateObject struct {
	// loadCount exceeds 1 if the lease was imported at several addresses.
	loadCount int
	calls     []trackedCall
	// repeatable is set from a refresh until a plan call has the object as its prior state. A tainted
	// object is never a prior state, so its create may repeat one of these keys, which were created before its refresh.
	repeatable []trackedKey
	// repeated is the create that was assumed to be such a repetition.
	repeated *trackedKey
}

func (t *planTracker) getObject(holder lease.Holder) *stateObject {
	if t.objects == nil {
		t.objects = map[lease.Holder]*stateObject{}
	}
	if t.objects[holder] == nil {
		t.objects[holder] = &stateObject{}
	}
	return t.objects[holder]
}

// recordLoad records that the run's state has an object with the holder.
func (t *planTracker) recordLoad(holder lease.Holder) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.getObject(holder).loadCount++
}

func (t *planTracker) hasHolder(holder lease.Holder) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return holder != "" && t.objects[holder] != nil
}

// recordRefresh discards the object's earlier plan calls, which the CLI is about to repeat.
func (t *planTracker) recordRefresh(holder lease.Holder) {
	t.mu.Lock()
	defer t.mu.Unlock()
	object := t.getObject(holder)
	if len(object.calls) == 0 {
		object.repeatable = t.createdKeys
	} else if object.loadCount <= 1 {
		for _, call := range object.calls {
			t.addCounts(call.key, PlanCounts{-call.counts.DestroyCount, -call.counts.CreateCount, -call.counts.RetainCount})
		}
		object.calls = nil
	}
}

// recordPriorState records that an object is not tainted. If a create was assumed to be its repetition,
// that create is returned, to be recorded again.
func (t *planTracker) recordPriorState(holder lease.Holder) (misattributed *trackedKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	object := t.getObject(holder)
	misattributed, object.repeated, object.repeatable = object.repeated, nil, nil
	object.calls = append(object.calls, trackedCall{})
	return misattributed
}

// recordCall returns the key's current totals. holder is empty for a create with no known prior state.
func (t *planTracker) recordCall(holder lease.Holder, key trackedKey, counts PlanCounts) PlanCounts {
	t.mu.Lock()
	defer t.mu.Unlock()
	if holder != "" {
		object := t.getObject(holder)
		// The first call of a -replace is identical to one that retains the lease.
		if i := slices.Index(object.calls, trackedCall{key, PlanCounts{RetainCount: 1}}); i >= 0 && counts.CreateCount > 0 {
			object.calls = slices.Delete(object.calls, i, i+1)
			t.addCounts(key, PlanCounts{RetainCount: -1})
		}
		object.calls = append(object.calls, trackedCall{key, counts})
		return t.addCounts(key, counts)
	}
	if t.counts[key].CreateCount > 0 {
		for _, object := range t.objects {
			if slices.Contains(object.repeatable, key) {
				object.repeated, object.repeatable = &key, nil
				return t.counts[key]
			}
		}
	}
	t.createdKeys = append(t.createdKeys, key)
	return t.addCounts(key, counts)
}

func (t *planTracker) addCounts(key trackedKey, delta PlanCounts) PlanCounts {
	if t.counts == nil {
		t.counts = map[trackedKey]PlanCounts{}
	}
	sum := t.counts[key]
	t.counts[key] = PlanCounts{sum.DestroyCount + delta.DestroyCount, sum.CreateCount + delta.CreateCount, sum.RetainCount + delta.RetainCount}
	return t.counts[key]
}

// recordUnknownID records a create whose ID is unknown, or the destroy of a fixed lease. Once the plan has
// both, it returns a destroyed lease, because the unknown ID may be the same.
func (t *planTracker) recordUnknownID(createsUnknown bool, destroyed lease.ID) (possiblyMovedID lease.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.createsUnknown, t.lastDestroyed = t.createsUnknown || createsUnknown, cmp.Or(destroyed, t.lastDestroyed)
	if t.createsUnknown {
		return t.lastDestroyed
	}
	return ""
}
