package daytonasim_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim/daytonasimtest"
)

// A client calls a simulator with only net/http.
type client struct {
	*daytonasim.Sim
	t             *testing.T
	token         string
	organizations []string
}

func startClient(t *testing.T, opts daytonasim.Options) client {
	t.Helper()
	sim := daytonasimtest.Start(t, opts)
	return client{Sim: sim, t: t, token: sim.APIKey()}
}

func (c client) withToken(token string, organizations ...string) client {
	c.token, c.organizations = token, organizations
	return c
}

// send sends a request written as "METHOD /path [body]".
func (c client) send(ctx context.Context, request string) (status int, header http.Header, body string, err error) {
	method, rest, _ := strings.Cut(request, " ")
	path, payload, _ := strings.Cut(rest, " ")
	req, err := http.NewRequestWithContext(ctx, method, c.URL()+path, strings.NewReader(payload))
	if err != nil {
		return 0, nil, "", err
	}
	req.Header = http.Header{
		"Authorization": {"Bearer " + c.token}, "Content-Type": {"application/json"}, "X-Daytona-Organization-Id": c.organizations,
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, nil, "", err
	}
	defer func() { _ = resp.Body.Close() }()
	data, err := io.ReadAll(resp.Body)
	return resp.StatusCode, resp.Header, string(data), err
}

type response struct {
	ID         string `json:"id"`
	NextCursor string `json:"nextCursor"`
	Items      []struct {
		ID string `json:"id"`
	} `json:"items"`
}

// assertResponse checks a response's status, and that its body contains each fragment or, for one
// that starts with "!", lacks it.
func (c client) assertResponse(request string, status int, fragments ...string) response {
	c.t.Helper()
	actual, _, body, err := c.send(c.t.Context(), request)
	if err != nil || actual != status {
		c.t.Fatalf("%s = %d %s, %v; expected %d", request, actual, body, err, status)
	}
	for _, fragment := range fragments {
		if text, isNegated := strings.CutPrefix(fragment, "!"); strings.Contains(body, text) == isNegated {
			c.t.Fatalf("%s = %s; expected %s", request, body, fragment)
		}
	}
	var r response
	_ = json.Unmarshal([]byte(body), &r) // Some responses are intentionally not JSON.
	return r
}

func (c client) createSandbox(fields string) string {
	c.t.Helper()
	return c.assertResponse(fmt.Sprintf("POST /sandbox {%s}", fields), 200).ID
}

func (c client) waitUntil(description string, done func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("timed out waiting until %s", description)
		}
	}
}

type scenario struct {
	opts daytonasim.Options
	run  func(client)
}

func runScenarios(t *testing.T, scenarios map[string]scenario) {
	t.Helper()
	for name, s := range scenarios {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// Scenarios inspect the database through its list, as v0.190 serves it.
			s.opts.Paginated, s.opts.HideFailedDeletion = cmp.Or(s.opts.Paginated, daytonasim.PaginatedPresent), true
			s.run(startClient(t, s.opts))
		})
	}
}

const emptyItems = `"items":[]`
