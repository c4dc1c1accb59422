package ledger

import (
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func TestGetAddressReleaseTime_RequiresVerifiedCleanup(t *testing.T) {
	baseTime := time.Unix(1_800_000_000, 0).UTC()
	forEachDatabase(t, func(t *testing.T, source string) {
		l := openLedger(t, source)
		for n, testCase := range []struct {
			phase     lease.Phase
			reason    lease.ReleaseReason
			leftovers []string
			expected  time.Time
		}{
			{lease.Released, lease.Expired, nil, baseTime.Add(time.Hour)},
			{lease.Released, lease.Forgotten, nil, time.Time{}},
			{lease.Released, lease.Destroyed, []string{"a disk"}, time.Time{}},
			{lease.Releasing, lease.Destroyed, nil, time.Time{}},
		} {
			verified, other := newLease(n), newLease(n+10)
			verified.Phase, verified.Reason, verified.Leftovers, verified.ReleasedAt = lease.Released, lease.Destroyed, nil, baseTime.Add(time.Hour)
			other.Phase, other.Reason, other.Leftovers, other.ReleasedAt = testCase.phase, testCase.reason, testCase.leftovers, baseTime
			other.Address = verified.Address
			commitLease(t, l, verified)
			commitLease(t, l, other)
			for scope, expected := range map[lease.Scope]time.Time{verified.Scope: testCase.expected, "other-scope": {}} {
				if actual, err := l.GetAddressReleaseTime(t.Context(), scope, verified.Address); err != nil || !actual.Equal(expected) {
					t.Errorf("GetAddressReleaseTime(%s) with %+v = %s, %v; expected %s", scope, testCase, actual, err, expected)
				}
			}
		}
	})
}
