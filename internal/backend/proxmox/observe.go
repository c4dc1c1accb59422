package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A createOperation is a create's task, and the guest's target node if that differs.
type createOperation struct {
	task   upid
	target string
	// conflict is only decoded. The first release wrote it instead of task and target after an error response.
	conflict string
}

const (
	operationTarget   = " for "
	operationConflict = "a clash: "
)

func (o createOperation) encode() lease.OperationID {
	return lease.OperationID(strings.TrimSuffix(string(o.task)+operationTarget+o.target, operationTarget))
}

func decodeCreateOperation(text lease.OperationID) createOperation {
	if conflict, found := strings.CutPrefix(string(text), operationConflict); found {
		return createOperation{conflict: conflict}
	}
	task, target, _ := strings.Cut(string(text), operationTarget)
	return createOperation{task: upid(task), target: target}
}

// Observe sends three requests for a bound guest: its config, its status and its addresses.
func (c *cluster) Observe(ctx context.Context, t engine.Target) (engine.Observation, error) {
	vmid, err := parseVMID(t.Address)
	if err != nil {
		return engine.Observation{}, err
	}
	ref := guestRef{kind: c.kind, node: string(t.Location), vmid: vmid}
	if len(t.Identity) == 0 {
		observed, err := c.observeCreate(ctx, t, ref)
		return observed, withNodeAdvice(err)
	}
	g, err := c.locateGuest(ctx, ref)
	if isHidden(err) {
		err = c.classifyHiddenError(ctx, ref, err)
	}
	if err != nil {
		return engine.Observation{}, withNodeAdvice(err)
	}
	if g != nil {
		g.acquired, g.skipReadiness, g.spec, g.recordedNode = t.Acquired, t.SkipReadiness, t.Spec, ref.node
	}
	observed, err := g.buildObservation(ctx)
	if observed.Machine != nil {
		observed.Machine.Stopped = t.Acquired && (!g.running || g.isPaused()) && !g.isUnfinished() && !g.config.isEnabled("template")
	}
	return observed, err
}

// observeCreate reads the task before the guest, because even an unlocked guest is removed again
// if its task later fails.
func (c *cluster) observeCreate(ctx context.Context, t engine.Target, ref guestRef) (engine.Observation, error) {
	operation := decodeCreateOperation(t.OperationID)
	if operation.conflict != "" {
		return c.observeExistingGuest(ctx, t, ref, errors.New(operation.conflict))
	}
	if awaitsProof(t) {
		return c.observeExistingGuest(ctx, t, ref, nil)
	}
	create, tasksErr := c.findCreateTask(ctx, t, operation.task, ref)
	if create.isRunning() {
		return engine.Observation{Observation: lease.Observation{Creating: create.describeRunningTask(ref)}}, nil
	}
	if create.UPID != "" && tasksErr != nil {
		return engine.Observation{}, tasksErr // the task may have failed, after creating a guest that appears complete
	}
	var taskErr error
	killed := c.api.wasKilled(ctx, create)
	if create.hasFailed() && !killed {
		taskErr = c.api.newTaskError(fmt.Sprintf("creating %s %d", ref.kind.noun, ref.vmid), operation.task, create)
	}
	if errorMatches(taskErr, vmidConflict) {
		return c.observeExistingGuest(ctx, t, ref, taskErr)
	}
	if errorMatches(taskErr, volumeExists) {
		c.blockedVMIDs.Store(ref.vmid, true) // a delayed copy of the create would also fail at this VMID
	}
	if taskErr != nil {
		// Only a view with quorum proves that no guest of the task remains.
		if err := c.checkQuorum(ctx); err != nil {
			return engine.Observation{}, err
		}
	}
	ref.node = cmp.Or(operation.target, ref.node)
	g, err := c.locateGuest(ctx, ref)

	var failure *lease.CreateFailure
	if taskErr != nil && (g == nil || !g.isUnmarkedStub()) { // the failed task may have created the stub
		failure = &lease.CreateFailure{Err: taskErr, Retryable: errorMatches(taskErr, lockContention)}
		if g != nil && g.toMachine().Labels.Marker().Nonce != t.Nonce {
			return c.observeExistingGuest(ctx, t, ref, taskErr)
		}
		var other otherCopy
		if err == nil {
			other, err = c.findOtherCopy(ctx, t, create, ref.vmid)
		}
		if failure.Collided = other != noOtherCopy; g != nil && other == certainOtherCopy {
			taskErr, failure = nil, nil // the guest is that copy's
		}
	}
	if g != nil {
		g.spec = t.Spec
		if g.createErr, g.unbound = taskErr, true; killed {
			g.createErr = fmt.Errorf("the worker of the task %s was killed, so its disks, pool or SSH keys may be missing", operation.task)
		}
	}
	if g == nil {
		err = cmp.Or(err, tasksErr) // a clone that has just started is visible only in its task
	}
	if err != nil {
		return engine.Observation{}, err
	}
	observed, err := g.buildObservation(ctx)
	observed.Failure, observed.Abandoned = failure, killed
	return observed, err
}

