// Package daytonav2test runs the simulator of Daytona's v2 API behind a fault proxy, as a [backendtest.System].
package daytonav2test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytonav2"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonav2sim"
)

// Options select the server and the sandboxes.
type Options struct {
	Server daytonav2sim.Options
	// Ephemeral sets persistent to false in the specs.
	Ephemeral bool
	// CheckInterval is the driver's polling interval. Three intervals must total at least the server's SearchLag.
	CheckInterval time.Duration
}

// A System is one simulator, which no other test shares.
type System struct {
	Sim *daytonav2sim.Sim

	opts  Options
	proxy *faultproxy.Proxy
	key   string
}

// New starts a system whose plan allows any ttl, until the test ends.
func New(tb testing.TB) *System {
	tb.Helper()
	return NewWithOptions(tb, Options{Server: daytonav2sim.Options{MaxTimeout: lease.MaxTTL + time.Hour}})
}

// NewWithOptions starts a system. The test fails for any traffic that violates Daytona's OpenAPI document.
func NewWithOptions(tb testing.TB, opts Options) *System {
	tb.Helper()
	sim, err := daytonav2sim.New(opts.Server)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		sim.Close()
		for _, violation := range sim.Violations() {
			tb.Errorf("Daytona v2 schema violation: %s", violation)
		}
	})
	proxy := faultproxy.New(tb, faultproxy.Options{Upstream: faultproxy.Upstream{URL: sim.URL()}})
	return &System{Sim: sim, opts: opts, proxy: proxy, key: sim.AddKey(sim.Project())}
}

// Driver implements [backendtest.Installation].
func (s *System) Driver() backend.Driver { return daytonav2.NewDriver(s.opts.CheckInterval) }

// Env implements [backendtest.Installation].
func (s *System) Env() map[string]string {
	return map[string]string{"CRABBOX_DAYTONA_V2_API_URL": s.proxy.URL(), "CRABBOX_DAYTONA_V2_API_KEY": s.key}
}

// Specs implements [backendtest.Installation].
func (s *System) Specs() backendtest.Specs {
	attributes := fmt.Sprintf(`"image":%q,"persistent":%t`, daytonav2sim.PlatformImage, !s.opts.Ephemeral)
	return backendtest.Specs{
		Plain:            json.RawMessage(`{` + attributes + `}`),
		Changed:          json.RawMessage(`{` + attributes + `,"idle_timeout":"30m"}`),
		ChangedAttribute: "idle_timeout",
		Missing:          json.RawMessage(`{"image":"no-such-image"}`),
		RequiredTTL:      time.Hour,
	}
}

// Traits implements [backendtest.System].
func (*System) Traits() backendtest.Traits {
	return backendtest.Traits{MaxRefreshRequests: 1, NativeExpiry: true}
}

// AwaitInventory implements [backendtest.LaggingSystem].
func (s *System) AwaitInventory() { time.Sleep(s.opts.Server.SearchLag) }

// Proxy implements [backendtest.System].
func (s *System) Proxy() *faultproxy.Proxy { return s.proxy }

// IsCreate implements [backendtest.System].
func (*System) IsCreate(r faultproxy.Request) bool {
	return r.Method == http.MethodPost && r.Path == "/sandboxes"
}

// IsWrite implements [backendtest.System].
func (*System) IsWrite(r faultproxy.Request) bool { return r.Method != http.MethodGet }

// ListMachines implements [backendtest.Installation].
func (s *System) ListMachines(_ testing.TB, id lease.ID) (machines []backendtest.MachineRef) {
	for _, sandbox := range s.listSandboxes(id) {
		machines = append(machines, backendtest.MachineRef{Address: lease.Address(sandbox.Name), Instance: sandbox.ID})
	}
	return machines
}

// Exists implements [backendtest.System].
func (s *System) Exists(_ testing.TB, machine backendtest.MachineRef) bool {
	return slices.ContainsFunc(s.Sim.Sandboxes(), func(sandbox daytonav2sim.Sandbox) bool {
		return sandbox.ID == machine.Instance && sandbox.Status != daytonav2sim.Deleting && sandbox.Status != daytonav2sim.Deleted
	})
}

