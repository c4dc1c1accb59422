package proxmoxsim_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

const (
	vmPath   = "/nodes/pve1/qemu/200"
	ctPath   = "/nodes/pve1/lxc/200"
	cloneVM  = "POST /nodes/pve1/qemu/9000/clone newid=200&description=marker"
	cloneCT  = "POST /nodes/pve1/lxc/9100/clone newid=200&description=marker"
	createCT = "POST /nodes/pve1/lxc vmid=200&description=marker&rootfs=local-lvm:8&ostemplate=" + proxmoxsim.OSTemplate
)

// A client sends requests written as "METHOD PATH BODY".
type client struct {
	*proxmoxsim.Server
	t      *testing.T
	http   *http.Client
	header http.Header
}

// startSimulator does not check violations, since many tests send invalid requests deliberately.
func startSimulator(t *testing.T, opts proxmoxsim.Options) *client {
	t.Helper()
	s, err := proxmoxsim.New(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	c := &client{Server: s, t: t, http: &http.Client{Transport: &http.Transport{}}}
	c.useToken(proxmoxsim.TokenID, proxmoxsim.TokenSecret)
	return c
}

func (c *client) useToken(id, secret string) {
	c.header = http.Header{"Authorization": {"PVEAPIToken=" + id + "=" + secret}}
}

func (c *client) loginAsRoot() {
	session := c.getObject("POST /access/ticket username=root@pam&password=" + proxmoxsim.RootPassword)
	c.header = http.Header{"Cookie": {fmt.Sprint("PVEAuthCookie=", session["ticket"])}}
	c.header.Set("CSRFPreventionToken", fmt.Sprint(session["CSRFPreventionToken"]))
}

// send returns the status line and the body, or "no response".
func (c *client) send(request string) (status, body string) {
	c.t.Helper()
	method, rest, _ := strings.Cut(request, " ")
	path, payload, _ := strings.Cut(rest, " ")
	req, err := http.NewRequestWithContext(c.t.Context(), method, c.URL()+"/api2/json"+path, strings.NewReader(payload))
	if err != nil {
		c.t.Fatal(err)
	}
	if req.Header = c.header.Clone(); strings.HasPrefix(payload, "{") {
		req.Header.Set("Content-Type", "application/json")
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return "no response", ""
	}
	data, err := io.ReadAll(resp.Body)
	if closeErr := resp.Body.Close(); err != nil || closeErr != nil {
		c.t.Fatal(err, closeErr)
	}
	return resp.Status, string(data)
}

func getData[T any](c *client, request string) T {
	c.t.Helper()
	var response struct{ Data T }
	status, body := c.send(request)
	if err := json.Unmarshal([]byte(body), &response); err != nil || status != "200 OK" {
		c.t.Fatalf("%s: %s %s: %v", request, status, body, err)
	}
	return response.Data
}

func (c *client) getObject(request string) map[string]any {
	c.t.Helper()
	return getData[map[string]any](c, request)
}

func formatTaskPath(upid string) string {
	return "/nodes/" + strings.Split(upid, ":")[1] + "/tasks/" + url.PathEscape(upid)
}

// getExitStatus returns "task EXITSTATUS", or "task running" for one blocked at a gate.
func (c *client) getExitStatus(upid string) string {
	c.t.Helper()
	c.WaitUntilIdle()
	if exit, stopped := c.getObject("GET " + formatTaskPath(upid) + "/status")["exitstatus"]; stopped {
		return fmt.Sprint("task ", exit)
	}
	return "task running"
}

// getOutcome returns the status line and the body, or the exit status of the task that the request starts.
func (c *client) getOutcome(request string) string {
	c.t.Helper()
	status, body := c.send(request)
	if upid, isTask := strings.CutPrefix(body, `{"data":"UPID:`); isTask {
		return c.getExitStatus("UPID:" + strings.TrimSuffix(upid, `"}`))
	}
	return status + " " + body
}

// assertOutcome requires each fragment in the outcome, or absent from it if the fragment starts with "!".
func (c *client) assertOutcome(request string, fragments ...string) {
	c.t.Helper()
	actual := c.getOutcome(request)
	for _, fragment := range fragments {
		if text, absent := strings.CutPrefix(fragment, "!"); strings.Contains(actual, text) == absent {
			c.t.Errorf("%s\n  actual: %s\nexpected: %s", request, actual, fragment)
		}
	}
}

func assertEqual[T comparable](t *testing.T, description string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s = %v, expected %v", description, actual, expected)
	}
}

// A scenario runs on a separate cluster.
type scenario struct {
	opts proxmoxsim.Options
	run  func(*client)
}

func runScenarios(t *testing.T, scenarios map[string]scenario) {
	t.Helper()
	for name, s := range scenarios {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s.run(startSimulator(t, s.opts))
		})
	}
}