func (t task) describeRunningTask(ref guestRef) string {
	return fmt.Sprintf("task %s is still running, and may be creating %s %d", t.UPID, ref.kind.noun, ref.vmid)
}

// findCreateTask returns the create's recorded task, or else a running task that could belong to the create. If the
// recorded task's outcome could not be read, the error is returned with that task's UPID.
func (c *cluster) findCreateTask(ctx context.Context, t engine.Target, recordedUPID upid, ref guestRef) (task, error) {
	var readErr error
	if recordedUPID.node() != "" {
		switch recordedTask, err := c.api.readTask(ctx, recordedUPID); {
		case err == nil:
			return recordedTask, nil
		case getHTTPStatus(err) != http.StatusBadRequest && getHTTPStatus(err) != http.StatusForbidden: // 400: the task is no longer in the history
			readErr = err
		}
	}
	node := cmp.Or(recordedUPID.node(), ref.node)
	if node == "" {
		return task{}, nil
	}
	activeTasks, err := c.api.listActiveTasks(ctx, node, "")
	for _, candidate := range activeTasks {
		if candidate.UPID == recordedUPID || recordedUPID == "" && c.mayCreateGuest(ctx, candidate, ref.vmid, t) {
			return task{UPID: candidate.UPID, Status: "running"}, nil
		}
	}
	if readErr != nil {
		return task{UPID: recordedUPID}, readErr
	}
	return task{}, err
}

var cloneLogLine = regexp.MustCompile(`^creating a clone of \w+ \d+ with ID (\d+)`)

// mayCreateGuest is true unless the task is known to be for another guest.
func (c *cluster) mayCreateGuest(ctx context.Context, candidate task, vmid number, t engine.Target) bool {
	taskType := candidate.UPID.taskType()
	isCloneInSettleTime := taskType == c.kind.cloneTask && int64(candidate.Started) <= t.SettledAt.Unix()
	if taskType != c.kind.createTask && !isCloneInSettleTime {
		return false
	}
	created := c.readCreatedVMID(ctx, candidate)
	return created == "" || created == vmid.String()
}

// readCreatedVMID returns the VMID of the guest of a create or clone task, or "" if that is unknown. A clone is
// listed under its source, and only the logs of recent releases name the new guest.
func (c *cluster) readCreatedVMID(ctx context.Context, create task) string {
	if create.UPID.taskType() == c.kind.createTask {
		return create.ID
	}
	lines, _ := c.api.readTaskLog(ctx, create.UPID, 10) // an unreadable log names no guest
	for _, line := range lines {
		if match := cloneLogLine.FindStringSubmatch(line); match != nil {
			return match[1]
		}
	}
	return ""
}

// buildObservation adds the status and the address to a guest that may belong to a lease. g may be nil.
func (g *guest) buildObservation(ctx context.Context) (_ engine.Observation, err error) {
	if g == nil {
		return engine.Observation{}, nil
	}
	m := g.toMachine()
	if g.isUnfinished() || m.Labels[lease.LabelNonce] == "" {
		m.NotReadyReason = m.Lock
		return engine.NewObservation(m, g), nil
	}
	if g.powerState, err = g.readPowerState(ctx); err != nil {
		return engine.Observation{}, err
	}
	switch {
	case g.isPaused():
		m.NotReadyReason = fmt.Sprintf("%s is suspended (QEMU status %s)", g.guestRef, g.qmpStatus)
	case g.hasCrashed():
		m.NotReadyReason, m.Started, m.Terminal = fmt.Sprintf("%s has crashed (QEMU status %s)", g.guestRef, g.qmpStatus), true, true
		m.Fault = &lease.Warning{Code: "vm_crashed", Message: fmt.Sprintf("%s. Run `qm stop %d` and `qm start %[2]d` on that node, or replace the lease.", m.NotReadyReason, g.vmid)}
	case g.skipReadiness:
	case g.running:
		hasUpload, err := g.hasPendingUpload(ctx)
		if err != nil {
			return engine.Observation{}, err
		}
		g.findAddress(ctx, &m)
		g.checkCloudInit(ctx, &m)
		// Set-up protects a guest before it starts it, so without protection Configure must check it first.
		m.Started = g.config.isEnabled("protection") && !hasUpload
		m.Terminal = m.Terminal && m.Started
	default:
		m.NotReadyReason = g.String() + " is stopped"
	}
	return engine.NewObservation(m, g), nil
}
