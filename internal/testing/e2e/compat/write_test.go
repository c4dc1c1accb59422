//go:build unix

package compat

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

var writeFlag = flag.String("write", "", "write this build's fixtures to the directory of this name under testdata")

// frozenFormats are the directories of released formats.
var frozenFormats = []string{"format-1", "format-2"}

func TestMain(m *testing.M) { e2e.Main(m) }

// A label is a resource's name in a fixture: its backend, and namedSuffix for a crabbox_lease.
type label string

const namedSuffix = "_named"

func (l label) kind() lease.Kind { return lease.Kind(strings.TrimSuffix(string(l), namedSuffix)) }

// A create is the request that created a machine, including its marker.
type create struct {
	ID    lease.ID
	Name  lease.Name `json:",omitempty"`
	Spec  json.RawMessage
	Query url.Values
	Body  json.RawMessage
}

// A vector is an intent and the fingerprint that it must retain.
type vector struct {
	Kind        lease.Kind
	Name        lease.Name `json:",omitempty"`
	Spec        json.RawMessage
	Fingerprint lease.Fingerprint
}

// An entry is a lease as a ledger stores it.
type entry struct {
	Record  lease.Lease
	History []engine.HistoryEntry
}

// newFixtureIntent is the part of every fixture's intent that is common to the backends.
func newFixtureIntent(id lease.ID, name lease.Name, spec lease.Spec) lease.Intent {
	intent := lease.Intent{ID: id, Name: name, Spec: spec, Labels: lease.Labels{"note": "a=b\n<é>"}, TTL: lease.MaxTTL}
	if name == "" {
		intent.Slug = "fixture"
	}
	return intent
}

const (
	commonAttributes = `labels = { note = "a=b\n<é>" }
  ttl = "87600h"`
	// renewal sets a deadline and labels that differ from those of a named lease's create.
	renewal = `labels = { note = "renewed" }
  ttl = "87000h"
  renew_on = "second"`
	// namePrefix needs more than one label of a marker.
	namePrefix = "Acme/web app/a=b;<é>/a-name-that-is-too-long-for-one-label/"
)

func TestWriteFixtures(t *testing.T) {
	if *writeFlag == "" {
		if len(listFormats(t)) == 0 {
			t.Error("there are no fixtures")
		}
		return
	}
	if !regexp.MustCompile(`^format-\d+$`).MatchString(*writeFlag) || slices.Contains(frozenFormats, *writeFlag) {
		t.Fatalf("-write requires the name of a format that is not released, such as format-%d", len(frozenFormats)+1)
	}
	dir := filepath.Join("testdata", *writeFlag)
	saveFixture := func(name string, value any) { saveJSON(t, dir, name, value) }
	writeTeamFixture(t, filepath.Join(dir, "team"))

	stack := e2e.NewFixture(t, "tofu", nil)
	stack.ShareOwner()
	creates, blocks := map[label]create{}, []string{}
	for _, kind := range slices.Sorted(maps.Keys(e2e.Systems)) {
		sys := e2e.Systems[kind](t)
		if sys.Specs().RequiredTTL > 0 { // its maximum ttl is below the fixture's, so only its fingerprints are stored
			continue
		}
		maps.Copy(stack.Env, sys.Env())
		applyLease := func(l label, name lease.Name, block string) {
			stack.Configure(append(blocks, block)...)
			stack.Apply("-refresh=false").AssertOK()
			sent := sys.Proxy().FilterRequests(sys.IsCreate)
			lastCreate, id := sent[len(sent)-1], lease.ID(stack.ReadState()[string(l)].ID)
			creates[l] = create{ID: id, Name: name, Spec: sys.Specs().Plain, Query: lastCreate.Query, Body: lastCreate.Body}
		}
		fixed := e2e.FormatFixedLease(string(kind), lease.DeriveID(*writeFlag+"/"+string(kind)), `slug = "fixture"`, commonAttributes, e2e.FormatPlainSpec(sys))
		applyLease(label(kind), "", fixed)
		blocks = append(blocks, fixed)

		named, name := label(kind)+namedSuffix, namePrefix+string(kind)
		applyLease(named, lease.Name(name), e2e.FormatNamedLease(string(named), name, commonAttributes, e2e.FormatPlainSpec(sys)))
		renewed := e2e.FormatNamedLease(string(named), name, renewal, e2e.FormatPlainSpec(sys))
		applyLease(named, lease.Name(name), renewed)
		blocks = append(blocks, renewed)
	}
	saveFixture("creates.json", creates)
	stack.RunCLI("fmt").AssertOK()
	copyFile(t, filepath.Join(stack.Dir, "main.tf"), filepath.Join(dir, "main.tf"))
	copyFile(t, stack.StatePath(), filepath.Join(dir, "state.json"))

	var vectors []vector
	for _, v := range loadJSON[[]vector](t, "testdata", "specs.json") {
		for _, v.Name = range []lease.Name{"", namePrefix} {
			v.Fingerprint = computeFingerprint(t, v)
			vectors = append(vectors, v)
		}
	}
	saveFixture("fingerprints.json", vectors)

	path := filepath.Join(t.TempDir(), "ledger.db")
	saveFixture("ledger.json", writeEveryPhase(t, openLedger(t, stack.Env["CRABBOX_LEDGER"], nil), path))
	copyFile(t, path, filepath.Join(dir, "ledger.db"))
}

