package engine

import (
	"context"
	"errors"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A Backend observes and acts on one kind of machine. Ordering, polling, retries and
// ownership belong to the [Engine]. It must be safe for concurrent use.
//
// A backend classifies its errors once: [BusyError] for work in progress, [MarkTransient] for a failure
// that may be temporary, [MarkDenied] for a refused credential, and a plain error for a permanent failure.
type Backend interface {
	// Scope requests the installation's identity, with no cache. An empty location means the
	// backend's default, here and in List.
	Scope(ctx context.Context, location lease.Location) (lease.Installation, error)

	// Prepare runs the preflight checks and waits for a concurrency slot. It allocates nothing.
	Prepare(ctx context.Context, intent lease.Intent) (PreparedCreate, error)

	// Precheck runs the checks of Prepare for a create that will follow a deletion. It allocates nothing.
	Precheck(ctx context.Context, request PrecheckRequest) error

	// ListReservations returns, with no request, what an intent of any kind reserves in this scope.
	ListReservations(intent lease.Fields) []lease.Reservation

	// Observe reports what is at the target, regardless of ownership, and changes nothing.
	// An error response or a partial one is an
	// error, never an empty observation. An empty observation does not prove absence.
	Observe(ctx context.Context, target Target) (Observation, error)

	// Find returns the machines that carry one lease ID or name, as List would, at a cost that does not grow
	// with the number of other machines. An unreadable machine is an error only if it could be the lease's.
	Find(ctx context.Context, query Query) ([]lease.Machine, error)

	// List returns every machine in the scope whose labels identify a lease. It populates Kind, Address,
	// Renamable, Location, Labels, Identity and Lock. An incomplete response is an error.
	List(ctx context.Context, location lease.Location) ([]lease.Machine, error)

	// ProveAbsent establishes that the target's machine does not exist, and describes the evidence. The
	// engine has just checked the scope, and its last observation returned nothing or another
	// machine. If no retry could produce a proof, the error wraps [lease.ErrUnprovable].
	ProveAbsent(ctx context.Context, target Target, last Observation) (lease.Proof, error)
}

// An UploadDeleter is a [Backend] whose [lease.Proof] can have Uploads.
type UploadDeleter interface {
	// DeleteUploads deletes the files that were uploaded for the target's attempt. It is safe to repeat.
	DeleteUploads(ctx context.Context, target Target) error
}

// A PrecheckRequest describes a create that replaces a lease.
type PrecheckRequest struct {
	// Intent may lack its environment and write-only values.
	Intent lease.Intent
	// Replaces will be released first, so what its machine occupies counts as free.
	Replaces lease.Lease
	// Download is set just before the deletion: the backend also fetches what the create needs, such as
	// an image. Without it, as in a plan, the backend changes nothing.
	Download bool
}

// NoReservations is embedded by a [Backend] whose intents reserve nothing.
type NoReservations struct{}

// ListReservations implements [Backend].
func (NoReservations) ListReservations(lease.Fields) []lease.Reservation { return nil }

// A Query selects the machines of one lease.
type Query struct {
	Location lease.Location
	ID       lease.ID
	// Name, if set, selects the machines whose [lease.LabelName] is its digest, in place of ID. Those
	// at an address that is assigned to another lease may be omitted.
	Name    lease.Name
	Project lease.Project
	// Pooled means that a machine which was claimed from a pool for Name must be found too.
	Pooled bool
	// Observed, if set, is an address at which the lease's own machine has just been observed. The result may omit it.
	Observed lease.Address
	// Age is [cache.Fresh] unless a list that is a few seconds old is acceptable.
	Age cache.Age
	// Assigned returns the addresses that the ledger's open leases have in this scope, a few seconds
	// ago at most. A backend that cannot filter by label need not read another lease's machine.
	Assigned func(ctx context.Context) (map[lease.Address]lease.ID, error)
}

// Label returns the label that the query's machines carry.
func (q Query) Label() (key, value string) {
	if q.Name != "" {
		return lease.LabelName, q.Name.Digest(q.Project)
	}
	return lease.LabelLease, string(q.ID)
}

// A PreparedCreate is a create that has passed its preflight.
type PreparedCreate struct {
	// SelectAddress selects a free address. If it is nil, the address is the lease's name.
	//
	// previous, if set, is the address of a rejected create of this lease, a copy of which may still
	// arrive. That address is reused unless the spec excludes it or another machine occupies it. While its
	// machine is, or may be, this lease's machine, the error is a [BusyError].
	SelectAddress func(ctx context.Context, previous lease.Address, used AddressUseFunc) (lease.Address, error)
	// Send sends the create request, exactly once: no layer below it may resend. The ID is optional.
	// The error is a [*lease.CreateFailure] if the request cannot have reached the backend, and a
	// [*lease.CreateErrorResponse] if it received an error response, whatever its text. Any other leaves the outcome unknown.
	Send func(ctx context.Context, metadata lease.CreateMetadata) (lease.OperationID, error)
	// Done, if set, releases the concurrency slot. It is called once, when the create has ended.
	Done func()
	// Warnings are reported to the user.
	Warnings []lease.Warning
	// Location, if set, is the location of the create, and overrides the spec's location.
	Location lease.Location
}

// An AddressUseFunc reports the ledger's usage of an address in the create's scope.
type AddressUseFunc func(ctx context.Context, address lease.Address) (AddressUse, error)

// An AddressUse contains the results of [Ledger.IsAddressUsed] and [Ledger.GetAddressReleaseTime].
type AddressUse struct {
	Used    bool
	FreedAt time.Time
}

// A Target specifies for a backend where a lease's machine is expected.
type Target struct {
	ID       lease.ID
	Nonce    lease.Nonce
	Scope    lease.Scope
	Location lease.Location
	Address  lease.Address
	// RequestedSpec contains the fields of the intent's spec, or none if the lease has only a fingerprint.
	RequestedSpec lease.Fields
	// Spec is set only for an acquisition's Observe. It also has the attributes that are not part of the intent.
	Spec lease.Spec
	// Identity is empty until the machine has been observed.
	Identity lease.Identity
	// OperationID is empty if the response to the create was lost.
	OperationID lease.OperationID
	// The create, if it was sent at all, arrived between these two times.
	SubmittedAt, SettledAt time.Time
	// Deadline is the lease's deadline, for a backend that restarts its timer when a machine boots. Zero means none.
	Deadline time.Time
	// HasErrorResponse means that the create received a [lease.CreateErrorResponse].
	HasErrorResponse bool
	// Acquired means that set-up has finished, so a machine that is not running has been stopped.
	Acquired bool
	// WasAcquired means that set-up had finished, also if the lease is now being released.
	WasAcquired bool
	// Releasing means that a delete may have been sent, by this process or another.
	Releasing bool
	// SkipReadiness means that the caller does not read Started, Ready or IPAddress, so no request is needed for them.
	SkipReadiness bool
}

// NewTarget returns the target of a lease's current attempt.
func NewTarget(l lease.Lease) Target {
	return Target{
		ID: l.ID, Nonce: l.Nonce, Scope: l.Scope, Location: l.Location, Address: l.Address, Identity: l.Identity,
		OperationID: l.OperationID, SubmittedAt: l.SubmittedAt, SettledAt: l.SettledAt(), Deadline: l.Deadline,
		HasErrorResponse: l.ErrorResponse != "", Releasing: l.Phase == lease.Releasing && l.Reason != lease.Vanished,
		Acquired: l.Phase == lease.Acquired, WasAcquired: l.WasAcquired(), RequestedSpec: l.Intent.ExtractNested(l.Kind),
	}
}

// An Observation is the result of one request for a target.
type Observation struct {
	lease.Observation
	// Handle is set if Machine is.
	Handle Handle
	// ExitLog is set if the machine's command has exited. It reads the last lines of its output, with
	// the machine's secrets removed.
	ExitLog func(ctx context.Context) (string, error)
}

// NewObservation is the observation of a machine.
func NewObservation(m lease.Machine, h Handle) Observation {
	return Observation{Observation: lease.Observation{Machine: &m}, Handle: h}
}

// A Handle acts on the machine of one observation. A change uses the backend's own precondition where
// it has one. The engine checks identity before each call, so a call that applies several changes must
// check it before each further one.
// A nil error means that a change was applied; [BusyError] means that none is possible yet.
type Handle interface {
	// Verify checks, with no request, the settings that must match before the machine is used.
	Verify(spec lease.Spec) error
	// Configure executes the next step towards Started. Each step is safe to repeat.
	Configure(ctx context.Context, intent lease.Intent) error
	// Delete executes the next step towards deletion. If that has finished it, the engine proceeds
	// directly to the proof of absence.
	Delete(ctx context.Context) (finished bool, err error)
	// Start starts a machine that is Stopped.
	Start(ctx context.Context) error
	// Stop executes the next step towards Stopped, for a machine without NativeExpiry whose lease has expired.
	// It shuts down gracefully, retains the machine's data, and forces the stop after a timeout.
	Stop(ctx context.Context) error
	// MoveDeadline is for a machine with NativeExpiry. A zero deadline means none; otherwise remaining is
	// the time until it, by the ledger's clock. It never recreates a machine that has expired. If the
	// server has no such request, the error wraps [lease.ErrCannotRenew].
	MoveDeadline(ctx context.Context, deadline time.Time, remaining time.Duration) error
}

// NoNativeExpiry is embedded by the handle of a machine that its backend never deletes automatically.
type NoNativeExpiry struct{}

// MoveDeadline implements [Handle].
func (NoNativeExpiry) MoveDeadline(context.Context, time.Time, time.Duration) error {
	return lease.ErrCannotRenew
}

// A RenewalRecorder is the [Handle] of a machine with RecordsRenewals, and replaces its MoveDeadline.
type RenewalRecorder interface {
	// RecordRenewal stores the renewal on the machine. The ledger has it already, so a machine that
	// cannot be changed, because of a lock or a missing permission, is not an error.
	RecordRenewal(ctx context.Context, renewal lease.RenewalRecord) error
}

// A ClaimRecorder is the [Handle] of a machine that can be pooled.
type ClaimRecorder interface {
	// RecordClaim applies one change, after which the machine's Labels have those of [lease.Name.ToLabels].
	// It updates machine to match.
	RecordClaim(ctx context.Context, project lease.Project, name lease.Name, machine *lease.Machine) error
}

// NoStop is embedded by the handle of a machine with NativeExpiry, which is deleted at its deadline.
type NoStop struct{}

// Stop implements [Handle].
func (NoStop) Stop(context.Context) error { return errors.ErrUnsupported }

type sendWindowKey struct{}

// WithSendWindow describes how long a create may take to establish a connection. After that it must not
// be sent, since it could arrive after the settle time.
func WithSendWindow(ctx context.Context, window time.Duration) context.Context {
	return context.WithValue(ctx, sendWindowKey{}, window)
}

// GetSendWindow returns the window that [WithSendWindow] set.
func GetSendWindow(ctx context.Context) (time.Duration, bool) {
	window, ok := ctx.Value(sendWindowKey{}).(time.Duration)
	return window, ok
}
