package engine

import (
	"cmp"
	"slices"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// A dryRunState records what a dry run has simulated.
type dryRunState struct {
	// planned is the first simulated action.
	planned *reconcile.Action
	// deleted is the machine whose deletion was simulated.
	deleted *lease.Machine
}

// isSimulated reports whether a dry run must not execute the action: a write, or a wait for a release.
func (op *operation) isSimulated(action reconcile.Action) bool {
	if action.Kind == reconcile.Wait {
		return op.observed.Err == nil && (op.dryRun.planned != nil || op.lease.Phase == lease.Releasing)
	}
	return slices.Contains([]reconcile.ActionKind{
		reconcile.Commit, reconcile.Start, reconcile.Stop, reconcile.MoveDeadline, reconcile.Delete, reconcile.DeleteUploads,
	}, action.Kind)
}

// simulateAction applies an action's expected effect to the lease and the observed state, in memory. The
// outcome of a wait cannot be predicted, so that finishes the dry run.
func (op *operation) simulateAction(action reconcile.Action) (finished bool) {
	op.dryRun.planned = cmp.Or(op.dryRun.planned, &action)
	switch machine := op.observed.Owned; action.Kind {
	case reconcile.Wait:
		return true
	case reconcile.Commit:
		next, err := op.lease.Apply(action.Event, op.now)
		op.observed.Abort = err
		op.recordCommit(action, next, op.now)
		return err == nil && action.IsFinal
	case reconcile.Start, reconcile.Stop:
		op.progress.Started = action.Kind == reconcile.Start
		machine.Stopped, machine.Ready = !op.progress.Started, op.progress.Started
	case reconcile.MoveDeadline:
		machine.Deadline, op.progress.DeadlineSentFor = op.lease.Deadline, op.lease.RenewedAt
	default:
		op.dryRun.deleted = machine
		op.observed = reconcile.ObservedState{
			Depth: reconcile.ByLeaseID, Installation: op.observed.Installation, Proof: &lease.Proof{Evidence: "dry run"},
		}
	}
	op.lastChange = action.Kind
	op.progress.ChangeCount++
	return false
}
