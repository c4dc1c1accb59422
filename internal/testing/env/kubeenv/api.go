package kubeenv

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

var (
	core       = schema.GroupVersion{Version: "v1"}
	rbac       = schema.GroupVersion{Group: "rbac.authorization.k8s.io", Version: "v1"}
	extensions = schema.GroupVersion{Group: "extensions.agents.x-k8s.io", Version: "v1beta1"}

	configMaps  = core.WithResource("configmaps")
	definitions = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
)

// The resources that tests read and change.
var (
	Claims       = extensions.WithResource("sandboxclaims")
	WarmPools    = extensions.WithResource("sandboxwarmpools")
	Templates    = extensions.WithResource("sandboxtemplates")
	Sandboxes    = schema.GroupVersionResource{Group: "agents.x-k8s.io", Version: "v1beta1", Resource: "sandboxes"}
	Pods         = core.WithResource("pods")
	VolumeClaims = core.WithResource("persistentvolumeclaims")
	Namespaces   = core.WithResource("namespaces")
	Roles        = rbac.WithResource("roles")
	RoleBindings = rbac.WithResource("rolebindings")
)

// createObject creates the object that a YAML manifest describes.
func createObject(resource dynamic.ResourceInterface, manifest string, subresource ...string) error {
	var object unstructured.Unstructured
	if err := yaml.Unmarshal([]byte(manifest), &object.Object); err != nil {
		return err
	}
	if _, err := resource.Create(context.Background(), &object, metav1.CreateOptions{}, subresource...); err != nil {
		return fmt.Errorf("create %s %s: %w", object.GetKind(), object.GetName(), err)
	}
	return nil
}

func getField(object *unstructured.Unstructured, path ...string) string {
	value, _, _ := unstructured.NestedString(object.Object, path...)
	return value
}

// newAbsenceCheck returns a check that succeeds when an object does not exist.
func newAbsenceCheck(resource dynamic.ResourceInterface, name string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := resource.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return cmp.Or(err, fmt.Errorf("%s still exists", name))
	}
}

// newHealthCheck returns a check that succeeds when a health endpoint responds with 200.
func (c *Cluster) newHealthCheck(url string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := c.getBody(ctx, url)
		return err
	}
}

func (c *Cluster) checkDiscovery(ctx context.Context, resources ...schema.GroupVersionResource) error {
	for _, resource := range resources {
		body, err := c.getBody(ctx, c.Server+"/apis/"+resource.GroupVersion().String())
		if !strings.Contains(body, `"`+resource.Resource+`"`) {
			return cmp.Or(err, fmt.Errorf("%s are not served", resource.Resource))
		}
	}
	return nil
}

func (c *Cluster) getBody(ctx context.Context, url string) (string, error) {
	client, err := rest.HTTPClientFor(c.newRESTConfig(adminToken))
	if err != nil {
		return "", err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("GET %s: %s: %s", url, response.Status, body)
	}
	return string(body), err
}
