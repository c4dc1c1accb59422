package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

const (
	// sendTimeout exceeds Proxmox's and Daytona's own 30 seconds, and fits in the default settle time.
	sendTimeout = time.Minute
	// interruptDelay lets an interrupted run receive and record the response to its create, so that
	// the lease can be resumed and does not fail with lease_uncertain.
	interruptDelay = 5 * time.Second
)

// A pendingCreate is the I/O side of [reconcile.CreateProgress].
type pendingCreate struct {
	PreparedCreate
	checkReservations func(other lease.Lease) error
	// submittedAt is when the submit time was requested, by this process's clock.
	submittedAt time.Time
}

// getAge counts wall time too, because the monotonic clock stops while the host is suspended.
func (c pendingCreate) getAge(now time.Time) time.Duration {
	return max(now.Sub(c.submittedAt), now.Round(0).Sub(c.submittedAt))
}

// observePreflight prepares a create, and finds the machines that carry the target's lease ID or name.
func (op *operation) observePreflight(ctx context.Context, backend Backend, target lease.Lease) error {
	op.releaseSlot()
	if err := op.checkQuota(ctx); err != nil {
		return err
	}
	op.intent.TTL = cmp.Or(op.intent.TTL, op.progress.Policy.DefaultTTL) // the goal's fingerprint is already computed, so it is unaffected
	prepared, err := backend.Prepare(ctx, op.intent)
	if err != nil {
		return err
	}
	op.create.PreparedCreate, op.create.checkReservations = prepared, newReservationCheck(backend, op.intent)
	op.progress.Create, op.progress.CanSelectAddress = reconcile.CreateProgress{Nonce: lease.NewNonce()}, prepared.SelectAddress != nil
	op.addWarnings(prepared.Warnings)

	observed := &op.observed
	*observed = reconcile.ObservedState{Depth: reconcile.Preflight, Location: prepared.Location}
	if prepared.SelectAddress == nil {
		observed.FreeAddress = lease.Address(target.ID.MachineName())
	}
	if observed.Installation, err = op.getInstallation(ctx, backend, target.Site(), cache.Cached); err != nil {
		return err
	}
	target.Scope = observed.Installation.Scope
	return op.observeName(ctx, backend, target, op.lease.FindPreviousAddress(target.Scope) != "")
}

// observeName adds the machines that carry the target's name, or else its lease ID, to the observed state.
func (op *operation) observeName(ctx context.Context, backend Backend, target lease.Lease, fresh bool) error {
	observed := &op.observed
	machines, err := findMachines(ctx, backend, target, op.newQuery(target, fresh))
	if err != nil {
		return err
	}
	for _, machine := range machines {
		if id := machine.Labels.Marker().ID; id != target.ID && id.IsValid() {
			other, err := op.readLease(ctx, id)
			if err != nil {
				return wrapLedgerError(id, err)
			}
			if other.Phase != lease.Unrecorded {
				observed.NameMatches = append(observed.NameMatches, reconcile.NameMatch{Machine: machine, Lease: other})
				continue
			}
		}
		op.addOtherMachine(op.lease, machine)
	}
	observed.NameSearched = true
	return nil
}

// selectAddress prefers the target's address, if it has one.
func (op *operation) selectAddress(ctx context.Context, target lease.Lease) (err error) {
	op.observed.FreeAddress, err = op.create.SelectAddress(ctx, target.Address, func(ctx context.Context, address lease.Address) (AddressUse, error) {
		used, err := op.Ledger.IsAddressUsed(ctx, target.Scope, address)
		use := AddressUse{Used: used}
		if used {
			use.FreedAt, err = op.Ledger.GetAddressReleaseTime(ctx, target.Scope, address)
		}
		return use, wrapLedgerError(target.ID, err)
	})
	return err
}

// newReservationCheck returns a [Change] CheckReservations, or nil if the intent reserves nothing.
func newReservationCheck(backend Backend, intent lease.Intent) func(other lease.Lease) error {
	reservations := backend.ListReservations(intent.Fields())
	if len(reservations) == 0 {
		return nil
	}
	return func(other lease.Lease) error {
		for _, reservation := range backend.ListReservations(other.Intent) {
			if slices.Contains(reservations, reservation) {
				return &lease.ConstraintError{Constraint: lease.UniqueReservation, Value: string(reservation), Other: other}
			}
		}
		return nil
	}
}

// sendCreate sends the one create request of an attempt.
func (op *operation) sendCreate(ctx context.Context) {
	if ctx.Err() != nil {
		return
	}
	create := &op.progress.Create
	create.Sent, op.lastChange = true, reconcile.Send
	ctx, stop := withDelayedCancel(ctx, interruptDelay)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()

	id, err := op.create.Send(WithSendWindow(ctx, op.lease.SettleTime/4), op.lease.CreateMetadata(op.intent.Slug))
	op.progress.CreateInProgress = err == nil
	response, responded := errors.AsType[*lease.CreateErrorResponse](err)
	switch failure, failed := errors.AsType[*lease.CreateFailure](err); {
	case responded:
		create.ErrorResponse = response
	case failed:
		create.Failure = failure
	case err != nil:
		create.Err = err
		op.log.Warn("the create's outcome is unknown; searching for its marker", "error", op.redactError(err).Error())
	default:
		create.OperationID = id
	}
}

// setLease also releases the concurrency slot once the lease's phase indicates that the create has ended.
func (op *operation) setLease(l lease.Lease) {
	op.lease = l
	if l.Nonce != op.progress.Create.Nonce || l.Phase != lease.Submitted {
		op.releaseSlot()
	}
}

func (op *operation) releaseSlot() {
	if op.create.Done != nil {
		op.create.Done()
	}
	op.create.Done = nil
}

// clearFailedCreate resets progress.Create after the retry delay, which allows the next attempt.
func (op *operation) clearFailedCreate() {
	if op.progress.Create.Failure != nil && op.lease.Phase != lease.Submitted {
		op.progress.Create = reconcile.CreateProgress{}
		op.progress.FailedCreateCount++
	}
}
