package lease

import "time"

// A State contains the outputs in Terraform's state from which a lease can be rebuilt. They
// are attributes rather than private state, because a tainted replace loses the latter.
type State struct {
	ID           ID            `json:"id"`
	Project      Project       `json:"project"`
	Backend      Kind          `json:"backend"`
	Status       Status        `json:"status"`
	Reason       ReleaseReason `json:"release_reason,omitempty"`
	Fingerprint  Fingerprint   `json:"fingerprint"`
	Scope        Scope         `json:"scope"`
	ScopeDetails ScopeDetails  `json:"scope_details,omitempty"`
	Location     Location      `json:"location,omitempty"`
	Address      Address       `json:"address"`
	Nonce        Nonce         `json:"nonce"`
	Identity     Identity      `json:"identity,omitempty"`
	Holder       Holder        `json:"holder"`
	SubmittedAt  time.Time     `json:"submitted_at"`
	SettledAt    time.Time     `json:"settled_at"`
	ExpiresAt    time.Time     `json:"expires_at,omitzero"`
	RenewedAt    time.Time     `json:"renewed_at,omitzero"`
	AcquiredAt   time.Time     `json:"acquired_at,omitzero"`
	ReleasedAt   time.Time     `json:"released_at,omitzero"`
}

// A PrivateState contains the fields that a merge needs and no attribute exposes. A state of an earlier release has none.
type PrivateState struct {
	Owner            Owner `json:"owner,omitzero"`
	DeadlineRevision int64 `json:"deadline_revision,omitempty"`
	SettingsRevision int64 `json:"settings_revision,omitempty"`
	Imported         bool  `json:"imported,omitempty"`
}

// ToState returns the parts of the lease that Terraform stores.
func (l Lease) ToState(status Status) (State, PrivateState) {
	state := State{
		ID: l.ID, Project: l.Project, Backend: l.Kind, Status: status, Reason: l.Reason, Fingerprint: l.Fingerprint,
		Scope: l.Scope, ScopeDetails: l.ScopeDetails, Location: l.Location, Address: l.Address, Nonce: l.Nonce,
		Identity: l.Identity, Holder: l.Holder,
		SubmittedAt: l.SubmittedAt.UTC(), SettledAt: l.SettledAt().UTC(), ExpiresAt: l.Deadline.UTC(),
		RenewedAt: l.RenewedAt.UTC(), AcquiredAt: l.AcquiredAt.UTC(), ReleasedAt: l.ReleasedAt.UTC(),
	}
	return state, PrivateState{
		Owner: l.Owner, DeadlineRevision: l.DeadlineRevision, SettingsRevision: l.SettingsRevision,
		Imported: l.Imported,
	}
}

// ToLease is the inverse of [Lease.ToState]. The caller adds the fields that the configuration and the backend's
// kind determine: Intent, NativeExpiry and, for a named lease, Name, Settings and TTL.
func (s State) ToLease(private PrivateState) Lease {
	l := Lease{
		ID: s.ID, Project: s.Project, SettingsRevision: private.SettingsRevision,
		AcquiredAt: s.AcquiredAt, Imported: private.Imported,
		Attempt: Attempt{
			Kind: s.Backend, Fingerprint: s.Fingerprint, Scope: s.Scope, ScopeDetails: s.ScopeDetails,
			Location: s.Location, Address: s.Address, Nonce: s.Nonce, Identity: s.Identity,
			SubmittedAt: s.SubmittedAt, SettleTime: s.SettledAt.Sub(s.SubmittedAt), Deadline: s.ExpiresAt,
		},
		Renewal:   Renewal{RenewedAt: s.RenewedAt, DeadlineRevision: private.DeadlineRevision},
		Ownership: Ownership{Owner: private.Owner, Holder: s.Holder},
		Outcome:   Outcome{Reason: s.Reason, ReleasedAt: s.ReleasedAt},
	}
	return l.withImpliedPhase(s.Status)
}
