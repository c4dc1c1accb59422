package kubeenv

import (
	"context"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

var shared = env.NewShared(func() (*Cluster, error) { return Start(Complete) })

func TestMain(m *testing.M) { env.Main(m, shared) }

func newUserClient(t *testing.T, n *Namespace) dynamic.Interface {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", n.Kubeconfig)
	env.Check(t, err)
	return dynamic.NewForConfigOrDie(config)
}

func createClaim(t *testing.T, n *Namespace, vars string) {
	t.Helper()
	env.Check(t, createObject(newUserClient(t, n).Resource(Claims).Namespace(n.Name), fmt.Sprintf(
		`{apiVersion: %s, kind: SandboxClaim, metadata: {name: c}, spec: {warmPoolRef: {name: %s}, env: [%s]}}`, extensions, WarmPool, vars)))
}

// waitForObject waits until the printed form of an object contains expected.
func waitForObject(t *testing.T, resource dynamic.ResourceInterface, name, expected string) (object *unstructured.Unstructured) {
	t.Helper()
	env.Check(t, env.WaitUntil(func(ctx context.Context) (err error) {
		if object, err = resource.Get(ctx, name, metav1.GetOptions{}); err == nil && !strings.Contains(fmt.Sprint(object), expected) {
			return fmt.Errorf("substring %q not found in %v", expected, object)
		}
		return err
	}))
	return object
}

func getNamespaceUID(t *testing.T, n *Namespace) string {
	t.Helper()
	return string(waitForObject(t, newUserClient(t, n).Resource(Namespaces), n.Name, "").GetUID())
}

func TestCluster_RunsWarmClaim(t *testing.T) {
	env.RequireFullMatrix(t)
	t.Parallel()
	n := shared.Get(t).NewNamespace(t, 1)
	createClaim(t, n, "")
	sandbox := getField(waitForObject(t, n.Admin(Claims), "c", "reason:DependenciesReady"), "status", "sandbox", "name")
	if !strings.HasPrefix(sandbox, WarmPool+"-") {
		t.Errorf("sandbox %q is not from the pool", sandbox)
	}
	env.Check(t, n.FinishPod(sandbox, Failed))
	waitForObject(t, n.Admin(Claims), "c", "reason:PodFailed")
}

func TestKubelet_BlocksStartsAndDeletions(t *testing.T) {
	env.RequireFullMatrix(t)
	t.Parallel()
	n := shared.Get(t).NewNamespace(t, 0)
	env.Check(t, n.BlockPodStarts(true))
	createClaim(t, n, "{name: A, value: b}")
	waitForObject(t, n.Admin(Claims), "c", "reason:DependenciesNotReady")
	env.Check(t, n.BlockPodDeletions(true))
	if phase := getField(waitForObject(t, n.Admin(Pods), "c", "nodeName:"+nodeName), "status", "phase"); phase != "Pending" {
		t.Errorf("a blocked pod is %s", phase)
	}
	env.Check(t, n.BlockPodStarts(false))
	waitForObject(t, n.Admin(Claims), "c", "reason:DependenciesReady")

	env.Check(t, n.Admin(Claims).Delete(t.Context(), "c", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	waitForObject(t, n.Admin(Pods), "c", "deletionTimestamp")
	waitForObject(t, n.Admin(Claims), "c", "foregroundDeletion")
	env.Check(t, n.BlockPodDeletions(false))
	env.Check(t, env.WaitUntil(newAbsenceCheck(n.Admin(Claims), "c")))
}

func TestNamespace_UserHasOnlyRole(t *testing.T) {
	env.RequireFullMatrix(t)
	t.Parallel()
	cluster := shared.Get(t)
	n, other := cluster.NewNamespace(t, 0), cluster.NewNamespace(t, 0)
	user := newUserClient(t, n)
	for name, resource := range map[string]dynamic.ResourceInterface{
		"templates":                  user.Resource(Templates).Namespace(n.Name),
		"another namespace's claims": user.Resource(Claims).Namespace(other.Name),
	} {
		if _, err := resource.List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("listing %s: %v, expected Forbidden", name, err)
		}
	}
}

func TestRecreate_ChangesNamespaceUID(t *testing.T) {
	env.RequireFullMatrix(t)
	t.Parallel()
	n := shared.Get(t).NewNamespace(t, 1)
	originalUID := getNamespaceUID(t, n)
	createClaim(t, n, "")
	env.Check(t, n.Recreate())
	if getNamespaceUID(t, n) == originalUID {
		t.Error("Recreate did not change the namespace UID")
	}
	createClaim(t, n, "")
}

func TestCopyNamespace_AcceptsSameToken(t *testing.T) {
	env.RequireFullMatrix(t)
	t.Parallel()
	n := shared.Get(t).NewNamespace(t, 0)
	duplicate, err := New(t, NoCRDs).CopyNamespace(n)
	env.Check(t, err)
	if duplicate.Name != n.Name || duplicate.Token != n.Token || getNamespaceUID(t, duplicate) == getNamespaceUID(t, n) {
		t.Errorf("%s is not a copy of %s", duplicate.Name, n.Name)
	}
	if _, err := newUserClient(t, duplicate).Resource(Claims).Namespace(n.Name).List(t.Context(), metav1.ListOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("listing claims without the CRD: %v", err)
	}
}
