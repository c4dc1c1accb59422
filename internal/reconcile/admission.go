package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// IfExists describes what an acquisition does with an acquired lease that has another holder.
type IfExists string

// The policies. The empty value is equivalent to IfExistsAdopt.
const (
	IfExistsAdopt IfExists = "adopt"
	IfExistsFail  IfExists = "fail"
	// IfExistsReplace adopts a name's lease if it has the same intent, and otherwise releases it.
	IfExistsReplace IfExists = "replace"
)

// Admit returns why the caller can neither create nor adopt the lease, based on the ledger alone,
// or nil. A plan calls it too, with an empty Fingerprint if the intent is not known yet.
func (g Acquire) Admit(l lease.Lease, now time.Time) *diagnostic.Error {
	if !l.Phase.IsOpen() || l.Phase == lease.Releasing {
		return CheckNotEnded(l, now)
	}
	refusal := g.checkAdoption(l)
	switch {
	case refusal != nil && refusal.Reason == diagnostic.OwnerMismatch && NeedsStop(l, now):
		return refusal // the lease's grace period has not elapsed
	case refusal != nil && l.Name != "" && l.IsDue(now):
		return newExpiredError(l) // any run may release it, and so free the name
	case refusal != nil && refusal.Reason != diagnostic.IDInUse:
		return refusal
	}
	return cmp.Or(CheckNotEnded(l, now), refusal)
}

// isHolder reports whether the caller's state contains the lease, or this operation was issued one of its holders.
// A holder that another owner has superseded does not count: it may be that of a rejected attempt.
func (g Acquire) isHolder(l lease.Lease) bool {
	holder := g.Caller.FindHolder(l.Ownership)
	return holder != "" && (g.Caller.Holder != "" || holder == l.Holder || MatchesOwner(l, g.Owner))
}

// checkAdoption compares the caller with an open lease.
func (g Acquire) checkAdoption(l lease.Lease) *diagnostic.Error {
	isHolder := g.isHolder(l)
	switch {
	case !isHolder && g.Replaces == "" && !MatchesOwner(l, g.Owner):
		mismatch := diagnostic.NewConflictError(l.ID, diagnostic.OwnerMismatch, "", "%w", &lease.OwnerMismatchError{Recorded: l.Owner, Caller: g.Owner})
		mismatch.Name = l.Name
		return mismatch
	case g.Pool.Name != l.Pool && (g.Pool.Name != "" || g.Fingerprint != ""):
		return diagnostic.NewConflictError(l.ID, diagnostic.IntentChanged, "", "the lease was created with another value of %s", lease.FieldPool)
	case g.Pool.Name == "" && g.Fingerprint != "" && g.Fingerprint != l.Fingerprint:
		return NewIntentChangedError(l.ID, l.Intent, g.Intent)
	case isHolder, g.IfExists != IfExistsFail, l.Phase != lease.Acquired, g.Replaces != "" && g.Replaces == l.Holder:
		return nil
	}
	subject, reason := "lease", diagnostic.IDInUse
	if l.Name != "" {
		subject, reason = "name", diagnostic.NameInUse
	}
	inUse := diagnostic.NewConflictError(l.ID, reason, "", `another Terraform object is the holder of the %s, and if_exists is "fail"`, subject)
	inUse.Name, inUse.ImportID = l.Name, string(l.ID)
	return inUse
}

// MatchesOwner reports whether a run whose state does not contain the lease may adopt or replace it.
// A fixed lease's ID identifies one operation wherever that is replayed, so its directory is ignored.
func MatchesOwner(l lease.Lease, caller lease.Owner) bool {
	if l.Owner.IsZero() {
		return !caller.Test
	}
	if l.Name == "" {
		caller.Directory = l.Owner.Directory
	}
	return caller == l.Owner
}

// CheckNotEnded returns why a lease can no longer be used or renewed, or nil.
func CheckNotEnded(l lease.Lease, now time.Time) *diagnostic.Error {
	switch {
	case l.Phase == lease.Released:
		return diagnostic.NewConflictError(l.ID, diagnostic.Retired, "", "the lease was released (%s) at %s, and an ID is used only once",
			l.Reason, formatTime(l.ReleasedAt))
	case l.Phase == lease.Releasing:
		return diagnostic.NewConflictError(l.ID, diagnostic.Retired, diagnostic.RemedyRelease, "the lease is being released, and an ID is used only once")
	case l.Phase.IsOpen() && l.IsOverdue(now) && !l.StopsAtDeadline():
		return newExpiredError(l)
	}
	return nil
}

func newExpiredError(l lease.Lease) *diagnostic.Error {
	return diagnostic.NewConflictError(l.ID, diagnostic.PastDeadline, diagnostic.RemedyRelease, "the lease's deadline passed at %s", formatTime(l.Deadline))
}

// NewIntentChangedError returns the conflict between a lease's intent and a requested one. Either is
// nil if only its fingerprint is known.
func NewIntentChangedError(id lease.ID, recorded, requested lease.Fields) *diagnostic.Error {
	var changed []string
	if recorded != nil && requested != nil {
		changed = recorded.ListChanged(requested)
	}
	message := "the lease was created with another value of " + strings.Join(changed, ", ")
	switch {
	case len(changed) == 0:
		message = "the configuration does not have the fingerprint that the lease was created with"
	case slices.Contains(changed, lease.FieldBackend):
		message = fmt.Sprintf("the lease was created on the backend %s, not %s", recorded[lease.FieldBackend], requested[lease.FieldBackend])
	}
	conflict := diagnostic.NewConflictError(id, diagnostic.IntentChanged, "", "%s", message)
	conflict.EnvChanged = slices.ContainsFunc(changed, func(name string) bool { return strings.HasSuffix(name, "."+lease.FieldEnv) })
	return conflict
}
