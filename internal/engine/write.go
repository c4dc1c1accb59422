package engine

import (
	"context"
	"errors"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// invalidatingEvents are those after which the lease and the backend must be read again.
var invalidatingEvents = []lease.EventKind{
	lease.EventSubmit, lease.EventConfirm, lease.EventResponse, lease.EventReject, lease.EventResumeAttempt,
	lease.EventRenew, lease.EventEndStop,
}

// commitEvent is the only write to the ledger. A commit that returns an error may have succeeded, so the
// caller reads the lease again if committed is false.
func (op *operation) commitEvent(ctx context.Context, action reconcile.Action) (committed bool) {
	event := action.Event
	if event.Kind == lease.EventSubmit {
		op.create.submittedAt, op.progress.VerifiedAttempt = op.Clock.Now(), op.progress.Create.Nonce
	}
	commitTime, err := op.Ledger.Now(ctx)
	if err != nil {
		op.handleLedgerError(ctx, err)
		return false
	}
	if !action.ValidUntil.IsZero() && !commitTime.Before(action.ValidUntil) {
		return false
	}
	next, err := op.lease.Apply(event, commitTime)
	if err == nil && op.ValidateCommit != nil {
		err = op.ValidateCommit(next)
	}
	if err != nil {
		op.observed.Abort = err
		return false
	}
	next.ErrorResponse, next.UnprovableReason = op.sanitizeMessage(next.ErrorResponse), op.sanitizeMessage(next.UnprovableReason)
	change := Change{Lease: next, Annotation: Annotation{
		Event: event.Kind, Cause: op.cause, Note: op.sanitizeMessage(event.Note), Comment: op.Comment, Actor: op.Actor,
	}}
	if event.Kind == lease.EventSubmit {
		change.CheckReservations = op.create.checkReservations
	}
	if event.Kind == lease.EventSubmit || event.Kind == lease.EventResumeAttempt {
		change.SlotKey, change.CheckQuota = op.slotKey, func(quota lease.Quota) error { return reconcile.CheckQuota(quota, op.slotKey) }
	}

	if change.CheckQuota != nil && next.IsIdle() {
		change.CheckPool = func(pool lease.Pool, unclaimedCount int) error {
			return reconcile.CheckPoolSize(pool, unclaimedCount, next)
		}
	}

	err = op.Ledger.Commit(ctx, change)
	switch violation, violated := errors.AsType[*lease.ConstraintError](err); {
	case violated:
		op.progress.Violation, op.progress.Prerequisites = violation, nil
		if violation.Constraint == lease.UniqueAddress {
			op.progress.ConflictingAddresses = append(op.progress.ConflictingAddresses, next.Address)
		}
	case errors.Is(err, ErrStale):
	case diagnostic.HasCode(err, diagnostic.CodeQuota):
		op.hasLeaseLimit.Store(true)
		op.observed.Abort = err
	case errors.Is(err, lease.ErrPoolFull):
		op.observed.Abort = err
	case err != nil:
		op.handleLedgerError(ctx, err)
	default:
		next.Revision++
		op.log.Debug("transition", "event", event.Kind, "from", op.lease.Phase, "to", next.Phase, "revision", next.Revision)
		op.log.Info(change.Note, "phase", next.Phase, "address", next.Address)
		op.recordCommit(action, next, commitTime)
	}
	return err == nil
}

// recordCommit updates the operation's progress after an acknowledged commit.
func (op *operation) recordCommit(action reconcile.Action, next lease.Lease, commitTime time.Time) {
	progress := &op.progress
	progress.Violation = nil
	switch action.Event.Kind {
	case lease.EventRenew:
		progress.Renewed, op.renewedAt = true, commitTime
	case lease.EventClaim:
		// The complete marker and identity have just matched, so a finished machine needs no search for duplicates.
		if progress.Claimed = true; next.Phase == lease.Acquired {
			progress.VerifiedAttempt = next.Nonce
		}
	case lease.EventEndRenewal:
		progress.DeadlineSentFor = next.RenewedAt
	default:
	}
	if next.Nonce == progress.Create.Nonce {
		progress.Create.Durable = true
		if failure, rejected := errors.AsType[*lease.CreateFailure](action.Cause); rejected {
			progress.Create.Failure = failure
		}
	}
	op.waiter.reset()
	op.setLease(next)
}

// changeMachine applies one change to the machine that was just observed.
func (op *operation) changeMachine(ctx context.Context, kind reconcile.ActionKind) (deleted bool, err error) {
	op.lastChange = kind
	switch handle := op.observation.Handle; kind {
	case reconcile.Configure:
		err = handle.Configure(ctx, op.intent)
	case reconcile.Start:
		err = handle.Start(ctx)
		op.progress.Started = err == nil
	case reconcile.Stop:
		op.progress.StopSent = true
		err = handle.Stop(ctx)
	case reconcile.MoveDeadline:
		if recorder, ok := handle.(RenewalRecorder); ok {
			err = recorder.RecordRenewal(ctx, lease.RenewalRecord{RenewedAt: op.lease.RenewedAt, Deadline: op.lease.Deadline})
		} else {
			err = handle.MoveDeadline(ctx, op.lease.Deadline, op.lease.Deadline.Sub(op.now))
		}
		if err == nil {
			op.progress.DeadlineSentFor = op.lease.RenewedAt
		}
	case reconcile.DeleteUploads:
		err = op.deleteUploads(ctx)
	default:
		deleted, err = handle.Delete(ctx)
	}
	if err != nil {
		return false, err
	}
	op.progress.ChangeCount++
	op.waiter.reset()
	if deleted {
		op.observed, op.observation = reconcile.ObservedState{Depth: reconcile.AtAddress}, Observation{}
	}
	return deleted, nil
}

func (op *operation) deleteUploads(ctx context.Context) error {
	backend, err := op.openBackend(op.lease.ID, op.lease.Kind)
	if err != nil {
		return err
	}
	deleter, ok := backend.(UploadDeleter)
	if !ok {
		return errors.ErrUnsupported
	}
	return deleter.DeleteUploads(ctx, NewTarget(op.lease))
}
