package dockertest

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/moby/moby/api/types/container"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
)

// An Admin uses an engine directly, bypassing the proxy and the provider's client.
type Admin struct{ client *http.Client }

func newAdmin(engine *dockerenv.Engine) Admin {
	return Admin{client: &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(engine.Host(), "unix://"))
		},
	}}}
}

// SendRequest sends body, unless it is nil, as JSON, and returns the response regardless of its status.
func (a Admin) SendRequest(tb testing.TB, method, path string, body any) (status int, responseBody []byte) {
	tb.Helper()
	var content []byte
	if body != nil {
		var err error
		content, err = json.Marshal(body)
		env.Must(tb, err)
	}
	request, err := http.NewRequestWithContext(context.Background(), method, "http://localhost"+path, bytes.NewReader(content))
	env.Must(tb, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := a.client.Do(request)
	env.Must(tb, err)
	defer response.Body.Close()
	responseBody, err = io.ReadAll(response.Body)
	env.Must(tb, err)
	return response.StatusCode, responseBody
}

// Do is SendRequest for a request that must succeed. It decodes the response into result unless that is nil.
func (a Admin) Do(tb testing.TB, method, path string, body, result any) {
	tb.Helper()
	status, responseBody := a.SendRequest(tb, method, path, body)
	if status >= http.StatusBadRequest {
		tb.Fatalf("%s %s: %d %s", method, path, status, responseBody)
	}
	if result != nil {
		env.Must(tb, json.Unmarshal(responseBody, result))
	}
}

// HasResource reports whether a GET of the path returns 200.
func (a Admin) HasResource(tb testing.TB, path string) bool {
	tb.Helper()
	status, responseBody := a.SendRequest(tb, http.MethodGet, path, nil)
	if status != http.StatusOK && status != http.StatusNotFound {
		tb.Fatalf("GET %s: %d %s", path, status, responseBody)
	}
	return status == http.StatusOK
}

// InspectContainer reads a container by its name or ID.
func (a Admin) InspectContainer(tb testing.TB, ref string) (inspected container.InspectResponse) {
	tb.Helper()
	a.Do(tb, http.MethodGet, "/containers/"+ref+"/json", nil, &inspected)
	return inspected
}

// CreateContainer creates a container of the test image, and does not start it.
func (a Admin) CreateContainer(tb testing.TB, name string, labels map[string]string) backendtest.MachineRef {
	tb.Helper()
	var created container.CreateResponse
	a.Do(tb, http.MethodPost, "/containers/create?name="+name, container.Config{Image: dockerenv.Image, Labels: labels}, &created)
	return backendtest.MachineRef{Address: lease.Address(name), Instance: created.ID}
}

// ListMachines returns the containers labelled with the lease ID.
func (a Admin) ListMachines(tb testing.TB, id lease.ID) []backendtest.MachineRef {
	tb.Helper()
	var containers []container.Summary
	filter := url.QueryEscape(`{"label":["lease=` + string(id) + `"]}`)
	a.Do(tb, http.MethodGet, "/containers/json?all=1&filters="+filter, nil, &containers)
	var existing []backendtest.MachineRef
	for _, c := range containers {
		name := strings.TrimPrefix(strings.Join(c.Names, ","), "/")
		existing = append(existing, backendtest.MachineRef{Address: lease.Address(name), Instance: c.ID})
	}
	return existing
}

// Exists reports whether the container still exists.
func (a Admin) Exists(tb testing.TB, machine backendtest.MachineRef) bool {
	tb.Helper()
	return a.HasResource(tb, "/containers/"+machine.Instance+"/json")
}
