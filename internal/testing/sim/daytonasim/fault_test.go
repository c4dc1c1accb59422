package daytonasim_test

import (
	"context"
	"os"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

func TestInjectFault_DropsResponse(t *testing.T) {
	t.Parallel()
	for name, response := range map[string]*daytonasim.Response{
		"dropped": daytonasim.NewDroppedResponse(), "truncated": daytonasim.NewTruncatedResponse(), "gateway": daytonasim.NewRawResponse(502, "text/html", "<h1>Bad gateway</h1>"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startClient(t, daytonasim.Options{})
			for createdCount, commit := range []bool{false, true} {
				c.InjectFault(daytonasim.Fault{Method: "POST", Path: "/sandbox", Commit: commit, Response: response})
				status, _, _, err := c.send(t.Context(), "POST /sandbox {}")
				if lost := err != nil || status == 502; !lost || len(c.ListCreatedSandboxes()) != createdCount {
					t.Errorf("commit %t: actual %d, %v and %d sandboxes; expected a lost response and %d", commit, status, err, len(c.ListCreatedSandboxes()), createdCount)
				}
			}
		})
	}
}

func TestInjectFault_AppliesFault(t *testing.T) {
	t.Parallel()
	runScenarios(t, map[string]scenario{
		"a create commits after its client has disconnected": {run: func(c client) {
			gate := make(chan struct{})
			ctx, disconnect := context.WithCancel(c.t.Context())
			defer disconnect()
			c.InjectFault(daytonasim.Fault{Method: "POST", Gate: gate, Response: daytonasim.NewBlockedResponse(), Before: func(daytonasim.Request) { disconnect() }})
			if _, _, _, err := c.send(ctx, `POST /sandbox {"name":"a"}`); err == nil {
				c.t.Fatal("the blocked create request returned a response")
			}
			c.assertResponse("GET /sandbox/a", 404)
			close(gate)
			c.waitUntil("the create commits", func() bool { return len(c.ListUndestroyedSandboxes()) == 1 })
		}},
		"Close terminates a blocked and gated request": {run: func(c client) {
			injection := c.InjectFault(daytonasim.Fault{Gate: make(chan struct{}), Response: daytonasim.NewBlockedResponse()})
			done := make(chan error)
			go func() { _, _, _, err := c.send(c.t.Context(), "POST /sandbox {}"); done <- err }()
			c.waitUntil("the request arrives", func() bool { return injection.HitCount() == 1 })
			c.Close()
			if err := <-done; err == nil || len(c.ListCreatedSandboxes()) != 0 {
				c.t.Errorf("actual %v and %d sandboxes; expected an error and none", err, len(c.ListCreatedSandboxes()))
			}
		}},
		"a fault selects its requests": {run: func(c client) {
			id := c.createSandbox("")
			c.InjectFault(daytonasim.Fault{Path: "/sandbox/*", Skip: 1, Times: 2, Response: daytonasim.NewNotFoundResponse(id)})
			for _, status := range []int{200, 404, 404, 200} {
				c.assertResponse("GET /sandbox/paginated", 200)
				c.assertResponse("GET /sandbox/"+id, status)
			}
		}},
		"a rewrite applies until it is removed": {run: func(c client) {
			injection := c.InjectFault(daytonasim.Fault{Query: "page=2", Times: daytonasim.Always, Rewrite: func(body map[string]any) { body["total"] = nil }})
			c.assertResponse("GET /sandbox/paginated?page=1", 200, `"total":0`)
			for range 2 {
				c.assertResponse("GET /sandbox/paginated?page=2", 200, `"total":null`)
			}
			injection.Remove()
			c.assertResponse("GET /sandbox/paginated?page=2", 200, `"total":0`)
		}},
		"a callback runs between the commit and the response": {run: func(c client) {
			c.InjectFault(daytonasim.Fault{After: func(r daytonasim.Request) { c.DeleteSandbox(r.Sandbox) }})
			c.assertResponse("GET /sandbox/"+c.createSandbox(""), 404)
		}},
		"a rate limit reports its bucket": {run: func(c client) {
			for bucket, name := range map[string]string{"sandbox-create": "Retry-After-sandbox-create", "failed-auth": "Retry-After"} {
				c.InjectFault(daytonasim.Fault{Response: daytonasim.NewRateLimitResponse(bucket, 7)})
				if status, header, _, err := c.send(c.t.Context(), "GET /sandbox"); status != 429 || header.Get(name) != "7" {
					c.t.Errorf("%s: actual %d, %v, %v", bucket, status, header, err)
				}
			}
		}},
	})
}

func TestNew_RejectsMissingSchema(t *testing.T) {
	t.Setenv("CRABBOX_TEST_SCHEMAS", t.TempDir())
	if _, err := daytonasim.New(daytonasim.Options{}); err == nil || !strings.Contains(err.Error(), "daytona-openapi.json") {
		t.Errorf("New = %v; expected an error that contains the file name", err)
	}
}

func TestSchema_RecordsViolations(t *testing.T) {
	t.Parallel()
	if os.Getenv("CRABBOX_TEST_SCHEMAS") == "" {
		t.Skip("set CRABBOX_TEST_SCHEMAS to a directory that contains daytona-openapi.json")
	}
	sim, err := daytonasim.New(daytonasim.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(sim.Close)
	c := client{Sim: sim, t: t, token: sim.APIKey()}
	c.AddSandbox(daytonasim.Sandbox{Name: "invalid-state", State: "hibernating"})
	for i, tc := range []struct {
		request  string
		status   int
		expected string
	}{
		{`POST /sandbox {"ttl":1}`, 200, `unknown body field "ttl"`},
		{`POST /sandbox {"buildInfo":{"dockerfileContent":"","x":1}}`, 200, `unknown body field "x"`},
		{`POST /sandbox {"public":"yes"}`, 400, "boolean"},
		{"GET /sandbox?name=none&page=1", 200, `unknown query parameter "page"`},
		{"GET /sandbox?limit=201", 400, "limit"},
		{"GET /workspace", 404, "unknown operation"},
		{"GET /sandbox/invalid-state", 200, "response"},
	} {
		c.assertResponse(tc.request, tc.status)
		if actual := c.Violations(); len(actual) != i+1 || !strings.Contains(actual[i], tc.expected) {
			t.Fatalf("after %s, violations = %q; expected a new one with %q", tc.request, actual, tc.expected)
		}
	}
}
