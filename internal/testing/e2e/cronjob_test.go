//go:build unix

package e2e

import (
	"io/fs"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/agentsandboxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// No container runs in the test cluster, so the test runs the job's arguments with its account's token.
func TestExample_ReapCronJob(t *testing.T) {
	t.Parallel()
	sys := agentsandboxtest.New(t)
	manifests, err := fs.ReadFile(examples, "reap/cronjob.yaml")
	env.Must(t, err)
	namespacedManifests := strings.ReplaceAll(string(manifests), "namespace: agents", "namespace: "+sys.Namespace.Name)
	created := map[string]*unstructured.Unstructured{}
	createObject := func(object *unstructured.Unstructured, kind string, subresource ...string) {
		resource := object.GroupVersionKind().GroupVersion().WithResource(strings.ToLower(kind) + "s")
		if len(subresource) > 0 {
			resource.Group = ""
		}
		strictOptions := metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict}
		created[object.GetKind()], err = sys.Namespace.Admin(resource).Create(t.Context(), object, strictOptions, subresource...)
		env.Must(t, err)
	}
	for document := range strings.SplitSeq(namespacedManifests, "\n---\n") {
		object := new(unstructured.Unstructured)
		env.Must(t, yaml.Unmarshal([]byte(document), &object.Object))
		createObject(object, object.GetKind())
	}

	pod, _, err := unstructured.NestedMap(created["CronJob"].Object, "spec", "jobTemplate", "spec", "template", "spec")
	env.Must(t, err)
	containers, _ := pod["containers"].([]any)
	container, _ := containers[0].(map[string]any)
	args, _, err := unstructured.NestedStringSlice(container, "args")
	env.Must(t, err)
	createObject(&unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "metadata": map[string]any{"name": pod["serviceAccountName"]},
	}}, "ServiceAccount", "token")
	token, _, err := unstructured.NestedString(created["TokenRequest"].Object, "status", "token")
	env.Must(t, err)

	leases := backendtest.NewFixture(t, sys)
	leases.AdvanceClock(-24 * time.Hour)
	request := leases.NewRequest(backendtest.NewID(), nil)
	request.TTL, request.WaitForReady = time.Hour, false
	_, err = leases.Acquire(request)
	env.Must(t, err)

	stack := NewFixture(t, CLIs[0], map[string]string{
		"CRABBOX_LEDGER": leases.LedgerPath, "KUBE_HOST": sys.Namespace.Server, "KUBE_TOKEN": token,
		"KUBE_CLUSTER_CA_CERT_DATA": sys.Namespace.CAPEM, "CRABBOX_AGENT_SANDBOX_NAMESPACE": sys.Namespace.Name,
	})
	stack.RunCommand(args...).AssertOK(string(request.ID))
	leases.AssertMachines(request.ID, 0)
}
