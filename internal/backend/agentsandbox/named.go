package agentsandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// Start implements [engine.Handle]. No claim is ever reported as stopped.
func (handle) Start(context.Context) error {
	return errors.New("a claim cannot be started: the controller manages its sandbox")
}

// MoveDeadline implements [engine.Handle]. A new deadline on an expired claim would create a new,
// empty sandbox. The controller marks a claim as expired before it deletes anything, so the patch
// applies only to the version that was observed without that mark.
func (h handle) MoveDeadline(ctx context.Context, deadline time.Time, _ time.Duration) error {
	name := h.meta.Name
	if h.expired || h.meta.DeletionTimestamp != nil {
		return fmt.Errorf("the claim %q has expired or is being deleted, so its deadline cannot be updated", name)
	}
	patch, err := json.Marshal(map[string]any{
		"metadata": metav1.ObjectMeta{UID: h.meta.UID, ResourceVersion: h.meta.ResourceVersion},
		"spec":     map[string]any{"lifecycle": newLifecycle(deadline)},
	})
	if err != nil {
		return err
	}
	options := metav1.PatchOptions{FieldValidation: metav1.FieldValidationStrict}
	switch _, err = h.getResourceClient(claims, h.meta.Namespace).Patch(ctx, name, types.MergePatchType, patch, options); {
	case err == nil:
		return nil
	case isAbsent(err, claims, name), getAPIReason(err) == metav1.StatusReasonConflict:
		return engine.NewBusyError("the claim %q was modified concurrently with the deadline update", name)
	}
	return h.confirmDenial(ctx, h.meta.Namespace, "patch", h.classifyError(fmt.Sprintf("moving the deadline of the claim %q", name), err, h.secrets))
}
