package kubeenv

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
)

// A Phase is a pod's terminal phase.
type Phase string

// The terminal phases.
const (
	Succeeded Phase = "Succeeded"
	Failed    Phase = "Failed"
)

// BlockPodStarts blocks the namespace's new pods in Pending until it is called with false.
func (n *Namespace) BlockPodStarts(block bool) error {
	return n.updatePodPolicy(func(p *podPolicy) { p.blockStarts = block })
}

// BlockPodDeletions binds the namespace's pods, present and future, to a node.
// A deleted pod then stays Terminating until it is called with false.
func (n *Namespace) BlockPodDeletions(block bool) error {
	return n.updatePodPolicy(func(p *podPolicy) { p.blockDeletions = block })
}

// FinishPod terminates a pod, which has the name of its sandbox.
func (n *Namespace) FinishPod(name string, phase Phase) error {
	status := fmt.Appendf(nil, `{"status": {"phase": %q, "conditions": [{"type": "Ready", "status": "False"}]}}`, phase)
	_, err := n.Admin(Pods).Patch(context.Background(), name, types.MergePatchType, status, metav1.PatchOptions{}, "status")
	return err
}

// updatePodPolicy changes the kubelet's pod policy in the namespace, and applies it to the existing pods.
func (n *Namespace) updatePodPolicy(modifyPolicy func(*podPolicy)) error {
	k := n.cluster.kubelet
	if k == nil {
		return errors.New("only a Complete cluster has controllers and a kubelet")
	}
	k.mu.Lock()
	policy := k.podPolicy[n.Name]
	modifyPolicy(&policy)
	k.podPolicy[n.Name] = policy
	k.mu.Unlock()

	ctx := context.Background()
	pods, err := n.Admin(Pods).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		err = errors.Join(err, k.syncPod(ctx, &pod))
	}
	return err
}

type podPolicy struct{ blockStarts, blockDeletions, runCommands bool }

// kubelet reports each pod as running, with a unique loopback address.
type kubelet struct {
	admin dynamic.Interface
	stop  context.CancelFunc

	mu        sync.Mutex
	podPolicy map[string]podPolicy
	lastIP    netip.Addr
}

func startKubelet(admin dynamic.Interface) *kubelet {
	ctx, stop := context.WithCancel(context.Background())
	k := &kubelet{admin: admin, stop: stop, podPolicy: map[string]podPolicy{}, lastIP: netip.MustParseAddr("127.1.0.0")}
	go func() {
		for ctx.Err() == nil {
			k.watchPods(ctx)
			time.Sleep(100 * time.Millisecond)
		}
	}()
	return k
}

// watchPods returns at the first failure. The next watch emits an event for every pod, which retries the failed sync.
func (k *kubelet) watchPods(ctx context.Context) {
	events, err := k.admin.Resource(Pods).Watch(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		pod, ok := event.Object.(*unstructured.Unstructured)
		if !ok || event.Type != watch.Deleted && k.syncPod(ctx, pod) != nil {
			return
		}
	}
}

// syncPod advances a pod by one state. On a conflict, the pod's next event retries the sync.
func (k *kubelet) syncPod(ctx context.Context, pod *unstructured.Unstructured) (err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	pods, podPolicy := k.admin.Resource(Pods).Namespace(pod.GetNamespace()), k.podPolicy[pod.GetNamespace()]
	switch {
	case pod.GetDeletionTimestamp() != nil:
		if !podPolicy.blockDeletions {
			err = pods.Delete(ctx, pod.GetName(), metav1.DeleteOptions{
				GracePeriodSeconds: new(int64), Preconditions: metav1.NewUIDPreconditions(string(pod.GetUID())),
			})
		}
	case (podPolicy.blockDeletions || podPolicy.runCommands) && getField(pod, "spec", "nodeName") == "":
		err = createObject(pods, fmt.Sprintf(`{apiVersion: v1, kind: Binding, metadata: {name: %q}, target: {kind: Node, name: %s}}`,
			pod.GetName(), nodeName), "binding")
	case !podPolicy.blockStarts && getField(pod, "status", "phase") == "Pending":
		k.lastIP = k.lastIP.Next()
		status := fmt.Appendf(nil, `{"metadata": {"resourceVersion": %q}, "status": {"phase": "Running", "podIP": %q,
			"podIPs": [{"ip": %[2]q}], "conditions": [{"type": "Ready", "status": "True"}]}}`, pod.GetResourceVersion(), k.lastIP)
		_, err = pods.Patch(ctx, pod.GetName(), types.MergePatchType, status, metav1.PatchOptions{}, "status")
	}
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}
