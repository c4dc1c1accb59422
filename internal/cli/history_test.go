package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

type decodedEvent struct {
	ID                   lease.ID `json:"lease_id"`
	Revision             int64
	Event, Cause, Reason string
	Owner                struct{ Principal string }
}

// assertLatestEvents compares "EVENT CAUSE REASON" of a lease's latest events, newest first.
func (f *fixture) assertLatestEvents(id lease.ID, expected ...string) {
	f.t.Helper()
	var actual []string
	for _, e := range decodeField[[]decodedEvent](f.runCommand(0, "history", "--json"), "events") {
		if e.ID == id && len(actual) < len(expected) {
			actual = append(actual, strings.TrimSpace(e.Event+" "+e.Cause+" "+e.Reason))
		}
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		f.t.Errorf("events of %s (-expected +actual):\n%s", id, diff)
	}
}

func TestHistory_RecordsCauseAndReason(t *testing.T) {
	f := newFixture(t)
	destroyedID, expiredID, stoppedID := f.MustAcquire().ID, f.acquireOverdueLease(f.Fixture), f.acquireLeaseInProject("", "stopped", time.Hour).ID
	f.assertLatestEvents(destroyedID, "finish apply")
	f.MustRelease(destroyedID)
	f.assertLatestEvents(destroyedID, "absent destroy", "release destroy")

	f.runCommand(0, "reap", "--yes")
	f.assertLatestEvents(expiredID, "absent expiry", "release expiry")
	f.assertLatestEvents(stoppedID, "end_stop expiry", "stop expiry")

	singleID, bulkID, forgottenID := f.acquireOwnedLease("single", "").ID, f.acquireOwnedLease("bulk", "").ID, f.MustAcquire().ID
	f.runCommand(0, "extend", "single", "--ttl", "1h", "--reason", "demo at 3")
	f.assertLatestEvents(singleID, "renew extend demo at 3")
	f.runCommand(0, "release", "single", "--yes", "--reason", " done\n")
	f.assertLatestEvents(singleID, "absent release done", "release release done")
	f.runCommand(0, "release", "--name", "bulk", "--yes", "--reason", "run 7 ended")
	f.assertLatestEvents(bulkID, "absent release run 7 ended", "release release run 7 ended")
	assertText(t, f.runCommand(0, "show", "bulk").out, "run 7 ended")

	f.blockResponses()
	f.runCommand(0, "forget", string(forgottenID), "--yes", "--timeout", "2s", "--reason", "rack 4 was removed")
	f.assertLatestEvents(forgottenID, "forget forget rack 4 was removed")
}

func TestHistory_DoesNotAttributeResumedReleaseToExpiry(t *testing.T) {
	f := newFixture(t)
	l := f.MustAcquire().Lease
	l.Phase, l.Reason = lease.Releasing, lease.Destroyed
	env.Must(t, f.Ledger.Commit(t.Context(), engine.Change{Lease: l}))
	f.runCommand(0, "reap", "--yes")
	f.assertLatestEvents(l.ID, "absent reap")
}

func TestReason_IsStoredAsOnePrintableLine(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquire().ID
	f.assertNoWrites(func() {
		f.runCommand(2, "release", string(id), "--yes", "--reason", strings.Repeat("é", maxReasonLength+1))
	})
	f.runCommand(0, "release", string(id), "--yes", "--reason", "a\x1b[2J\nb\u202e'; %s \xff")
	f.assertLatestEvents(id, "absent release a [2J b '; %s \ufffd")
}

func TestHistory_RetainsOwnerOfEachEvent(t *testing.T) {
	f := newFixture(t)
	l := f.acquireOwnedLease("box", "ann")
	l.Owner.Principal = "bob"
	env.Must(t, f.Ledger.Commit(t.Context(), engine.Change{Lease: l}))
	var owners []string
	for _, e := range decodeField[[]decodedEvent](f.runCommand(0, "history", "--name", "box", "--json"), "events") {
		owners = append(owners, e.Owner.Principal)
	}
	if diff := cmp.Diff([]string{"bob", "ann"}, slices.Compact(owners)); diff != "" {
		t.Errorf("owners (-expected +actual):\n%s", diff)
	}
}

func TestHistory_AppliesSince(t *testing.T) {
	f := newFixture(t)
	earlierID, recentID := lease.ID(f.storeLease(1, lease.Released, nil)), f.MustAcquire().ID // recentID's events are 24 hours old
	for since, expected := range map[string][]lease.ID{
		"23h": nil, "2d": {recentID}, " 1 d 1h": {recentID}, "2020-01-03": {recentID}, "2020-01-02": {earlierID, recentID},
		"2020-01-02T02:04:05Z": {earlierID, recentID}, "2020-01-02t03:04:06+01:00": {recentID}, "2020-01-02 02:04": {earlierID, recentID},
	} {
		f.runCommand(0, "history", "--since", since, "--json").assertIDs("events", expected...)
	}
	for _, since := range []string{"", "yesterday", "-1h", "2020-13-01"} {
		f.runCommand(2, "history", "--since", since)
	}
}

// Every entry has the same time, so page boundaries fall between entries with equal sort keys.
func TestStreaming_ReturnsEachRowOnce(t *testing.T) {
	f := newFixture(t)
	source, err := ledger.ParseSource(f.LedgerPath)
	env.Must(t, err)
	store := ledger.New(source, ledger.Options{Now: func() time.Time { return epoch }})
	var oldestFirst []decodedEvent
	const leaseCount = ledger.MaxIDsPerQuery + 1
	for index := range leaseCount {
		l := lease.Lease{ID: lease.ID(fmt.Sprintf("cbx_%012d", index)), Phase: lease.Released, NameBinding: lease.NameBinding{Name: "box"}}
		for l.SubmittedAt = epoch.Add(-time.Duration(index) * time.Second); l.Revision < 3; l.Revision++ {
			env.Must(t, store.Commit(t.Context(), engine.Change{Lease: l}))
			oldestFirst = append(oldestFirst, decodedEvent{ID: l.ID, Revision: l.Revision + 1})
		}
	}
	env.Must(t, store.Close())
	for _, flags := range []string{"", "--name box"} {
		events := decodeField[[]decodedEvent](f.runCommand(0, strings.Fields("history --json "+flags)...), "events")
		if slices.Reverse(events); !slices.Equal(events, oldestFirst) {
			t.Errorf("history %s has %d events, expected %d, newest first", flags, len(events), len(oldestFirst))
		}
	}
	leases := decodeField[[]decodedEvent](f.runCommand(0, "list", "--all", "--json"), "leases")
	if len(leases) != leaseCount || !slices.IsSortedFunc(leases, func(a, b decodedEvent) int { return strings.Compare(string(b.ID), string(a.ID)) }) {
		t.Errorf("list has %d leases, expected %d, oldest first", len(leases), leaseCount)
	}
}
