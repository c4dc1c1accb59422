package agentsandbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	warningPodFailed  lease.WarningCode = "pod_failed"
	warningNotRunning lease.WarningCode = "sandbox_not_running"
)

// addFault sets the fault of an acquired machine whose claim will not become ready without intervention.
func (h handle) addFault(ctx context.Context, m *lease.Machine) {
	if h.expired || h.meta.DeletionTimestamp != nil {
		return
	}
	if m.Terminal {
		m.Fault = &lease.Warning{Code: warningNotRunning, Message: "The sandbox is not running (" + m.NotReadyReason +
			"). Repair it in the cluster, or replace the lease with -replace (a fixed lease needs a new lease_id)."}
	}
	if h.readyReason != podFailed {
		return
	}
	pod, found := h.findFailedPod(ctx)
	if !found {
		return
	}
	message := fmt.Sprintf("The pod %q has failed (%s), and the controller does not restart it.",
		pod.Name, h.quote(cmp.Or(pod.Status.Reason, podFailed)+" "+pod.Status.Message, h.secrets))
	if m.NeedsReplacement = !hasSandboxVolume(pod); !m.NeedsReplacement {
		message += fmt.Sprintf(" Replacing the lease would delete its volumes. To retain them, run `kubectl -n %s delete pod %s`: "+
			"the controller then creates a new pod.", pod.Namespace, pod.Name)
	}
	m.Terminal, m.Fault = true, &lease.Warning{Code: warningPodFailed, Message: message}
}

// findFailedPod confirms the claim's condition, which may be stale or describe a terminating pod
// that the controller will replace. found is false if the read fails.
func (h handle) findFailedPod(ctx context.Context) (pod corev1.Pod, found bool) {
	objects, err := h.list(ctx, pods, h.meta.Namespace, claimUIDLabel+"="+string(h.meta.UID))
	if err != nil || len(objects) != 1 || runtime.DefaultUnstructuredConverter.FromUnstructured(objects[0].Object, &pod) != nil {
		return pod, false
	}
	return pod, pod.Status.Phase == corev1.PodFailed && pod.DeletionTimestamp == nil
}

// hasSandboxVolume reports whether the pod mounts a claim from volumeClaimTemplates, which is
// named TEMPLATE-SANDBOX and is deleted with the sandbox.
func hasSandboxVolume(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
		return volume.PersistentVolumeClaim != nil && strings.HasSuffix(volume.PersistentVolumeClaim.ClaimName, "-"+pod.Name)
	})
}
