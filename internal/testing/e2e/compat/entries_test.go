//go:build unix

package compat

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// The stored types have the field names of ledger.json, which are independent of those in package lease.

type storedEntry struct {
	Record  storedRecord
	History []storedEvent
}

type storedRecord struct {
	ID, Phase, Kind, Fingerprint             string
	Revision                                 int64
	Intent                                   json.RawMessage
	Scope, Location, Address, Nonce, Receipt string
	Identity                                 map[string]string
	SubmittedAt, Deadline                    time.Time
	AcquiredAt, ReleasedAt                   time.Time
	Settle                                   time.Duration
	Reason, Doubt, Holder                    string
	Superseded                               []string

	// From format 2 on. The first two are Receipt and Doubt under their later names.
	OperationID, UnprovableReason, Name, Refusal string
	Displaced, RenewalPending, Collided          bool
	ScopeDetails, Labels                         map[string]string
	TTL                                          time.Duration
	RenewedAt                                    time.Time
	Leftovers                                    []string
	RejectedAttempts                             []storedAttempt
}

type storedAttempt struct {
	Backend, Scope, Location, Address, Nonce, Fingerprint string
	SubmittedAt                                           time.Time `json:"submitted_at"`
	Deadline                                              time.Time
	Identity                                              map[string]string
}

type storedEvent struct {
	Revision    int64
	At          time.Time
	Phase, Note string
	Actor       struct{ User, Host, RunURL, CIUser string }
}

// loadEntries reads a release's ledger.json into this build's types.
func loadEntries(t *testing.T, dir string) (entries []entry) {
	t.Helper()
	if !slices.Contains([]string{"format-1", "format-2"}, filepath.Base(dir)) {
		return loadJSON[[]entry](t, dir, "ledger.json") // later formats have this build's field names
	}
	for _, oldEntry := range loadJSON[[]storedEntry](t, dir, "ledger.json") {
		stored := oldEntry.Record
		e := entry{Record: lease.Lease{
			ID: lease.ID(stored.ID), Revision: stored.Revision, Phase: lease.Phase(stored.Phase), AcquiredAt: stored.AcquiredAt,
			Attempt: lease.Attempt{
				Kind: lease.Kind(stored.Kind), Fingerprint: lease.Fingerprint(stored.Fingerprint), Scope: lease.Scope(stored.Scope),
				Location: lease.Location(stored.Location), Address: lease.Address(stored.Address), Nonce: lease.Nonce(stored.Nonce),
				Identity: stored.Identity, SubmittedAt: stored.SubmittedAt, SettleTime: stored.Settle, Deadline: stored.Deadline,
				OperationID: lease.OperationID(cmp.Or(stored.OperationID, stored.Receipt)), ScopeDetails: stored.ScopeDetails,
				ErrorResponse: stored.Refusal, Collided: stored.Collided,
			},
			Outcome: lease.Outcome{
				ReleasedAt: stored.ReleasedAt, Reason: lease.ReleaseReason(stored.Reason),
				UnprovableReason: cmp.Or(stored.UnprovableReason, stored.Doubt), Leftovers: stored.Leftovers,
			},
			Ownership:   lease.Ownership{Holder: lease.Holder(stored.Holder)},
			NameBinding: lease.NameBinding{Name: lease.Name(stored.Name), Displaced: stored.Displaced},
			Settings:    lease.Settings{Labels: stored.Labels},
			Renewal:     lease.Renewal{TTL: stored.TTL, RenewedAt: stored.RenewedAt, RenewalPending: stored.RenewalPending},
		}}
		if err := json.Unmarshal(stored.Intent, &e.Record.Intent); err != nil {
			t.Fatal(err)
		}
		addDerivedFields(&e.Record)
		if stored.Superseded != nil {
			e.Record.Superseded = []lease.Holder{}
		}
		for _, holder := range stored.Superseded {
			e.Record.Superseded = append(e.Record.Superseded, lease.Holder(holder))
		}
		for _, attempt := range stored.RejectedAttempts {
			e.Record.RejectedAttempts = append(e.Record.RejectedAttempts, lease.Attempt{
				Kind: lease.Kind(attempt.Backend), Scope: lease.Scope(attempt.Scope), Location: lease.Location(attempt.Location),
				Address: lease.Address(attempt.Address), Nonce: lease.Nonce(attempt.Nonce), Fingerprint: lease.Fingerprint(attempt.Fingerprint),
				SubmittedAt: attempt.SubmittedAt, Deadline: attempt.Deadline, Identity: attempt.Identity,
			})
		}
		for _, event := range oldEntry.History {
			actor := event.Actor
			e.History = append(e.History, engine.HistoryEntry{
				Revision: event.Revision, At: event.At, Phase: lease.Phase(event.Phase),
				Annotation: engine.Annotation{Note: event.Note, Actor: engine.Actor{User: actor.User, Host: actor.Host, RunURL: actor.RunURL, CIUser: actor.CIUser}},
			})
		}
		entries = append(entries, e)
	}
	return entries
}

// addDerivedFields sets the two fields that format 3 derives for a lease of an earlier format.
func addDerivedFields(l *lease.Lease) {
	switch {
	case l.Kind == "agent_sandbox" || l.Kind == "daytona":
		l.NativeExpiry = l.Identity != nil
	case l.Name != "":
		l.GracePeriod = 24 * time.Hour
	}
}
