package ledger

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestListCreators_ReturnsActorOfLatestAttempt(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		l := openLedger(t, source)
		ann, bob := engine.Actor{User: "ann"}, engine.Actor{User: "runner", CIUser: "bob"}
		expected := map[lease.ID]engine.Actor{}
		ids := slices.Repeat([]lease.ID{""}, MaxIDsPerQuery-1) // so that the leases span two queries
		for n, testCase := range []struct {
			// ann writes the first phase, and bob the remaining phases.
			phases  []lease.Phase
			creator engine.Actor
		}{
			{[]lease.Phase{lease.Submitted, lease.Submitted, lease.Acquired, lease.Released}, ann},
			{[]lease.Phase{lease.Acquired, lease.Acquired}, ann},
			{[]lease.Phase{lease.Submitted, lease.Rejected}, ann},
			{[]lease.Phase{lease.Submitted, lease.Rejected, lease.Submitted, lease.Acquired}, bob},
		} {
			record, actor := newLease(n+1), ann
			for _, record.Phase = range testCase.phases {
				env.Must(t, l.Commit(t.Context(), engine.Change{Lease: record, Annotation: engine.Annotation{Note: "", Actor: actor}}))
				record.Revision, actor = record.Revision+1, bob
			}
			ids, expected[record.ID] = append(ids, record.ID), testCase.creator
		}
		actual, err := l.ListCreators(t.Context(), ids)
		env.Must(t, err)
		if diff := cmp.Diff(expected, actual); diff != "" {
			t.Errorf("creators (-expected +actual):\n%s", diff)
		}
	})
}

func TestListOpenByReference_MatchesNameAddressAndIntent(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		l := openLedger(t, source)
		var expected []lease.ID
		for n, testCase := range []struct {
			modify  func(*lease.Lease)
			isMatch bool
		}{
			{func(record *lease.Lease) { record.Name = "Web" }, true},
			{func(record *lease.Lease) { record.Name, record.Displaced = "Web", true }, true},
			{func(record *lease.Lease) { record.Address = "WEB" }, true},
			{func(record *lease.Lease) { record.Intent = lease.Fields{"proxmox_vm.hostname": []byte(`"wEb"`)} }, true},
			{func(record *lease.Lease) { record.Intent = lease.Fields{"proxmox_vm.hostname": []byte(`"web-2"`)} }, false},
			{func(record *lease.Lease) { record.Name = "web" }, false},
			{func(record *lease.Lease) { record.Name, record.Address, record.Project = "Web", "Web", "other" }, false},
			{func(record *lease.Lease) { record.Name, record.Address, record.Phase = "Web", "web", lease.Released }, false},
		} {
			record := newLease(n + 1)
			testCase.modify(&record)
			env.Must(t, l.Commit(t.Context(), engine.Change{Lease: record}))
			if testCase.isMatch {
				expected = append(expected, record.ID)
			}
		}
		leases, err := l.ListOpenByReference(t.Context(), lease.DefaultProject, "Web")
		env.Must(t, err)
		var actual []lease.ID
		for _, record := range leases {
			actual = append(actual, record.ID)
		}
		if diff := cmp.Diff(expected, actual); diff != "" {
			t.Errorf("leases (-expected +actual):\n%s", diff)
		}
	})
}

func TestListIDs_MatchesPrefixLiterally(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		l := openLedger(t, source)
		for n, name := range []lease.Name{"é_%/1", "é_%/2", "É_%/3", "éab/4", ""} {
			record := newLease(n + 1)
			record.Name = name
			env.Must(t, l.Commit(t.Context(), engine.Change{Lease: record}))
		}
		for prefix, expected := range map[string]int{"é_%/": 2, "é": 3, "": 4, "é_%/11": 0} {
			for _, selection := range []engine.Selection{engine.OpenLeases, engine.AllLeases} {
				actual, err := l.ListIDs(t.Context(), Filter{Selection: selection, Name: prefix, IsPrefix: true})
				if env.Must(t, err); len(actual) != expected {
					t.Errorf("%q has %d leases in selection %d, expected %d", prefix, len(actual), selection, expected)
				}
			}
		}
	})
}
