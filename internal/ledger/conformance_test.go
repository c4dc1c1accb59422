package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestCommit_RoundTripsEveryField(t *testing.T) {
	const specialCharacters = "'; DROP TABLE x; -- $1 \\ \"é🦀\"\r\n"
	complete := lease.Lease{
		ID: newLease(1).ID, Revision: 1, Phase: lease.Released, AcquiredAt: epoch.Add(time.Microsecond), RejectedAttempts: []lease.Attempt{{Nonce: "a", SubmittedAt: epoch, Identity: lease.Identity{"mac": specialCharacters}}},
		Attempt: lease.Attempt{
			Kind: "proxmox_vm", Fingerprint: "v1-abc",
			Intent: lease.Fields{"labels": json.RawMessage(`{"a":"\u003c\u0000é"}`), "n": json.RawMessage("9007199254740993")},
			Scope:  specialCharacters, Location: "pve1", Address: "0100", Nonce: "1e3", OperationID: "UPID:pve1:",
			Identity: lease.Identity{"vmgenid": specialCharacters}, SubmittedAt: epoch, SettleTime: 90 * time.Second,
			Deadline: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC), ScopeDetails: lease.ScopeDetails{"host_name": specialCharacters},
			ErrorResponse: specialCharacters, Collided: true, NativeExpiry: true,
		},
		Outcome: lease.Outcome{
			ReleasedAt: epoch.Add(time.Hour), Reason: lease.Destroyed, UnprovableReason: "a deletion failed",
			Leftovers: []string{specialCharacters},
		},
		Ownership:      lease.Ownership{Holder: "2-b", Superseded: []lease.Holder{"1-a", "0-z"}, Owner: lease.Owner{Principal: specialCharacters, Directory: "/a", Workspace: "b", Test: true}},
		NameBinding:    lease.NameBinding{Name: specialCharacters, Displaced: true},
		Settings:       lease.Settings{Labels: lease.Labels{"a": specialCharacters}, GracePeriod: time.Hour},
		PoolMembership: lease.PoolMembership{Pool: "ci", ProbePending: true},
		Project:        "web", SettingsRevision: 2, Imported: true,
		Renewal: lease.Renewal{TTL: time.Hour, RenewedAt: epoch, RenewalPending: true, DeadlineRevision: 3, StopPending: true, StoppedAt: epoch},
	}
	for _, field := range reflect.VisibleFields(reflect.TypeOf(complete)) {
		if reflect.ValueOf(complete).FieldByIndex(field.Index).IsZero() {
			t.Errorf("the test does not set %s", field.Name)
		}
	}
	forEachDatabase(t, func(t *testing.T, source string) {
		l, reader := openLedger(t, source), openLedger(t, source)
		actor := engine.Actor{User: "ann", Host: "runner", RunURL: "https://ci.example/1"}
		minimal := lease.Lease{ID: complete.ID, Phase: lease.Submitted}
		for revision, expected := range []lease.Lease{minimal, complete, minimal} {
			expected.Revision = int64(revision)
			startTime, err := l.Now(t.Context())
			env.Must(t, err)
			env.Must(t, l.Commit(t.Context(), engine.Change{Lease: expected, Annotation: engine.Annotation{Event: lease.EventBind, Cause: lease.CauseApply, Note: specialCharacters, Comment: specialCharacters, Actor: actor}}))
			expected.Revision++
			if diff := cmp.Diff(expected, readLease(t, reader, expected.ID)); diff != "" {
				t.Errorf("record (-expected +actual):\n%s", diff)
			}
			actual := readHistory(t, reader, expected.ID)[revision]
			if diff := cmp.Diff(engine.HistoryEntry{Revision: expected.Revision, At: actual.At, Phase: expected.Phase, Owner: expected.Owner, Annotation: engine.Annotation{Event: lease.EventBind, Cause: lease.CauseApply, Note: specialCharacters, Comment: specialCharacters, Actor: actor}}, actual); diff != "" {
				t.Errorf("event (-expected +actual):\n%s", diff)
			}
			if actual.At.Before(startTime) {
				t.Errorf("event time = %s, expected no earlier than the commit start time %s", actual.At, startTime)
			}
		}
	})
}

