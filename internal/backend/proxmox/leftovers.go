package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

const (
	// maxClockSkew is the maximum offset by which the ledger's clock may exceed a node's.
	maxClockSkew = time.Hour
	// maxLogLines far exceeds the length of a destroy's log.
	maxLogLines = 5000
)

// listTasksSinceCreate lists a node's tasks, running or ended, that are no older than the lease's create.
func (c *cluster) listTasksSinceCreate(ctx context.Context, t engine.Target, node, filter string) ([]task, error) {
	create := decodeCreateOperation(t.OperationID).task
	since := max(t.SubmittedAt.Add(-maxClockSkew).Unix(), 0)
	if create.node() != "" {
		since = create.startTime()
	}
	tasks, err := c.api.listTaskHistory(ctx, node, since, filter)
	return slices.DeleteFunc(tasks, func(other task) bool { return other.UPID.startedBefore(create) }), err
}

// findDestroyTasks finds the guest's destroy tasks, and fails unless the recorded node responds. A task
// on another node cannot replace that response: it may be that of a later guest with the VMID.
func (c *cluster) findDestroyTasks(ctx context.Context, t engine.Target, ref guestRef) ([]task, error) {
	filter := fmt.Sprintf("&vmid=%d&typefilter=%s", ref.vmid, ref.kind.destroyTask)
	if ref.node != "" {
		if tasks, err := c.listTasksSinceCreate(ctx, t, ref.node, filter); len(tasks) > 0 || err != nil {
			return tasks, err
		}
	}
	nodes, err := c.listNodes(ctx)
	if err != nil {
		return nil, err
	}
	for _, n := range nodes {
		if n.isOffline() || n.Name == ref.node {
			continue
		}
		switch tasks, err := c.listTasksSinceCreate(ctx, t, n.Name, filter); {
		case err != nil && !isNodeUnreachable(err):
			return nil, err
		case len(tasks) > 0:
			return tasks, nil
		}
	}
	return nil, nil
}

// listLeftovers lists the volumes that remain after the guest's deletion, or may remain. It reads them from the cluster's
// task history, so that a later run finds them too. None is deleted: a VMID in a volume's name does
// not identify which of that VMID's guests it belonged to.
func (c *cluster) listLeftovers(ctx context.Context, t engine.Target, ref guestRef, destroys []task) ([]string, error) {
	var leftovers []string
	// A guest is destroyed only once its identity is recorded.
	if t.Releasing && len(t.Identity) > 0 && len(destroys) == 0 {
		leftovers = append(leftovers, describePossibleVolumes(ref.vmid, "its destroy task is not in the task history"))
	}
	for _, destroy := range destroys {
		volumes, err := c.listVolumesNotRemoved(ctx, destroy, ref.vmid)
		if err != nil {
			return nil, err
		}
		leftovers = append(leftovers, volumes...)
	}
	killedTask, err := c.findKilledCreateTask(ctx, t, ref)
	if killedTask != "" {
		leftovers = append(leftovers, describePossibleVolumes(ref.vmid, fmt.Sprintf("the task %s was killed, perhaps while writing one", killedTask)))
	}
	slices.Sort(leftovers)
	return slices.Compact(leftovers), err
}

func describePossibleVolumes(vmid number, reason string) string {
	return fmt.Sprintf("any volume named vm-%d-* or subvol-%[1]d-* (%s)", vmid, reason)
}

// listVolumesNotRemoved reads the log even of a task that ended OK, as it does on Proxmox VE 8.
func (c *cluster) listVolumesNotRemoved(ctx context.Context, destroy task, vmid number) ([]string, error) {
	if destroy.isRunning() || destroy.Status == "" {
		return nil, engine.NewBusyError("destroy task %s is still running", destroy.UPID)
	}
	lines, err := c.api.readTaskLog(ctx, destroy.UPID, maxLogLines)
	if isTransient(err) || ctx.Err() != nil {
		return nil, cmp.Or(err, ctx.Err())
	}
	var volumes []string
	for _, line := range lines {
		if match := volumeNotRemoved.FindStringSubmatch(line); match != nil {
			volumes = append(volumes, fmt.Sprintf("%s on %s", c.api.sanitizeText(match[1]+match[2]), destroy.UPID.node()))
		}
	}
	if len(volumes) == 0 && slices.ContainsFunc(lines, func(line string) bool { return mentionsVolume(line, vmid) }) {
		volumes = append(volumes, describePossibleVolumes(vmid, fmt.Sprintf("the log of the task %s reports one", destroy.UPID)))
	}
	if !slices.ContainsFunc(lines, isFinalLogLine) {
		volumes = append(volumes, describePossibleVolumes(vmid, fmt.Sprintf("the log of the task %s could not be read to its end", destroy.UPID)))
	}
	return volumes, nil
}

// findKilledCreateTask returns the create's task if its worker was killed. A disk is added to the config only once it is
// written, so the destroy has no record of the disk that was being written.
func (c *cluster) findKilledCreateTask(ctx context.Context, t engine.Target, ref guestRef) (upid, error) {
	var candidates []task
	var err error
	recordedTask := decodeCreateOperation(t.OperationID).task
	switch {
	case recordedTask.node() != "" && t.WasAcquired: // Verify rejects the guest of a killed task
	case recordedTask.node() != "":
		var create task
		if create, err = c.api.readTask(ctx, recordedTask); c.api.wasKilled(ctx, create) {
			return recordedTask, nil
		}
	case ref.node != "":
		candidates, err = c.listTasksSinceCreate(ctx, t, ref.node, "&errors=1")
	}
	// A create that is no longer in the history, or whose guest has migrated to another node, does not block the proof.
	if isTransient(err) && !isNodeUnreachable(err) {
		return "", err
	}
	for _, candidate := range candidates {
		if c.mayCreateGuest(ctx, candidate, ref.vmid, t) && c.api.wasKilled(ctx, candidate) {
			return candidate.UPID, nil
		}
	}
	return "", ctx.Err()
}

// mentionsVolume reports whether a log line has a volume ID, STORAGE:NAME, of the guest. A destroy logs a volume ID only on a failure.
func mentionsVolume(line string, vmid number) bool {
	return regexp.MustCompile(`\w:\S*\b[a-z]+-` + vmid.String() + `-`).MatchString(line)
}
