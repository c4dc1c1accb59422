package reconcile

import (
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// The delay after a failed create doubles, within these bounds.
const (
	minRefillDelay = 10 * time.Second
	maxRefillDelay = 10 * time.Minute
)

// A PoolPlan is the work that is required for a pool to reach its size.
type PoolPlan struct {
	// Retire are released, unless they have been claimed meanwhile.
	Retire []lease.Lease
	// Warm are retained, and Unfinished are retained and have yet to become ready.
	Warm, Unfinished []lease.Lease
	CreateCount      int
}

// PlanPool compares a pool's unclaimed leases with its definition.
func PlanPool(pool lease.Pool, unclaimed []lease.Lease, now time.Time) (plan PoolPlan) {
	// Above the size, unfinished machines are retired first.
	slices.SortStableFunc(unclaimed, func(a, b lease.Lease) int { return rankReadiness(a) - rankReadiness(b) })
	for _, l := range unclaimed {
		switch {
		case !isIdleLeaseCurrent(pool, l, now), len(plan.Warm)+len(plan.Unfinished) >= pool.Size:
			plan.Retire = append(plan.Retire, l)
		case l.IsWarm():
			plan.Warm = append(plan.Warm, l)
		default:
			plan.Unfinished = append(plan.Unfinished, l)
		}
	}
	switch missingCount := pool.Size - len(plan.Warm) - len(plan.Unfinished); {
	case pool.FailureCount == 0:
		plan.CreateCount = missingCount
	case !now.Before(pool.RetryAt) && len(plan.Unfinished) == 0: // a single create tests whether the failure persists
		plan.CreateCount = min(missingCount, 1)
	}
	return plan
}

// isIdleLeaseCurrent reports whether an idle lease has the pool's definition, and is within its limits of age.
func isIdleLeaseCurrent(pool lease.Pool, l lease.Lease, now time.Time) bool {
	age := now.Sub(l.SubmittedAt)
	return l.IsIdle() && l.Fingerprint == pool.Fingerprint && l.Scope == pool.Scope &&
		(l.IsWarm() && now.Sub(l.AcquiredAt) < pool.MaxAge || !l.IsWarm() && age < pool.Timeout)
}

// rankReadiness is lower for a lease that is closer to ready.
func rankReadiness(l lease.Lease) int {
	switch {
	case l.IsWarm():
		return 0
	case l.IsIdentified():
		return 1
	}
	return 2
}

// selectIdle returns the first of the leases that are closest to ready. It omits a create that is not
// known to have been sent, since a claim of its lease could wait for the entire settle time.
func selectIdle(pool lease.Pool, unclaimed []lease.Lease, now time.Time) (_ lease.Lease, found bool) {
	candidates := slices.DeleteFunc(slices.Clone(unclaimed), func(l lease.Lease) bool {
		return !isIdleLeaseCurrent(pool, l, now) || !l.IsIdentified() && l.OperationID == ""
	})
	if len(candidates) == 0 {
		return lease.Lease{}, false
	}
	return slices.MinFunc(candidates, func(a, b lease.Lease) int { return rankReadiness(a) - rankReadiness(b) }), true
}

// IsUnusable reports whether the observed machine of a warm, idle lease must be replaced.
func IsUnusable(machine lease.Machine) bool {
	return !machine.Ready && !machine.ReadinessUnknown && machine.Lock == ""
}

// CheckPoolSize returns [lease.ErrPoolFull] unless the pool has capacity for an idle lease with its definition.
func CheckPoolSize(pool lease.Pool, unclaimedCount int, submitted lease.Lease) error {
	if unclaimedCount >= pool.Size || submitted.Fingerprint != pool.Fingerprint {
		return lease.ErrPoolFull
	}
	return nil
}

// RecordFailure returns a pool's health after another failed create.
func RecordFailure(health lease.PoolHealth, message string, now time.Time) lease.PoolHealth {
	delay := min(minRefillDelay<<min(health.FailureCount, 10), maxRefillDelay)
	return lease.PoolHealth{FailureCount: health.FailureCount + 1, LastError: message, RetryAt: now.Add(delay)}
}
