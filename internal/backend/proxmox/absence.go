package proxmox

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// ProveAbsent requires an endpoint with quorum, a response from the guest's own node, and a VMID that is
// free or in use by another guest.
func (c *cluster) ProveAbsent(ctx context.Context, t engine.Target, lastObservation engine.Observation) (lease.Proof, error) {
	vmid, err := parseVMID(t.Address)
	if err != nil {
		return lease.Proof{}, err
	}
	ref := guestRef{kind: c.kind, node: string(t.Location), vmid: vmid}
	if err := c.checkQuorum(ctx); err != nil {
		return lease.Proof{}, err
	}
	var proof lease.Proof
	if existing, ok := lastObservation.Handle.(*guest); ok {
		proof.Evidence, err = c.proveVMIDOccupied(ctx, ref, existing)
	} else {
		proof.Evidence, err = c.proveVMIDFree(ctx, ref)
	}
	if errors.Is(err, errVMIDJustAllocated) && awaitsProof(t) {
		proof.Evidence, err = c.proveExistingGuestHidden(ctx, t, ref)
	}
	if err != nil {
		return lease.Proof{}, withNodeAdvice(err)
	}
	if awaitsProof(t) {
		return proof, nil // the observation got a response from the node, and there was no guest that could orphan disks
	}
	destroys, err := c.findDestroyTasks(ctx, t, ref)
	if err != nil {
		return lease.Proof{}, withNodeAdvice(c.detectRemovedNode(ctx, ref, err))
	}
	if len(destroys) == 0 {
		proof.Evidence += "; no destroy task is visible to the credential, so disks were not checked"
	}
	if proof.Leftovers, err = c.listLeftovers(ctx, t, ref, destroys); err != nil {
		return lease.Proof{}, err
	}
	return c.addUploadsToProof(ctx, t, proof)
}

// withNodeAdvice adds the recovery steps if the guest's node is unreachable.
func withNodeAdvice(err error) error {
	if !isNodeUnreachable(err) {
		return err
	}
	return fmt.Errorf("%w; the guest may still run on that node. Bring the node online or, if it is permanently removed, "+
		"abandon the lease with `terraform-provider-crabbox forget`", err)
}

// proveVMIDOccupied reads the existing machine again, because the first read preceded the quorum check.
func (c *cluster) proveVMIDOccupied(ctx context.Context, ref guestRef, existing *guest) (string, error) {
	switch currentConfig, err := c.api.readConfig(ctx, existing.guestRef); {
	case err != nil:
		return "", retryIfMoved(err)
	case currentConfig["digest"] != existing.config["digest"]:
		return "", engine.NewBusyError("%s has changed since it was read", existing.guestRef)
	}
	return fmt.Sprintf("the cluster has quorum, and VMID %d is held by an unrelated guest on %s", ref.vmid, existing.node), nil
}

var errVMIDJustAllocated = engine.NewBusyError("the lease's VMID has just been allocated")

// proveVMIDFree requires a complete guest list that does not contain the VMID.
func (c *cluster) proveVMIDFree(ctx context.Context, ref guestRef) (string, error) {
	evidence, err := c.checkGuestList(ctx)
	if err == nil && evidence == "" {
		evidence, err = c.checkAbsentOnEveryNode(ctx, ref)
	}
	if err != nil {
		return "", err
	}
	switch inUse, err := c.isVMIDInUse(ctx, ref.vmid); {
	case err != nil:
		return "", err
	case inUse:
		return "", errVMIDJustAllocated
	}
	return fmt.Sprintf("the cluster has quorum and reports that VMID %d is free, %s", ref.vmid, evidence), nil
}

// checkGuestList verifies that an existing guest's VMID is reported in use, because a node that has lost
// its guest list reports every VMID as free. It returns "" if no guest is visible to the caller.
func (c *cluster) checkGuestList(ctx context.Context) (string, error) {
	for _, relisted := range []bool{false, true} {
		if relisted {
			if rows, err := c.listResources(ctx); err != nil || len(rows) == 0 {
				return "", err
			}
		}
		if knownGuest := c.knownGuest.Load(); knownGuest != nil {
			if inUse, err := c.isVMIDInUse(ctx, knownGuest.vmid); err != nil || inUse {
				return fmt.Sprintf("while %d is in use", knownGuest.vmid), err
			}
		}
	}
	return "", errGuestListIncomplete
}

// checkAbsentOnEveryNode does not use the guest list: a config is read directly from its file.
func (c *cluster) checkAbsentOnEveryNode(ctx context.Context, recordedRef guestRef) (string, error) {
	members, err := c.listMembers(ctx)
	if err != nil {
		return "", err
	}
	for node, online := range members {
		if !online && node != recordedRef.node {
			continue
		}
		if err := c.checkAbsentOnNode(ctx, guestRef{kind: recordedRef.kind, node: node, vmid: recordedRef.vmid}); err != nil {
			return "", err
		}
	}
	return "and no node shows its config; no other guest is visible to verify the guest list", nil
}

// checkAbsentOnNode fails if the node returns the guest's config, or an error that may have another cause.
func (c *cluster) checkAbsentOnNode(ctx context.Context, ref guestRef) error {
	_, err := c.readGuest(ctx, ref)
	switch {
	case err == nil:
		return errGuestListIncomplete
	case errorMatches(err, noSuchGuest) || isForbidden(err):
		return nil
	case !isHandlerError(err):
		return err
	}
	// The control request is for a VMID that no guest has. A node that fails every read cannot list its guests either.
	control := guestRef{kind: ref.kind, node: ref.node, vmid: maxVMID}
	if _, controlErr := c.readGuest(ctx, control); control == ref || getMessageTemplate(controlErr, control.vmid) != getMessageTemplate(err, ref.vmid) {
		return err
	}
	rows, err := getJSON[[]resource](ctx, c.api, "listing the guests of "+ref.node, formatNodePath(ref.node, "/"+ref.kind.path))
	if slices.ContainsFunc(rows, func(r resource) bool { return r.VMID == ref.vmid }) {
		return errGuestListIncomplete
	}
	return err
}