func saveJSON(t *testing.T, dir, name string, value any) {
	data, err := json.MarshalIndent(value, "", "  ")
	env.Must(t, errors.Join(err, os.MkdirAll(dir, 0o755)))
	env.Must(t, os.WriteFile(filepath.Join(dir, name), append(data, '\n'), 0o644))
}

// writeEveryPhase writes a ledger with the leases of source, and variants that cover each phase, reason and column.
func writeEveryPhase(t *testing.T, source *ledger.Ledger, path string) []entry {
	records, err := source.List(t.Context(), engine.AllLeases)
	env.Must(t, err)
	fixed := records[slices.IndexFunc(records, func(record lease.Lease) bool { return record.Name == "" })]
	named := records[slices.IndexFunc(records, func(record lease.Lease) bool { return record.Name != "" })]
	rejected := []lease.Attempt{{
		Kind: fixed.Kind, Scope: fixed.Scope, Location: fixed.Location, Address: "an-earlier-address", Nonce: "an-earlier-nonce",
		Fingerprint: fixed.Fingerprint, SubmittedAt: fixed.SubmittedAt.Add(-time.Hour), Deadline: fixed.Deadline,
		Identity: lease.Identity{"uid": "a late arrival"},
	}}
	for i, variant := range []lease.Lease{
		{Phase: lease.Submitted, Attempt: lease.Attempt{OperationID: "a receipt"}}, {Phase: lease.Rejected}, {Phase: lease.Bound},
		{
			Phase:   lease.Releasing,
			Outcome: lease.Outcome{Reason: lease.Destroyed, UnprovableReason: "its deletion failed"},
		},
		{Phase: lease.Released, Outcome: lease.Outcome{Reason: lease.Destroyed}}, {Phase: lease.Released, Outcome: lease.Outcome{Reason: lease.Expired}},
		{Phase: lease.Released, Outcome: lease.Outcome{Reason: lease.Vanished}}, {Phase: lease.Released, Outcome: lease.Outcome{Reason: lease.NeverObserved}},
		{Phase: lease.Released, Outcome: lease.Outcome{Reason: lease.Forgotten}},
		{
			Phase: lease.Submitted, RejectedAttempts: rejected,
			Attempt: lease.Attempt{ErrorResponse: "the name is taken", Collided: true},
		},
		{
			Phase:   lease.Released,
			Outcome: lease.Outcome{Reason: lease.Destroyed, Leftovers: []string{"a disk"}},
		},
		{
			Phase:       lease.Released,
			Outcome:     lease.Outcome{Reason: lease.Expired},
			NameBinding: lease.NameBinding{Name: named.Name},
		},
		{
			Phase:       lease.Acquired,
			NameBinding: lease.NameBinding{Name: named.Name, Displaced: true},
			Renewal:     lease.Renewal{RenewalPending: true, StopPending: true, StoppedAt: fixed.SubmittedAt},
		},
	} {
		record := fixed
		if variant.Name != "" {
			record = named
		}
		record.ErrorResponse, record.RejectedAttempts, record.Leftovers = variant.ErrorResponse, variant.RejectedAttempts, variant.Leftovers
		record.Displaced, record.RenewalPending, record.Collided = variant.Displaced, variant.RenewalPending, variant.Collided
		record.StopPending, record.StoppedAt = variant.StopPending, variant.StoppedAt
		record.ID = lease.ID(fmt.Sprintf("cbx_%012x", i))
		record.Address, record.Superseded = lease.Address(record.ID.MachineName()), []lease.Holder{"1-earlier"}
		record.Phase, record.Reason, record.OperationID, record.UnprovableReason = variant.Phase, variant.Reason, variant.OperationID, variant.UnprovableReason
		if record.Phase == lease.Submitted || record.Phase == lease.Rejected || record.Reason == lease.NeverObserved {
			record.Identity, record.AcquiredAt = nil, time.Time{}
		}
		if record.Phase == lease.Released {
			record.ReleasedAt = record.SubmittedAt.Add(time.Hour)
		}
		records = append(records, record)
	}
	l := openLedger(t, path, func() time.Time { return fixed.SubmittedAt })
	for _, record := range records {
		record.Revision = 0
		actor := engine.Actor{User: "runner", Host: "ci.example.com", RunURL: "https://ci.example.com/runs/1", CIUser: "author"}
		env.Must(t, l.Commit(t.Context(), engine.Change{Lease: record, Annotation: engine.Annotation{
			Event: lease.EventRestore, Cause: lease.CauseMerge, Note: "written as " + string(record.Phase), Comment: "a reason", Actor: actor,
		}}))
	}
	entries := listEntries(t, l)
	env.Must(t, l.Close())
	return entries
}
