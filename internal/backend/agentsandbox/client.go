package agentsandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

const (
	// pageSize ensures that a page of the largest claims is within the response size limit.
	pageSize = 100
	// maxListItems bounds one list, however the server divides it into pages.
	maxListItems = 20_000
)

// A resource is a kind of object and where it is served, so that the client needs no discovery.
type resource struct {
	schema.GroupVersionResource
	kind string
}

var (
	extensions = schema.GroupVersion{Group: "extensions.agents.x-k8s.io", Version: "v1beta1"}
	agents     = schema.GroupVersion{Group: "agents.x-k8s.io", Version: "v1beta1"}
	core       = schema.GroupVersion{Version: "v1"}
	authz      = schema.GroupVersion{Group: "authorization.k8s.io", Version: "v1"}

	claims        = resource{extensions.WithResource("sandboxclaims"), "SandboxClaim"}
	warmPools     = resource{extensions.WithResource("sandboxwarmpools"), "SandboxWarmPool"}
	templates     = resource{extensions.WithResource("sandboxtemplates"), "SandboxTemplate"}
	sandboxes     = resource{agents.WithResource("sandboxes"), "Sandbox"}
	volumeClaims  = resource{core.WithResource("persistentvolumeclaims"), "PersistentVolumeClaim"}
	namespaces    = resource{core.WithResource("namespaces"), "Namespace"}
	pods          = resource{core.WithResource("pods"), "Pod"}
	accessReviews = resource{authz.WithResource("selfsubjectaccessreviews"), "SelfSubjectAccessReview"}
)

func (r resource) typeMeta() metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: r.GroupVersion().String(), Kind: r.kind}
}

// A client sends each request once, and accepts only the API server's own responses.
type client struct {
	api         dynamic.Interface
	rest        rest.Interface
	host, token string
	// config is for pods/exec, which opens its own connections.
	config *rest.Config
}

func newClient(config *rest.Config) (*client, error) {
	config = dynamic.ConfigFor(config)
	config.QPS = -1 // the default of 5 requests per second would throttle concurrent leases
	config.WarningHandlerWithContext = rest.NoWarnings{}
	if plugin := config.ExecProvider; plugin != nil {
		plugin.StdinUnavailable, plugin.StdinUnavailableMessage = true, "the provider cannot prompt; sign in first"
	}
	transport, err := newTransport(config)
	if err != nil {
		return nil, err
	}
	restClient, err := rest.UnversionedRESTClientForConfigAndClient(config, &http.Client{
		Transport: backend.LogRequests(backend.LimitResponses(transport)), Timeout: time.Minute, CheckRedirect: backend.RefuseRedirects,
	})
	if err != nil {
		return nil, err
	}
	return &client{api: dynamic.New(noRetries{restClient}), rest: noRetries{restClient}, host: config.Host, token: config.BearerToken, config: config}, nil
}

// A networkError is a failure below client-go's credential layers.
type networkError struct{ error }

func (e networkError) Unwrap() error { return e.error }

// newTransport reports the failure of an exec plugin or auth provider as a denial. client-go assigns such
// errors no type, so they are recognised as those that did not originate in the network.
func newTransport(config *rest.Config) (http.RoundTripper, error) {
	config = rest.CopyConfig(config)
	config.Wrap(func(network http.RoundTripper) http.RoundTripper {
		return backend.RoundTripperFunc(func(r *http.Request) (*http.Response, error) {
			response, err := network.RoundTrip(r)
			if err != nil {
				return nil, networkError{err}
			}
			return response, nil
		})
	})
	authenticated, err := rest.TransportFor(config)
	return backend.RoundTripperFunc(func(r *http.Request) (*http.Response, error) {
		response, err := authenticated.RoundTrip(r)
		_, fromNetwork := errors.AsType[networkError](err)
		_, fromIssuer := errors.AsType[net.Error](err) // an OIDC issuer that is unreachable
		if err != nil && !fromNetwork && !fromIssuer && r.Context().Err() == nil {
			return nil, engine.MarkDenied(err)
		}
		return response, err
	}), err
}

