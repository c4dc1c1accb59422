package agentsandbox_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/kubeenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// acquireWithVolume returns a lease and the name of its volume claim. The API server protects the volume claim
// with a finalizer, which no controller here removes.
func (f fixture) acquireWithVolume(warm bool) (id lease.ID, volume string) {
	f.Helper()
	const volumes = `{"spec":{"volumeClaimTemplates":[{"metadata":{"name":"work"},
		"spec":{"accessModes":["ReadWriteOnce"],"resources":{"requests":{"storage":"1Gi"}}}}]}}`
	_, err := f.ns.Admin(kubeenv.Templates).Patch(f.Context(), kubeenv.Template, types.MergePatchType, []byte(volumes), metav1.PatchOptions{})
	env.Must(f, err)
	f.MustAcquire() // after this, the controller has observed the template
	if warm {
		_, err = f.ns.Admin(kubeenv.WarmPools).Patch(f.Context(), kubeenv.WarmPool, types.MergePatchType, []byte(`{"spec":{"replicas":1}}`), metav1.PatchOptions{})
		env.Must(f, err)
		f.waitUntil("the pool is warm", func() bool {
			pool, err := f.ns.Admin(kubeenv.WarmPools).Get(f.Context(), kubeenv.WarmPool, metav1.GetOptions{})
			return err == nil && strings.Contains(fmt.Sprint(pool.Object["status"]), "readyReplicas:1")
		})
	}
	req := f.newRequest()
	req.TTL = time.Hour
	f.MustAcquireRequest(req)
	sandbox := f.listOwnedObjects(kubeenv.Sandboxes, req.ID)[0].GetName()
	if cold := sandbox == req.ID.MachineName(); cold == warm {
		f.Fatalf("the sandbox is %s, expected warm = %t", sandbox, warm)
	}
	_, err = f.ns.Admin(kubeenv.VolumeClaims).Get(f.Context(), "work-"+sandbox, metav1.GetOptions{})
	env.Must(f, err)
	return req.ID, "work-" + sandbox
}

func (f fixture) expireClaim(id lease.ID) {
	f.Helper()
	f.Sys.PatchClaim(f, id, `{"spec":{"lifecycle":{"shutdownTime":"2020-01-01T00:00:00Z"}}}`)
	f.waitUntil("the sandbox is deleted", func() bool {
		return len(f.listOwnedObjects(kubeenv.Sandboxes, id))+len(f.listOwnedObjects(kubeenv.Pods, id)) == 0
	})
}

func (f fixture) assertLeftovers(id lease.ID, expected ...string) {
	f.Helper()
	result, err := f.Release(id)
	if env.Must(f, err); !slices.Equal(result.Leftovers, expected) || result.IsCleanupVerified() != (len(expected) == 0) {
		f.Errorf("the leftovers are %q, expected %q; verified = %t", result.Leftovers, expected, result.IsCleanupVerified())
	}
}

func TestRelease_WaitsForVolumeClaim(t *testing.T) {
	f := newFixture(t)
	id, volume := f.acquireWithVolume(false)
	_, err := f.WithRetryLimit(5).Release(id)
	assertError(t, err, diagnostic.CodeNotReleased, "")
	finalizerPatch := []byte(`{"metadata":{"finalizers":null}}`)
	_, err = f.ns.Admin(kubeenv.VolumeClaims).Patch(t.Context(), volume, types.MergePatchType, finalizerPatch, metav1.PatchOptions{})
	env.Must(t, err)
	f.assertLeftovers(id)
}

func TestRelease_ReportsOrphanedVolumeClaim(t *testing.T) {
	t.Parallel()
	for _, warm := range []bool{false, true} {
		t.Run(fmt.Sprint("warm=", warm), func(t *testing.T) {
			f := newFixture(t)
			id, volume := f.acquireWithVolume(warm)
			f.expireClaim(id)
			f.assertLeftovers(id, "PersistentVolumeClaim "+f.ns.Name+"/"+volume)
		})
	}
}

func TestRelease_ReportsOrphanedSandbox(t *testing.T) {
	f := newFixture(t)
	id, volume := f.acquireWithVolume(true)
	sandbox := f.listOwnedObjects(kubeenv.Sandboxes, id)[0].GetName()
	env.Must(t, f.ns.Admin(kubeenv.Claims).Delete(t.Context(), id.MachineName(), metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	f.waitUntil("the claim is deleted", func() bool { return len(f.Sys.ListMachines(t, id)) == 0 })
	suspendPatch := []byte(`{"spec":{"operatingMode":"Suspended"}}`)
	_, err := f.ns.Admin(kubeenv.Sandboxes).Patch(t.Context(), sandbox, types.MergePatchType, suspendPatch, metav1.PatchOptions{FieldValidation: "Strict"})
	env.Must(t, err)
	f.assertLeftovers(id, "Sandbox "+f.ns.Name+"/"+sandbox, "PersistentVolumeClaim "+f.ns.Name+"/"+volume)
}

func TestRelease_IsUnverifiedWithoutListPermission(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquire().ID
	const minimalRole = `{"rules":[
		{"apiGroups":["extensions.agents.x-k8s.io"],"resources":["sandboxclaims"],"verbs":["get","list","create","delete"]},
		{"apiGroups":[""],"resources":["namespaces"],"verbs":["get"]},{"apiGroups":[""],"resources":["pods"],"verbs":["list"]}]}`
	_, err := f.ns.Admin(kubeenv.Roles).Patch(t.Context(), kubeenv.Role, types.MergePatchType, []byte(minimalRole), metav1.PatchOptions{})
	env.Must(t, err)
	f.waitUntil("doctor warns", func() bool { return f.runDiagnosis()["right to find leftovers"] == string(backend.Warn) })
	f.assertCleanupUnverified(id)
}

func TestRelease_IsUnverifiedIfProxyRefusesList(t *testing.T) {
	f := newFixture(t)
	for _, response := range []*faultproxy.Response{
		newStatusResponse(t, http.StatusForbidden, metav1.StatusReasonForbidden, "not allowed by your role", nil),
		{Status: http.StatusForbidden, Body: "access denied"},
		{Status: http.StatusNotFound, Body: "no such route"},
	} {
		id := f.MustAcquire().ID
		isLeftoverList := faultproxy.MatchRoute(http.MethodGet, "/(sandboxes|persistentvolumeclaims)")
		f.Sys.Proxy().AddRule(faultproxy.Rule{Match: isLeftoverList, Times: 2, Response: response})
		f.assertCleanupUnverified(id)
	}
}

func (f fixture) assertCleanupUnverified(id lease.ID) {
	f.Helper()
	result, err := f.Release(id)
	env.Must(f, err)
	if result.Phase != lease.Released || result.IsCleanupVerified() || len(result.Warnings) != 1 || result.Warnings[0].Code != diagnostic.WarningLeftovers {
		f.Errorf("phase = %s, verified = %t, warnings = %v", result.Phase, result.IsCleanupVerified(), result.Warnings)
	}
}