func TestCommit_RequiresStoredRevision(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		l := openLedger(t, source)
		stored := commitLease(t, l, commitLease(t, l, newLease(1)))
		for _, revision := range []int64{0, 1, 3} {
			stale := stored
			stale.Revision, stale.Nonce = revision, "stale"
			assertErrorIs(t, tryCommitLease(t, l, stale), engine.ErrStale)
		}
		if actual := readLease(t, l, stored.ID); !cmp.Equal(actual, stored) || len(readHistory(t, l, stored.ID)) != 2 {
			t.Errorf("a stale commit modified the ledger: %+v", actual)
		}
		unknown := newLease(2)
		unknown.Revision = 1
		assertErrorIs(t, tryCommitLease(t, l, unknown), engine.ErrStale)
		_, err := l.Get(t.Context(), unknown.ID)
		assertErrorIs(t, err, lease.ErrNoRecord)
	})
}

// commitLeasesConcurrently commits a record on each ledger concurrently, and returns the index of the ledger whose commit succeeded.
func commitLeasesConcurrently(t *testing.T, ledgers []*Ledger, buildLease func(writerIndex int) lease.Lease, expectedErr error) (successIndex int) {
	t.Helper()
	results := make([]error, len(ledgers))
	var writers sync.WaitGroup
	for i, l := range ledgers {
		writers.Go(func() { results[i] = tryCommitLease(t, l, buildLease(i)) })
	}
	writers.Wait()
	successCount := 0
	for i, err := range results {
		if err == nil {
			successIndex, successCount = i, successCount+1
		} else if !errors.Is(err, expectedErr) {
			t.Errorf("a failed commit returned %v, expected %v", err, expectedErr)
		}
	}
	if successCount != 1 {
		t.Fatalf("%d commits succeeded, expected 1", successCount)
	}
	return successIndex
}

func TestCommit_SucceedsOnceUnderContention(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		var ledgers []*Ledger
		for range 8 {
			ledgers = append(ledgers, openLedger(t, source))
		}
		for n := range 10 {
			for revision := range int64(2) {
				buildLease := func(writerIndex int) lease.Lease {
					record := newLease(n)
					record.Revision, record.Nonce = revision, lease.Nonce(fmt.Sprint(writerIndex))
					return record
				}
				expected := buildLease(commitLeasesConcurrently(t, ledgers, buildLease, engine.ErrStale))
				if actual := readLease(t, ledgers[0], expected.ID); actual.Nonce != expected.Nonce || len(readHistory(t, ledgers[0], expected.ID)) != int(revision+1) {
					t.Fatalf("the ledger has %+v, but the successful commit wrote %+v", actual, expected)
				}
			}
			commitLeasesConcurrently(t, ledgers, func(writerIndex int) lease.Lease {
				record := newLease(100*(n+1) + writerIndex)
				record.Address = lease.Address(fmt.Sprint("contended-", n))
				return record
			}, lease.UniqueAddress)
		}
	})
}

func TestCommit_WritesRecordAndHistoryAtomically(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		l := openLedger(t, source)
		record := commitLease(t, l, newLease(1))
		executeSQL(t, l, "INSERT INTO crabbox_history VALUES ('"+string(record.ID)+"', 2, 0, '', 'duplicate key', '', '', '', '', '', '', '', '{}')")
		next := record
		next.Phase = lease.Bound
		if err := tryCommitLease(t, l, next); err == nil || errors.Is(err, lease.UniqueAddress) || errors.Is(err, engine.ErrStale) {
			t.Errorf("Commit with a duplicate history key = %v, expected a ledger error", err)
		}
		if diff := cmp.Diff(record, readLease(t, l, record.ID)); diff != "" {
			t.Errorf("the record changed without its history (-expected +actual):\n%s", diff)
		}
	})
}

