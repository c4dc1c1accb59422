package proxmox

import (
	"context"
	"encoding/json"
	"errors"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func (c *cluster) sendCreate(ctx context.Context, spec kindSpec, intent lease.Intent, metadata lease.CreateMetadata) (lease.OperationID, error) {
	vmid, err := parseVMID(metadata.Address)
	if err != nil {
		return "", &lease.CreateFailure{Err: err}
	}
	currentSession, err := c.api.getSession(ctx)
	if err != nil {
		return "", &lease.CreateFailure{Err: err, Retryable: isTransient(err)}
	}
	create := spec.newCreateRequest(vmid, formatGuestName(metadata.Labels), formatDescription(spec.commonSpec().Description, metadata, intent.Labels))
	var data json.RawMessage
	err = backend.SendOnce(ctx, func(ctx context.Context) (err error) {
		data, err = c.api.sendRequest(ctx, currentSession, create)
		return err
	})
	if err != nil {
		err = classifyCreateError(err)
		if response, ok := errors.AsType[*lease.CreateErrorResponse](err); ok && !response.Collided && isHandlerError(err) {
			// Regardless of the message, a guest at the VMID is a collision, perhaps with a gateway's first copy.
			inUse, checkErr := c.isVMIDInUse(ctx, vmid)
			response.Collided, response.Retryable = inUse || checkErr != nil, response.Retryable || inUse && checkErr == nil
		}
		return "", err
	}
	task, err := parseUPID(create.operation, data)
	if err != nil {
		return "", err
	}
	return createOperation{task: task, target: spec.commonSpec().TargetNode}.encode(), nil
}

// classifyCreateError classifies the outcome as unknown unless the create got a response, or was never forwarded.
func classifyCreateError(err error) error {
	requestErr, ok := errors.AsType[*requestError](err)
	hasVMIDConflict := errorMatches(err, vmidConflict)
	switch {
	case isNodeDown(err):
		return &lease.CreateFailure{Err: err, Retryable: true}
	case !ok || !backend.IsFinalResponse(requestErr.status, requestErr.fromProxmox && (hasVMIDConflict || !errorMatches(err, workerMayRun))):
		return err
	}
	errorResponse := &lease.CreateErrorResponse{Err: err, Retryable: hasVMIDConflict || errorMatches(err, lockContention), Collided: hasVMIDConflict || errorMatches(err, sourceBusy)}
	if transientErr, ok := errors.AsType[*engine.TransientError](err); ok {
		errorResponse.Retryable, errorResponse.RetryAfter = true, transientErr.RetryAfter
	}
	return errorResponse
}

func isTransient(err error) bool {
	_, ok := errors.AsType[*engine.TransientError](err)
	return ok
}