// GetCondition implements [backendtest.System].
func (s *System) GetCondition(tb testing.TB, id lease.ID) backendtest.Condition {
	tb.Helper()
	sandbox := s.GetSandbox(tb, id)
	return backendtest.Condition{Running: sandbox.Status == daytonav2sim.Running, Deadline: sandbox.TimeoutAt}
}

// RefuseNextCreate implements [backendtest.System].
func (s *System) RefuseNextCreate(testing.TB) (message string) {
	message = "sandboxes are frozen by policy " + rand.Text()
	s.Sim.RejectNextCreate(http.StatusBadRequest, "BAD_REQUEST", message)
	return message
}

// PowerOff implements [backendtest.System].
func (s *System) PowerOff(tb testing.TB, id lease.ID) (stopped bool) {
	tb.Helper()
	sandbox := s.GetSandbox(tb, id)
	if sandbox.Persistent {
		s.Sim.SetStatus(sandbox.ID, daytonav2sim.Stopped)
	}
	return sandbox.Persistent
}

// DeleteMachine implements [backendtest.System].
func (s *System) DeleteMachine(tb testing.TB, id lease.ID) {
	tb.Helper()
	s.Sim.SetStatus(s.GetSandbox(tb, id).ID, daytonav2sim.Deleted)
}

// ReplaceNonce implements [backendtest.System].
func (s *System) ReplaceNonce(tb testing.TB, id lease.ID) backendtest.MachineRef {
	tb.Helper()
	sandbox := s.GetSandbox(tb, id)
	sandbox.Labels[lease.LabelNonce] = "another"
	s.Sim.SetLabels(sandbox.ID, sandbox.Labels)
	return backendtest.MachineRef{Address: lease.Address(sandbox.Name), Instance: sandbox.ID}
}

// ReplaceWithIdenticalLabels implements [backendtest.System].
func (s *System) ReplaceWithIdenticalLabels(tb testing.TB, id lease.ID) backendtest.MachineRef {
	tb.Helper()
	sandbox := s.GetSandbox(tb, id)
	s.DeleteMachine(tb, id)
	return s.AddSandbox(sandbox.Name, sandbox.Labels)
}

// ReplaceWithUnlabeled implements [backendtest.System].
func (s *System) ReplaceWithUnlabeled(tb testing.TB, id lease.ID) backendtest.MachineRef {
	tb.Helper()
	s.DeleteMachine(tb, id)
	return s.AddSandbox(id.MachineName(), nil)
}

// CopyMachine implements [backendtest.System].
func (s *System) CopyMachine(tb testing.TB, id lease.ID) backendtest.MachineRef {
	tb.Helper()
	sandbox := s.GetSandbox(tb, id)
	return s.AddSandbox(sandbox.Name+"-copy", sandbox.Labels)
}

// SwitchScope implements [backendtest.System], with a sibling project of the same organization.
func (s *System) SwitchScope(testing.TB) (restoreScope func()) {
	previousKey := s.key
	s.key = s.Sim.AddKey(uuid.NewString())
	return func() { s.key = previousKey }
}

// AddSandbox adds a sandbox whose image is not that of the specs.
func (s *System) AddSandbox(name string, labels map[string]string) backendtest.MachineRef {
	return backendtest.MachineRef{Address: lease.Address(name), Instance: s.Sim.AddSandbox(name, daytonav2sim.ProjectImage, labels)}
}

// GetSandbox returns the one sandbox labelled with the lease ID, or fails the test.
func (s *System) GetSandbox(tb testing.TB, id lease.ID) daytonav2sim.Sandbox {
	tb.Helper()
	sandboxes := s.listSandboxes(id)
	if len(sandboxes) != 1 {
		tb.Fatalf("%d sandboxes are labelled %s, expected 1", len(sandboxes), id)
	}
	return sandboxes[0]
}

func (s *System) listSandboxes(id lease.ID) []daytonav2sim.Sandbox {
	return slices.DeleteFunc(s.Sim.Sandboxes(), func(sandbox daytonav2sim.Sandbox) bool {
		return sandbox.Labels[lease.LabelLease] != string(id) || sandbox.Status == daytonav2sim.Deleted
	})
}