// noRetries stops client-go from sending a request up to ten more times after a Retry-After header.
type noRetries struct{ rest.Interface }

func (n noRetries) Get() *rest.Request    { return n.Interface.Get().MaxRetries(0) }
func (n noRetries) Post() *rest.Request   { return n.Interface.Post().MaxRetries(0) }
func (n noRetries) Delete() *rest.Request { return n.Interface.Delete().MaxRetries(0) }

func (n noRetries) Patch(kind types.PatchType) *rest.Request {
	return n.Interface.Patch(kind).MaxRetries(0)
}

func (c *client) getResourceClient(r resource, namespace string) dynamic.ResourceInterface {
	return c.api.Resource(r.GroupVersionResource).Namespace(namespace)
}

// get returns nil and no error only if the API server reports that this exact object does not exist.
func (c *client) get(ctx context.Context, r resource, namespace, name string) (*unstructured.Unstructured, error) {
	object, err := c.getResourceClient(r, namespace).Get(ctx, name, metav1.GetOptions{})
	if isAbsent(err, r, name) {
		return nil, nil
	}
	if err == nil && (object.GetKind() != r.kind || object.GetName() != name || object.GetUID() == "") {
		err = errBadResponse
	}
	if err != nil {
		return nil, c.classifyError(fmt.Sprintf("reading %s %q", r.kind, name), err, nil)
	}
	return object, nil
}

// A page is one response to a list request.
type page struct {
	Kind     string          `json:"kind"`
	Metadata metav1.ListMeta `json:"metadata"`
	// Items is an array, so that the decoder skips the excess items of an oversized page.
	Items [10 * pageSize]map[string]any `json:"items"`
}

// list returns all the objects that match the selector, or an error.
func (c *client) list(ctx context.Context, r resource, namespace, selector string) ([]unstructured.Unstructured, error) {
	operation := fmt.Sprintf("listing %s in namespace %q", r.Resource, namespace)
	var objects []unstructured.Unstructured
	var continueToken string
	for range maxListItems / pageSize {
		p, err := c.readPage(ctx, r, namespace, selector, continueToken)
		if err != nil {
			return nil, c.classifyError(operation, err, nil)
		}
		if p.Items[len(p.Items)-1] != nil {
			return nil, fmt.Errorf("%s: a page has at least %d objects; the requested limit is %d", operation, len(p.Items), pageSize)
		}
		for _, item := range slices.DeleteFunc(p.Items[:], func(item map[string]any) bool { return item == nil }) {
			objects = append(objects, unstructured.Unstructured{Object: item})
		}
		if continueToken = p.Metadata.Continue; continueToken == "" {
			return objects, nil
		}
		if len(objects) >= maxListItems {
			break
		}
	}
	return nil, fmt.Errorf("%s: the list exceeds the limit of %d objects", operation, maxListItems)
}

func (c *client) readPage(ctx context.Context, r resource, namespace, selector, continueToken string) (*page, error) {
	prefix := path.Join("/apis", r.Group, r.Version)
	if r.Group == "" {
		prefix = path.Join("/api", r.Version)
	}
	request := c.rest.Get().AbsPath(prefix).Namespace(namespace).Resource(r.Resource).SetHeader("Accept", "application/json").
		Param("labelSelector", selector).Param("limit", strconv.Itoa(pageSize))
	if continueToken != "" {
		request = request.Param("continue", continueToken)
	}
	result := request.Do(ctx)
	body, err := result.Raw()
	if err != nil {
		return nil, result.Error() // it decodes the server's Status
	}
	var p page
	if json.Unmarshal(body, &p) != nil || p.Kind != r.kind+"List" || p.Metadata.ResourceVersion == "" {
		return nil, errBadResponse
	}
	return &p, nil
}