func TestCommit_EnforcesUniqueAddress(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		l := openLedger(t, source)
		for n, phase := range []lease.Phase{lease.Submitted, lease.Bound, lease.Acquired, lease.Releasing, lease.Released, lease.Rejected} {
			firstLease, sameAddress, inOtherScope, readdressed := newLease(n), newLease(n+10), newLease(n+20), commitLease(t, l, newLease(n+30))
			firstLease.Phase, inOtherScope.Scope = phase, "other-scope"
			sameAddress.Address, inOtherScope.Address, readdressed.Address = firstLease.Address, firstLease.Address, firstLease.Address
			commitLease(t, l, firstLease)
			for scope, expected := range map[lease.Scope]bool{firstLease.Scope: phase != lease.Rejected, inOtherScope.Scope: false} {
				if used, err := l.IsAddressUsed(t.Context(), scope, firstLease.Address); err != nil || used != expected {
					t.Errorf("IsAddressUsed(%s) with a %s lease = %t, %v; expected %t", scope, phase, used, err, expected)
				}
			}
			commitLease(t, l, inOtherScope)
			if phase.IsOpen() {
				if err := tryCommitLease(t, l, sameAddress); !errors.Is(err, lease.UniqueAddress) {
					t.Errorf("error = %v, expected an address violation", err)
				}
			} else {
				commitLease(t, l, sameAddress)
			}
			if err := tryCommitLease(t, l, readdressed); !errors.Is(err, lease.UniqueAddress) {
				t.Errorf("error = %v, expected an address violation", err)
			}
		}
	})
}

func TestList_ReturnsOldestFirst(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		l := openLedger(t, source)
		var leases []lease.Lease
		for n, phase := range []lease.Phase{lease.Released, lease.Submitted, lease.Rejected, lease.Bound, lease.Released, lease.Acquired, lease.Releasing} {
			record := newLease(n)
			record.ID, record.Phase = newLease(100-n).ID, phase
			record.Reason = map[int]lease.ReleaseReason{0: lease.Destroyed, 4: lease.NeverObserved}[n]
			leases = append(leases, commitLease(t, l, record))
		}
		for selection, expected := range map[engine.Selection][]lease.Lease{
			engine.OpenLeases:     {leases[1], leases[3], leases[5], leases[6]},
			engine.RejectedLeases: {leases[2]},
			engine.Tombstones:     {leases[0], leases[4]},
			engine.AllLeases:      leases,
		} {
			actual, err := l.List(t.Context(), selection)
			env.Must(t, err)
			if diff := cmp.Diff(expected, actual); diff != "" {
				t.Errorf("selection %d (-expected +actual):\n%s", selection, diff)
			}
		}
	})
}

func TestList_ReturnsAssignedAddressesAndOrphanSites(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		l, rejectedAttempts := openLedger(t, source), []lease.Attempt{{Nonce: "a"}}
		for n, testCase := range []lease.Lease{
			{Phase: lease.Acquired, RejectedAttempts: rejectedAttempts, Attempt: lease.Attempt{Location: "open"}},
			{
				Phase:   lease.Released,
				Attempt: lease.Attempt{Location: "destroyed"},
				Outcome: lease.Outcome{Reason: lease.Destroyed, ReleasedAt: epoch},
			},
			{
				Phase:   lease.Released,
				Attempt: lease.Attempt{Location: "before cutoff"},
				Outcome: lease.Outcome{Reason: lease.Vanished, ReleasedAt: epoch.Add(-time.Hour)},
			},
			{Phase: lease.Rejected, Attempt: lease.Attempt{Location: "never sent"}},
			{
				Phase:   lease.Released,
				Attempt: lease.Attempt{Location: "a"},
				Outcome: lease.Outcome{Reason: lease.Vanished, ReleasedAt: epoch},
			},
			{
				Phase:   lease.Released,
				Attempt: lease.Attempt{Location: "b"},
				Outcome: lease.Outcome{Reason: lease.NeverObserved, ReleasedAt: epoch},
			},
			{
				Phase: lease.Released, RejectedAttempts: rejectedAttempts,
				Attempt: lease.Attempt{Location: "c"},
				Outcome: lease.Outcome{Reason: lease.Destroyed, ReleasedAt: epoch},
			},
			{Phase: lease.Rejected, RejectedAttempts: rejectedAttempts, Attempt: lease.Attempt{Location: "d"}},
		} {
			record := newLease(n)
			record.Location, record.Phase, record.Reason, record.ReleasedAt, record.RejectedAttempts = testCase.Location, testCase.Phase, testCase.Reason, testCase.ReleasedAt, testCase.RejectedAttempts
			commitLease(t, l, record)
		}
		firstLease := newLease(0)
		sites, err := l.ListSitesWithPossibleOrphans(t.Context(), epoch)
		env.Must(t, err)
		var expected []lease.Site
		for _, location := range []lease.Location{"a", "b", "c", "d"} {
			expected = append(expected, lease.Site{Kind: firstLease.Kind, Location: location})
		}
		assigned, err := l.ListAssignedAddresses(t.Context(), firstLease.Scope)
		env.Must(t, err)
		if diff := cmp.Diff(expected, sites) + cmp.Diff(map[lease.Address]lease.ID{firstLease.Address: firstLease.ID}, assigned); diff != "" {
			t.Errorf("(-expected +actual):\n%s", diff)
		}
	})
}

