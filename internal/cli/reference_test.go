package cli

import (
	"context"
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// acquireNamedLease acquires a named lease. Its ttl must be over a day for the lease to be unexpired: see [newFixture].
func (f *fixture) acquireNamedLease(name lease.Name, ttl time.Duration, labels lease.Labels) engine.Result {
	f.t.Helper()
	request := f.NewRequest("", nil)
	request.Name, request.TTL, request.Labels = name, ttl, labels
	l, err := f.Acquire(request)
	env.Must(f.t, err)
	return l
}

func withName(name lease.Name) func(*lease.Lease) { return func(l *lease.Lease) { l.Name = name } }

func withHostname(hostname string) func(*lease.Lease) {
	return func(l *lease.Lease) {
		l.Intent = lease.Fields{string(l.Kind) + ".hostname": json.RawMessage(strconv.Quote(hostname))}
	}
}

func TestReference_ResolvesIDNameAndMachine(t *testing.T) {
	f := newFixture(t)
	f.storeLease(1, lease.Released, withName("web"))
	webID, releasedID := f.storeLease(2, lease.Acquired, withName("web")), f.storeLease(3, lease.Released, withName("old"))
	containerID := f.storeLease(4, lease.Acquired, func(l *lease.Lease) { l.Address = lease.Address(l.ID.MachineName()) })
	guestID, hexNamedID := f.storeLease(5, lease.Acquired, withHostname("db")), f.storeLease(6, lease.Acquired, withName("abcdef012345"))
	f.storeLease(7, lease.Released, withHostname("db"))
	for reference, expected := range map[string]string{
		"db": guestID, "DB": guestID, "abcdef012345": hexNamedID, "cbx-ci": f.storeLease(8, lease.Acquired, withName("cbx-ci")),
		"web": webID, "\tweb\r\n": webID, "old": releasedID, "102": webID, "crabbox-cbx-000000000002": webID,
		"CRABBOX-CBX-000000000004": containerID, "crabbox-cbx-000000000003": releasedID, strings.ToUpper(webID): webID,
	} {
		if actual := decodeField[decodedLease](f.runCommand(0, "show", reference, "--json"), "lease"); actual.ID != expected {
			t.Errorf("%q resolved to %s, expected %s", reference, actual.ID, expected)
		}
	}
	for _, reference := range []string{"Web", "we", "101", "crabbox-cbx-000000000009", "other-000000000002"} {
		f.runCommand(4, "show", reference, "--json").assertError("lease_not_found", "")
	}
	for _, reference := range []string{
		"", " ", "a\nb", strings.Repeat("n", 201), "0123456789ab", "0123456789AB\n", "cbx_", "cbx", "CBX-0123456789ab", "cbx0123456789ab",
	} {
		f.runCommand(2, "release", reference, "--yes", "--json").assertError("usage", "")
	}
}

type decodedLease struct {
	ID   string `json:"lease_id"`
	Name string
}

func TestReference_RejectsAmbiguity(t *testing.T) {
	f := newFixture(t)
	for reference, ids := range map[string][]string{
		"101": {
			f.storeLease(1, lease.Acquired, nil),
			f.storeLease(2, lease.Acquired, func(l *lease.Lease) { l.Scope, l.Address = "another cluster", "101" }),
		},
		"web": {
			f.storeLease(3, lease.Acquired, func(l *lease.Lease) { l.Name, l.Displaced = "web", true }),
			f.storeLease(4, lease.Acquired, func(l *lease.Lease) { l.Name, l.Displaced = "web", true }),
		},
		"105": {f.storeLease(5, lease.Acquired, nil), f.storeLease(6, lease.Released, withName("105"))},
		"db":  {f.storeLease(7, lease.Acquired, withHostname("db")), f.storeLease(8, lease.Acquired, withHostname("db"))},
		"Old": {f.storeLease(9, lease.Acquired, withHostname("old")), f.storeLease(10, lease.Released, withName("Old"))},
	} {
		f.assertNoWrites(func() {
			r := f.runCommand(4, "release", reference, "--yes", "--json")
			r.assertError("lease_id_conflict", "ambiguous_reference")
			assertText(t, r.out, ids...)
		})
	}
}

func TestRelease_AcceptsNameAndVMID(t *testing.T) {
	f := newFixture(t)
	web, fixed, unrelated := f.acquireNamedLease("acme/web", 0, nil), f.MustAcquire(), f.acquireNamedLease("acme/web2", 0, nil)
	f.runCommand(0, "release", "acme/web", "--yes", "--json").assertChanged(true)
	f.runCommand(0, "release", "acme/web", "--yes", "--json").assertChanged(false)
	f.runCommand(0, "release", string(fixed.Address), "--yes", "--json").assertChanged(true)
	for id, machineCount := range map[lease.ID]int{web.ID: 0, fixed.ID: 0, unrelated.ID: 1} {
		f.AssertMachines(id, machineCount)
	}
}

func TestRelease_AcceptsHostname(t *testing.T) {
	f := newFixture(t)
	guest, err := f.Acquire(f.NewRequest(backendtest.NewID(), f.pve.BuildSpec(proxmoxtest.Attributes{"hostname": "Web"})))
	env.Must(t, err)
	f.runCommand(0, "release", "web", "--yes", "--json").assertChanged(true)
	f.AssertMachines(guest.ID, 0)
}

func TestConfirmation_ExcludesNextLeaseOfName(t *testing.T) {
	f := newFixture(t)
	firstLease := f.acquireNamedLease("web", 0, nil)
	var nextLease engine.Result
	f.runWithConfirmation(func() {
		_, err := f.Release(firstLease.ID)
		env.Must(t, err)
		nextLease = f.acquireNamedLease("web", 0, nil)
	}, 0, "release", "web", "--json").assertChanged(false)
	f.AssertMachines(nextLease.ID, 1)
}

func TestExtend_MovesDeadlineOfNamedLeaseOnly(t *testing.T) {
	f := newFixture(t)
	named, fixed := f.acquireNamedLease("web", 25*time.Hour, nil), f.MustAcquire()
	f.assertNoWrites(func() {
		f.runCommand(0, "extend", "web", "--ttl", "8h", "--dry-run", "--json").assertChanged(true)
		f.runCommand(4, "extend", string(fixed.ID), "--ttl", "8h", "--json").assertError("lease_id_conflict", "intent_changed")
		f.runCommand(4, "extend", "nothing", "--ttl", "8h", "--json").assertError("lease_not_found", "")
	})

	startTime := time.Now()
	r := f.runCommand(0, "extend", "web", "--ttl", "8h", "--json")
	deadline := f.GetLease(named.ID).Deadline
	if deadline.Before(startTime.Add(8*time.Hour)) || deadline.After(time.Now().Add(8*time.Hour+time.Second)) {
		t.Errorf("the deadline is %s, expected 8 hours from %s", deadline, startTime)
	}
	assertText(t, r.out, `"name": "web"`, `"expires_at": "`+timestamp(deadline).String())
}

// A lookupOnlyLedger fails the test if ListOpenByReference is called.
type lookupOnlyLedger struct {
	referenceLedger
	t *testing.T
}

func (l lookupOnlyLedger) ListOpenByReference(context.Context, lease.Project, string) ([]lease.Lease, error) {
	l.t.Error("the open leases were searched")
	return nil, nil
}

func TestFindMatches_ReadsOneLeaseForOpenName(t *testing.T) {
	f := newFixture(t)
	f.storeLease(1, lease.Acquired, withHostname("db"))
	expected := f.storeLease(2, lease.Acquired, withName("db"))
	actual, err := (&session{build: f.newBuild()}).findMatches(t.Context(), lookupOnlyLedger{f.Ledger, t}, lease.DefaultProject, "db")
	if err != nil || len(actual) != 1 || string(actual[0].ID) != expected {
		t.Errorf("leases = %v, error %v; expected %s", actual, err, expected)
	}
}
