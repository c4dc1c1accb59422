package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"net/url"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A vmidUsage is the guest at the VMID of a create that got an error response. A gateway may have repeated
// the request, so a duplicate request may have created the guest.
type vmidUsage struct {
	// guest is nil if the VMID is free, or hidden.
	guest  *guest
	hidden bool
	// duplicate is a running task that could belong to a duplicate request, if any.
	duplicate task
}

// readVMIDUsage reads the tasks first: a pool's privileges apply to a new guest by the time its task ends.
func (c *cluster) readVMIDUsage(ctx context.Context, t engine.Target, ref guestRef) (vmidUsage, error) {
	duplicate, tasksErr := c.findCreateTask(ctx, t, "", ref)
	g, err := c.locateGuest(ctx, ref)
	if isHidden(err) {
		return vmidUsage{hidden: true, duplicate: duplicate}, tasksErr
	}
	return vmidUsage{guest: g, duplicate: duplicate}, cmp.Or(err, tasksErr)
}

// isOwnershipUnknown reports whether the VMID's guest has no marker yet, or a running task may be creating it.
func (o vmidUsage) isOwnershipUnknown() bool {
	if o.guest != nil {
		return o.guest.isUnmarkedStub()
	}
	return o.duplicate.isRunning()
}

// awaitsProof reports whether the target's create got an error response, and no guest has been observed since.
func awaitsProof(t engine.Target) bool {
	return t.HasErrorResponse && !t.Releasing && len(t.Identity) == 0
}

// observeExistingGuest observes a create that got an error response, or whose task failed with conflictErr.
// The engine uses a failure only when the machine is not the lease's own.
func (c *cluster) observeExistingGuest(ctx context.Context, t engine.Target, ref guestRef, conflictErr error) (engine.Observation, error) {
	if err := c.checkQuorum(ctx); err != nil {
		return engine.Observation{}, err
	}
	existing, err := c.readVMIDUsage(ctx, t, ref)
	if err != nil {
		return engine.Observation{}, err
	}
	if existing.guest != nil {
		existing.guest.unbound = true
	}
	observed, err := existing.guest.buildObservation(ctx)
	switch m := observed.Machine; {
	case m != nil && !existing.isOwnershipUnknown() && m.Labels.Marker().Nonce != t.Nonce:
		m.Lock = "" // no copy of this create can succeed now, so there is nothing to wait for
	case existing.duplicate.isRunning():
		observed.Creating = existing.duplicate.describeRunningTask(ref)
	}
	if conflictErr != nil && !existing.isOwnershipUnknown() {
		observed.Failure = &lease.CreateFailure{Err: conflictErr, Retryable: true, Collided: decodeCreateOperation(t.OperationID).conflict == ""}
	}
	return observed, err
}

// proveExistingGuestHidden runs after an error response if the VMID has just been reported in use. If a duplicate request had allocated
// it, its task would still run or its guest would be visible.
func (c *cluster) proveExistingGuestHidden(ctx context.Context, t engine.Target, ref guestRef) (string, error) {
	switch existing, err := c.readVMIDUsage(ctx, t, ref); {
	case err != nil:
		return "", err
	case !existing.hidden || existing.isOwnershipUnknown():
		return "", errVMIDJustAllocated
	}
	return fmt.Sprintf("the cluster has quorum, and VMID %d is held by a guest that the credential may not read", ref.vmid), nil
}

// An otherCopy is the evidence in the task history that a gateway repeated a create whose task failed.
type otherCopy int

const (
	noOtherCopy otherCopy = iota
	// possibleOtherCopy is a create that has not failed, and may be for the VMID. Its guest may have been deleted since.
	possibleOtherCopy
	// certainOtherCopy created a guest at the VMID, and had not ended when the failed task started.
	certainOtherCopy
)

// findOtherCopy returns an [engine.BusyError] while another task is creating a guest at the VMID.
func (c *cluster) findOtherCopy(ctx context.Context, t engine.Target, failedTask task, vmid number) (otherCopy, error) {
	// These times use the node's clock, which may differ from the ledger's.
	startTime, settleSeconds := failedTask.UPID.startTime(), int64(t.SettledAt.Sub(t.SubmittedAt).Seconds())
	filter := "&vmid=" + url.QueryEscape(failedTask.ID) + "&typefilter=" + failedTask.UPID.taskType()
	tasks, err := c.api.listTaskHistory(ctx, failedTask.UPID.node(), startTime-settleSeconds, filter)
	evidence := noOtherCopy
	for _, other := range tasks {
		if other.UPID == failedTask.UPID || other.hasFailed() && !other.isRunning() || int64(other.Started) > startTime+settleSeconds {
			continue
		}
		switch created := c.readCreatedVMID(ctx, other); {
		case created == vmid.String() && other.hasSucceeded() && int64(other.Ended) >= startTime:
			return certainOtherCopy, nil
		case created == vmid.String() && other.isRunning():
			return possibleOtherCopy, engine.NewBusyError("task %s is still creating VMID %d", other.UPID, vmid)
		case created == vmid.String(), created == "":
			evidence = possibleOtherCopy
		}
	}
	return evidence, err
}
