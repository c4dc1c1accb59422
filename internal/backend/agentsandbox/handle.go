package agentsandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A handle operates on the observed version of one claim.
type handle struct {
	engine.NoStop
	*client
	meta     metav1.ObjectMeta
	warmPool string
	expired  bool
	// readyReason is the reason of the claim's Ready condition, regardless of its generation.
	readyReason string
	secrets     lease.Secrets
}

func (h handle) Verify(genericSpec lease.Spec) error {
	s, err := convertSpec(genericSpec)
	if err == nil && h.warmPool != s.WarmPool {
		return fmt.Errorf("its warm pool is %.80q, not %q", h.warmPool, s.WarmPool)
	}
	return err
}

func (handle) Configure(context.Context, lease.Intent) error {
	return errors.New("a claim has no set-up: the controller starts it")
}

// Delete deletes in the foreground, so that the claim is removed after its sandbox and pod.
func (h handle) Delete(ctx context.Context) (finished bool, err error) {
	if h.meta.DeletionTimestamp == nil {
		return false, h.sendDelete(ctx)
	}
	if slices.Contains(h.meta.Finalizers, metav1.FinalizerDeleteDependents) {
		return false, engine.NewBusyError("the claim %q is being deleted, once its sandbox, pod and volume claims are deleted", h.meta.Name)
	}
	// A foreign finalizer blocks the claim's deletion. If a pod also remains, the deletion is not a foreground one.
	pod, err := h.findRemainingPod(ctx, h.meta.Namespace, string(h.meta.UID))
	if pod != "" {
		err = h.sendDelete(ctx)
	}
	if err != nil {
		return false, err
	}
	return false, engine.NewBusyError("the claim %q is being deleted, and waits for its finalizers: %s",
		h.meta.Name, h.quote(strings.Join(h.meta.Finalizers, ", "), nil))
}

func (h handle) sendDelete(ctx context.Context) error {
	err := h.getResourceClient(claims, h.meta.Namespace).Delete(ctx, h.meta.Name, metav1.DeleteOptions{
		Preconditions:     metav1.NewUIDPreconditions(string(h.meta.UID)),
		PropagationPolicy: new(metav1.DeletePropagationForeground),
	})
	switch {
	case err == nil:
		return nil
	case isAbsent(err, claims, h.meta.Name), getAPIReason(err) == metav1.StatusReasonConflict:
		return engine.NewBusyError("the claim %q was modified concurrently with the delete request", h.meta.Name)
	}
	return h.confirmDenial(ctx, h.meta.Namespace, "delete", h.classifyError(fmt.Sprintf("deleting the claim %q", h.meta.Name), err, h.secrets))
}
