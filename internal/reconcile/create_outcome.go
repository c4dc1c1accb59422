package reconcile

import (
	"errors"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Abandon records the outcome of an aborted acquisition's own create, and sends no backend request.
type Abandon struct{ backendGoal }

func (Abandon) decide(s step) Action {
	switch {
	case s.isCreateUnsent():
		return rejectAttempt(&lease.CreateFailure{Err: errors.New("not sent: the run ended first")})
	case s.isResponseUnrecorded():
		return s.recordResponse()
	}
	return newDoneAction()
}

// isCreateUnsent reports whether this operation committed the attempt, and has yet to send its create.
func (s step) isCreateUnsent() bool {
	return s.Phase == lease.Submitted && s.Nonce == s.progress.Create.Nonce && !s.progress.Create.Sent
}

// isResponseUnrecorded reports whether only this operation has the outcome of the attempt's create.
func (s step) isResponseUnrecorded() bool {
	create := s.progress.Create
	responded := (create.OperationID != "" || create.ErrorResponse != nil) && !s.HasResponse() && s.Phase.IsOpen() && !s.IsIdentified()
	return s.Nonce == create.Nonce && (responded || create.Failure != nil && s.Phase == lease.Submitted)
}

func (s step) recordResponse() Action {
	create := s.progress.Create
	switch response := create.ErrorResponse; {
	case create.Failure != nil:
		return rejectAttempt(create.Failure)
	case response != nil:
		return newCommitAction(lease.EventResponse, func(l *lease.Lease, _ time.Time) { l.ErrorResponse, l.Collided = response.Error(), response.Collided },
			"the create was refused: %v", response)
	}
	return newCommitAction(lease.EventResponse, func(l *lease.Lease, _ time.Time) { l.OperationID = create.OperationID },
		"the create was accepted as %s", create.OperationID)
}

// hasErrorResponse reports whether the create received an error response, and may still have created a machine.
func (s step) hasErrorResponse() bool { return s.Phase == lease.Submitted && s.ErrorResponse != "" }

// isCollisionAmbiguous reports whether a create that collided must count as lost. It may have collided with
// a gateway's first copy, whose machine may since have been deleted. Only the sender observes soon enough
// to exclude that.
func (s step) isCollisionAmbiguous(collided bool) bool {
	withOtherAttempt := slices.ContainsFunc(slices.Concat(s.observed.Orphans, s.observed.Duplicates),
		func(machine lease.Machine) bool { return machine.Address == s.Address })
	return collided && !withOtherAttempt && s.progress.Create.Nonce != s.Nonce
}

// isCreateFailureLikely reports whether the create has failed, or a proof of absence would confirm that it has.
func (s step) isCreateFailureLikely() bool {
	return s.observed.CreateFailure != nil || s.hasErrorResponse() && s.observed.IsAddressEmpty() && !s.isCollisionAmbiguous(s.Collided)
}

// confirmCreateFailure rejects the attempt. Its request has had a response, so the settle time does not apply.
func (s step) confirmCreateFailure() Action {
	switch {
	case s.observed.CreateFailure != nil:
		return rejectAttempt(s.observed.CreateFailure)
	case s.observed.Proof == nil:
		return s.proveAbsent()
	}
	failure := lease.CreateFailure{Err: errors.New(s.ErrorResponse)}
	if create := s.progress.Create; create.Nonce == s.Nonce && create.ErrorResponse != nil {
		failure = lease.CreateFailure(*create.ErrorResponse)
	}
	failure.Retryable = failure.Retryable || len(s.observed.Orphans) > 0 // the retry resumes the orphan's attempt
	return rejectAttempt(&failure)
}

// rejectAttempt returns an action whose Cause is the failure.
func rejectAttempt(failure *lease.CreateFailure) Action {
	action := newCommitAction(lease.EventReject, func(l *lease.Lease, _ time.Time) {
		if l.HasResponse() {
			l.ArchiveAttempt()
		}
	}, "nothing was allocated: %v", failure)
	action.Cause = failure
	return action
}
