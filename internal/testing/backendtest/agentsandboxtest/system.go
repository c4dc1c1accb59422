// Package agentsandboxtest provides a per-test namespace on a real control plane, behind a
// fault proxy, as a user who has only the documented Role.
package agentsandboxtest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/agentsandbox"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/kubeenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// Shared contains the control planes that all tests of a binary share. Pass it to [env.Main].
var Shared = env.NewShared(func() (*Clusters, error) {
	cluster, err := kubeenv.Start(kubeenv.Complete)
	return &Clusters{Cluster: cluster, Other: newSharedCluster(kubeenv.NoControllers), Bare: newSharedCluster(kubeenv.NoCRDs)}, err
})

// Clusters are a complete cluster, and two incomplete ones that start on first use.
type Clusters struct {
	*kubeenv.Cluster
	// Other has the CRDs and no controllers. Bare has no CRDs and no controllers.
	Other, Bare *env.Shared[*kubeenv.Cluster]
}

func newSharedCluster(mode kubeenv.Mode) *env.Shared[*kubeenv.Cluster] {
	return env.NewShared(func() (*kubeenv.Cluster, error) { return kubeenv.Start(mode) })
}

// Stop stops all three clusters.
func (c *Clusters) Stop() error { return errors.Join(c.Bare.Stop(), c.Other.Stop(), c.Cluster.Stop()) }

// A System is a [backendtest.System].
type System struct {
	// Namespace accesses the cluster directly, and not through the proxy.
	Namespace *kubeenv.Namespace
	proxy     *faultproxy.Proxy
}

// New returns a system whose pool is empty, so that every claim is a cold start.
func New(tb testing.TB) *System {
	tb.Helper()
	return NewInNamespace(tb, Shared.Get(tb).NewNamespace(tb, 0))
}

// NewInNamespace returns a system in the given namespace, such as one with a warm pool.
func NewInNamespace(tb testing.TB, namespace *kubeenv.Namespace) *System {
	tb.Helper()
	return &System{Namespace: namespace, proxy: faultproxy.New(tb, faultproxy.Options{Upstream: newUpstream(namespace), TLS: true})}
}

func newUpstream(namespace *kubeenv.Namespace) faultproxy.Upstream {
	return faultproxy.Upstream{URL: namespace.Server, CAPEM: namespace.CAPEM}
}

// Driver implements [backendtest.Installation].
func (*System) Driver() backend.Driver { return agentsandbox.Driver }

// Env implements [backendtest.Installation].
func (s *System) Env() map[string]string {
	return map[string]string{
		"CRABBOX_AGENT_SANDBOX_HOST":           s.proxy.URL(),
		"CRABBOX_AGENT_SANDBOX_CA_CERTIFICATE": s.proxy.CAPEM(),
		"CRABBOX_AGENT_SANDBOX_TOKEN":          s.Namespace.Token,
		"CRABBOX_AGENT_SANDBOX_NAMESPACE":      s.Namespace.Name,
	}
}

// Specs implements [backendtest.Installation].
func (s *System) Specs() backendtest.Specs {
	newSpec := func(pool, extraAttributes string) json.RawMessage {
		return fmt.Appendf(nil, `{"namespace":%q,"warm_pool":%q%s}`, s.Namespace.Name, pool, extraAttributes)
	}
	return backendtest.Specs{
		Plain:            newSpec(kubeenv.WarmPool, ""),
		Changed:          newSpec(kubeenv.WarmPool, `,"pod_annotations":{"example.com/note":"changed"}`),
		ChangedAttribute: "pod_annotations",
		Missing:          newSpec("missing", ""),
	}
}

// Traits implements [backendtest.System].
func (*System) Traits() backendtest.Traits {
	return backendtest.Traits{MaxRefreshRequests: 1, NativeExpiry: true}
}

// Proxy implements [backendtest.System].
func (s *System) Proxy() *faultproxy.Proxy { return s.proxy }

// IsCreate implements [backendtest.System].
func (*System) IsCreate(r faultproxy.Request) bool {
	return r.Method == http.MethodPost && strings.HasSuffix(r.Path, "/sandboxclaims")
}

// IsWrite implements [backendtest.System]. An access review is a POST that stores nothing.
func (*System) IsWrite(r faultproxy.Request) bool {
	return r.Method != http.MethodGet && !strings.HasSuffix(r.Path, "/selfsubjectaccessreviews")
}

// ListMachines implements [backendtest.Installation].
func (s *System) ListMachines(tb testing.TB, id lease.ID) []backendtest.MachineRef {
	tb.Helper()
	list, err := s.Namespace.Admin(kubeenv.Claims).List(context.Background(), metav1.ListOptions{LabelSelector: "crabbox.dev/lease-id=" + string(id)})
	env.Must(tb, err)
	var machines []backendtest.MachineRef
	for _, claim := range list.Items {
		machines = append(machines, newMachineRef(&claim))
	}
	return machines
}

func newMachineRef(claim *unstructured.Unstructured) backendtest.MachineRef {
	return backendtest.MachineRef{Address: lease.Address(claim.GetName()), Instance: string(claim.GetUID())}
}

// Exists implements [backendtest.System]. A claim that is being deleted is treated as deleted.
func (s *System) Exists(tb testing.TB, machine backendtest.MachineRef) bool {
	tb.Helper()
	claim, err := s.Namespace.Admin(kubeenv.Claims).Get(context.Background(), string(machine.Address), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false
	}
	env.Must(tb, err)
	return newMachineRef(claim) == machine && claim.GetDeletionTimestamp() == nil
}

// GetClaim returns the claim at the lease's address.
func (s *System) GetClaim(tb testing.TB, id lease.ID) *unstructured.Unstructured {
	tb.Helper()
	claim, err := s.Namespace.Admin(kubeenv.Claims).Get(context.Background(), id.MachineName(), metav1.GetOptions{})
	env.Must(tb, err)
	return claim
}

// GetCondition implements [backendtest.System].
func (s *System) GetCondition(tb testing.TB, id lease.ID) backendtest.Condition {
	tb.Helper()
	var claim struct {
		Spec struct {
			Lifecycle struct{ ShutdownTime time.Time }
		}
		Status struct{ Conditions []metav1.Condition }
	}
	data, err := s.GetClaim(tb, id).MarshalJSON()
	env.Must(tb, err)
	env.Must(tb, json.Unmarshal(data, &claim))
	return backendtest.Condition{
		Running: meta.IsStatusConditionTrue(claim.Status.Conditions, "Ready"), Deadline: claim.Spec.Lifecycle.ShutdownTime,
	}
}

// PowerOff implements [backendtest.System]. A claim cannot be stopped.
func (*System) PowerOff(testing.TB, lease.ID) (stopped bool) { return false }

// SwitchScope implements [backendtest.System].
func (s *System) SwitchScope(tb testing.TB) (restoreScope func()) {
	tb.Helper()
	return s.SwitchToCluster(tb, Shared.Get(tb).Other.Get(tb))
}

// SwitchToCluster routes the proxy to another cluster, with the same namespace, user and token.
func (s *System) SwitchToCluster(tb testing.TB, cluster *kubeenv.Cluster) (restoreScope func()) {
	tb.Helper()
	duplicate, err := cluster.CopyNamespace(s.Namespace)
	env.Must(tb, err)
	env.Must(tb, s.proxy.SetUpstream(newUpstream(duplicate)))
	return func() { env.Must(tb, s.proxy.SetUpstream(newUpstream(s.Namespace))) }
}