func TestNow_UsesServerClock(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		l := openLedgerWithOptions(t, source, Options{Now: func() time.Time { return epoch.Local().Add(999) }})
		earliest := time.Now().Truncate(time.Microsecond)
		now, err := l.Now(t.Context())
		env.Must(t, err)
		historyTime := readHistory(t, l, commitLease(t, l, newLease(1)).ID)[0].At
		latest := time.Now()
		if !l.source.IsShared() {
			earliest, latest = epoch, epoch
		}
		for _, actual := range []time.Time{now, historyTime} {
			if actual.Before(earliest) || actual.After(latest) || actual.Location() != time.UTC {
				t.Errorf("time = %s, expected UTC from %s to %s", actual, earliest, latest)
			}
		}
	})
}

func TestReadOnly_NeitherCreatesNorWrites(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		openedBeforeCreate := openLedgerWithOptions(t, source, Options{ReadOnly: true})
		_, err := openedBeforeCreate.Get(t.Context(), newLease(1).ID)
		assertErrorIs(t, err, lease.ErrNoRecord)
		_, err = openedBeforeCreate.Now(t.Context())
		env.Must(t, err)
		env.Must(t, openedBeforeCreate.CheckWritable(t.Context()))
		assertErrorIs(t, tryCommitLease(t, openedBeforeCreate, newLease(1)), ErrNotCreated)
		env.Must(t, openedBeforeCreate.Close())
		assertErrorIs(t, openedBeforeCreate.Check(t.Context()), ErrNotCreated)

		record := commitLease(t, openLedger(t, source), newLease(1))
		openedAfterCreate := openLedgerWithOptions(t, source, Options{ReadOnly: true})
		env.Must(t, openedAfterCreate.Check(t.Context()))
		env.Must(t, openedAfterCreate.CheckWritable(t.Context()))
		if err := tryCommitLease(t, openedAfterCreate, record); err == nil || readLease(t, openedAfterCreate, record.ID).Revision != 1 {
			t.Errorf("a read-only ledger accepted a commit: %v", err)
		}
	})
}

func TestNoCreate_WritesOnlyToExistingLedger(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		l := openLedgerWithOptions(t, source, Options{NoCreate: true})
		assertErrorIs(t, tryCommitLease(t, l, newLease(1)), ErrNotCreated)
		env.Must(t, l.Close())
		assertErrorIs(t, l.Check(t.Context()), ErrNotCreated)
		env.Must(t, l.Close())

		commitLease(t, openLedger(t, source), newLease(1))
		readLease(t, l, commitLease(t, l, newLease(2)).ID)
	})
}

func TestOpen_RefusesCorruptOrNewerLedger(t *testing.T) {
	for corruption, text := range map[string]string{
		"UPDATE crabbox_format SET version = version + 1": "upgrade the provider",
		"UPDATE crabbox_format SET version = 0":           "corrupt",
		"DELETE FROM crabbox_format":                      "corrupt",
		"DROP TABLE crabbox_format":                       "corrupt",
	} {
		t.Run(corruption, func(t *testing.T) {
			forEachDatabase(t, func(t *testing.T, source string) {
				l := openLedger(t, source)
				commitLease(t, l, newLease(1))
				executeSQL(t, l, corruption)
				env.Must(t, l.Close())
				assertLedgerRefused(t, source, text)
			})
		})
	}
}

func TestGet_FailsOnCorruptRow(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		l := openLedger(t, source)
		record := commitLease(t, l, newLease(1))
		executeSQL(t, l, "UPDATE crabbox_attempts SET identity = '{'")
		_, err := l.Get(t.Context(), record.ID)
		assertPermanentError(t, err, "a row is corrupt")
	})
}
