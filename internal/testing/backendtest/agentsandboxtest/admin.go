package agentsandboxtest

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/kubeenv"
)

// RefuseNextCreate implements [backendtest.System], with a real admission webhook.
func (s *System) RefuseNextCreate(tb testing.TB) (message string) {
	tb.Helper()
	message = "against policy " + rand.Text()
	s.Namespace.DenyNextClaim(tb, message)
	return message
}

// DeleteMachine implements [backendtest.System].
func (s *System) DeleteMachine(tb testing.TB, id lease.ID) {
	tb.Helper()
	claims := s.Namespace.Admin(kubeenv.Claims)
	podSelector := metav1.ListOptions{LabelSelector: "agents.x-k8s.io/claim-uid=" + string(s.GetClaim(tb, id).GetUID())}
	env.Must(tb, claims.Delete(context.Background(), id.MachineName(), metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	env.Must(tb, env.WaitUntil(func(ctx context.Context) error {
		if _, err := claims.Get(ctx, id.MachineName(), metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return cmp.Or(err, fmt.Errorf("%s still exists", id.MachineName()))
		}
		pods, err := s.Namespace.Admin(kubeenv.Pods).List(ctx, podSelector)
		if err == nil && len(pods.Items) > 0 {
			return fmt.Errorf("%s still has a pod", id.MachineName())
		}
		return err
	}))
}

// PatchClaim applies a merge patch to the lease's claim, or to a subresource of it.
func (s *System) PatchClaim(tb testing.TB, id lease.ID, patch string, subresource ...string) backendtest.MachineRef {
	tb.Helper()
	claim, err := s.Namespace.Admin(kubeenv.Claims).Patch(context.Background(), id.MachineName(), types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	env.Must(tb, err)
	return newMachineRef(claim)
}

// ReplaceNonce implements [backendtest.System].
func (s *System) ReplaceNonce(tb testing.TB, id lease.ID) backendtest.MachineRef {
	tb.Helper()
	return s.PatchClaim(tb, id, `{"metadata":{"annotations":{"crabbox.dev/tf-nonce":"another"}}}`)
}

// ReplaceWithIdenticalLabels implements [backendtest.System].
func (s *System) ReplaceWithIdenticalLabels(tb testing.TB, id lease.ID) backendtest.MachineRef {
	tb.Helper()
	original := s.GetClaim(tb, id)
	s.DeleteMachine(tb, id)
	return s.AddClaim(tb, id.MachineName(), original.GetLabels(), original.GetAnnotations())
}

// ReplaceWithUnlabeled implements [backendtest.System].
func (s *System) ReplaceWithUnlabeled(tb testing.TB, id lease.ID) backendtest.MachineRef {
	tb.Helper()
	s.DeleteMachine(tb, id)
	return s.AddClaim(tb, id.MachineName(), nil, nil)
}

// CopyMachine implements [backendtest.System].
func (s *System) CopyMachine(tb testing.TB, id lease.ID) backendtest.MachineRef {
	tb.Helper()
	original := s.GetClaim(tb, id)
	return s.AddClaim(tb, id.MachineName()+"-copy", original.GetLabels(), original.GetAnnotations())
}

// AddClaim creates a claim on the pool, as another client would.
func (s *System) AddClaim(tb testing.TB, name string, labels, annotations map[string]string) backendtest.MachineRef {
	tb.Helper()
	return s.addClaim(tb, name, kubeenv.WarmPool, labels, annotations)
}

// AddIdleClaim creates a claim on a pool that does not exist, so no pod is created.
func (s *System) AddIdleClaim(tb testing.TB, name string, labels map[string]string) {
	tb.Helper()
	s.addClaim(tb, name, "missing", labels, nil)
}

func (s *System) addClaim(tb testing.TB, name, pool string, labels, annotations map[string]string) backendtest.MachineRef {
	tb.Helper()
	claim := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"warmPoolRef": map[string]any{"name": pool}}}}
	claim.SetGroupVersionKind(kubeenv.Claims.GroupVersion().WithKind("SandboxClaim"))
	claim.SetName(name)
	claim.SetLabels(labels)
	claim.SetAnnotations(annotations)
	created, err := s.Namespace.Admin(kubeenv.Claims).Create(context.Background(), claim, metav1.CreateOptions{})
	env.Must(tb, err)
	return newMachineRef(created)
}
