// Package daytonatest runs the Daytona simulator behind a fault proxy, as a [backendtest.System].
package daytonatest

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim/daytonasimtest"
)

// CheckInterval is the polling interval of a system's driver.
const CheckInterval = 5 * time.Millisecond

// Options select the server and the credential. The zero value is the hosted service and an API key.
type Options struct {
	Server daytonasim.Options
	JWT    bool
}

// A System is one simulator, which no other test shares.
type System struct {
	Sim *daytonasim.Sim

	proxy           *faultproxy.Proxy
	jwt             bool
	isLegacyProfile bool
	// organization is the ID of the organization that Env selects.
	organization string
}

// New starts the hosted service, accessed with an API key, until the test ends.
func New(tb testing.TB) *System {
	tb.Helper()
	return NewWithOptions(tb, Options{})
}

// NewWithOptions starts a system with the given options.
func NewWithOptions(tb testing.TB, opts Options) *System {
	tb.Helper()
	server := daytonasimtest.Start(tb, opts.Server)
	upstream := faultproxy.Upstream{URL: strings.TrimSuffix(server.URL(), "/api")}
	return &System{
		Sim: server, proxy: faultproxy.New(tb, faultproxy.Options{Upstream: upstream}),
		jwt: opts.JWT, isLegacyProfile: opts.Server.Profile == daytonasim.Legacy, organization: server.Organization(),
	}
}

// Driver implements [backendtest.Installation].
func (*System) Driver() backend.Driver { return daytona.NewDriver(CheckInterval) }

// Env implements [backendtest.Installation].
func (s *System) Env() map[string]string {
	if s.jwt {
		return s.JWTEnv()
	}
	env := map[string]string{"CRABBOX_DAYTONA_API_URL": s.proxy.URL() + "/api", "CRABBOX_DAYTONA_API_KEY": s.Sim.APIKey()}
	if s.isLegacyProfile { // this profile does not report a key's organization, and no sandbox exists yet to read it from
		env["CRABBOX_DAYTONA_ORGANIZATION_ID"] = s.organization
	}
	return env
}

// JWTEnv is Env with a new JWT, regardless of the system's initial credential.
func (s *System) JWTEnv() map[string]string {
	return map[string]string{
		"CRABBOX_DAYTONA_API_URL":         s.proxy.URL() + "/api",
		"CRABBOX_DAYTONA_JWT_TOKEN":       s.Sim.AddJWT(s.organization),
		"CRABBOX_DAYTONA_ORGANIZATION_ID": s.organization,
	}
}

// Specs implements [backendtest.Installation].
func (*System) Specs() backendtest.Specs {
	return backendtest.Specs{
		Plain:            json.RawMessage(`{"snapshot":"` + daytonasim.DefaultSnapshot + `"}`),
		Changed:          json.RawMessage(`{"snapshot":"` + daytonasim.DefaultSnapshot + `","auto_stop":"30m"}`),
		ChangedAttribute: "auto_stop",
		Missing:          json.RawMessage(`{"snapshot":"no-such-snapshot"}`),
	}
}

// Traits implements [backendtest.System].
func (s *System) Traits() backendtest.Traits {
	return backendtest.Traits{MaxRefreshRequests: 1, NativeExpiry: !s.isLegacyProfile}
}

// Proxy implements [backendtest.System].
func (s *System) Proxy() *faultproxy.Proxy { return s.proxy }

// IsCreate implements [backendtest.System].
func (*System) IsCreate(r faultproxy.Request) bool {
	return r.Method == http.MethodPost && r.Path == "/api/sandbox"
}

// IsWrite implements [backendtest.System].
func (*System) IsWrite(r faultproxy.Request) bool { return r.Method != http.MethodGet }

// ListMachines implements [backendtest.Installation]. A sandbox is listed until it has been destroyed.
func (s *System) ListMachines(_ testing.TB, id lease.ID) []backendtest.MachineRef {
	var machines []backendtest.MachineRef
	for _, sandbox := range s.listSandboxes(id) {
		machines = append(machines, newMachineRef(sandbox))
	}
	return machines
}

// Exists implements [backendtest.System].
func (s *System) Exists(_ testing.TB, machine backendtest.MachineRef) bool {
	return s.Sim.Sandbox(machine.Instance).Desired != daytonasim.Destroyed
}

// DeleteMachine implements [backendtest.System].
func (s *System) DeleteMachine(tb testing.TB, id lease.ID) {
	tb.Helper()
	s.Sim.DeleteSandbox(s.GetSandbox(tb, id).ID)
}

// ReplaceNonce implements [backendtest.System].
func (s *System) ReplaceNonce(tb testing.TB, id lease.ID) backendtest.MachineRef {
	tb.Helper()
	sandbox := s.GetSandbox(tb, id)
	sandbox.Labels[lease.LabelNonce] = "another"
	s.Sim.SetLabels(sandbox.ID, sandbox.Labels)
	return newMachineRef(sandbox)
}

// ReplaceWithIdenticalLabels implements [backendtest.System].
func (s *System) ReplaceWithIdenticalLabels(tb testing.TB, id lease.ID) backendtest.MachineRef {
	tb.Helper()
	sandbox := s.GetSandbox(tb, id)
	s.Sim.DeleteSandbox(sandbox.ID)
	return s.addSandbox(sandbox.Name, sandbox.Labels)
}

// ReplaceWithUnlabeled implements [backendtest.System].
func (s *System) ReplaceWithUnlabeled(tb testing.TB, id lease.ID) backendtest.MachineRef {
	tb.Helper()
	s.DeleteMachine(tb, id)
	// With the lease's snapshot too, it would be indistinguishable from an unobserved sandbox that was relabelled.
	return newMachineRef(s.Sim.Sandbox(s.Sim.AddSandbox(daytonasim.Sandbox{Name: id.MachineName(), Snapshot: "foreign-snapshot"})))
}

// CopyMachine implements [backendtest.System].
func (s *System) CopyMachine(tb testing.TB, id lease.ID) backendtest.MachineRef {
	tb.Helper()
	sandbox := s.GetSandbox(tb, id)
	return s.addSandbox(sandbox.Name+"-copy", sandbox.Labels)
}

// RefuseNextCreate implements [backendtest.System].
func (s *System) RefuseNextCreate(testing.TB) (message string) {
	message = "Sandboxes are frozen by policy " + rand.Text()
	s.Sim.InjectFault(daytonasim.Fault{Method: http.MethodPost, Path: "/sandbox", Response: daytonasim.NewErrorResponse(http.StatusBadRequest, message)})
	return message
}

// GetCondition implements [backendtest.System].
func (s *System) GetCondition(tb testing.TB, id lease.ID) backendtest.Condition {
	tb.Helper()
	sandbox := s.GetSandbox(tb, id)
	return backendtest.Condition{Running: sandbox.State == daytonasim.Started, Deadline: sandbox.AutoDestroyAt}
}

// PowerOff implements [backendtest.System].
func (s *System) PowerOff(tb testing.TB, id lease.ID) (stopped bool) {
	tb.Helper()
	s.Sim.StopSandbox(s.GetSandbox(tb, id).ID)
	return true
}

// SwitchScope implements [backendtest.System].
func (s *System) SwitchScope(testing.TB) (restoreScope func()) {
	switchOrganization := func(organization string) {
		s.organization = organization
		s.Sim.MoveKey(organization)
	}
	switchOrganization(daytonasim.NewOrganization())
	return func() { switchOrganization(s.Sim.Organization()) }
}

// GetSandbox returns the one sandbox labelled with the lease ID, or fails the test.
func (s *System) GetSandbox(tb testing.TB, id lease.ID) daytonasim.Sandbox {
	tb.Helper()
	sandboxes := s.listSandboxes(id)
	if len(sandboxes) != 1 {
		tb.Fatalf("%d sandboxes are labelled %s, expected 1", len(sandboxes), id)
	}
	return sandboxes[0]
}

func (s *System) listSandboxes(id lease.ID) []daytonasim.Sandbox {
	return slices.DeleteFunc(s.Sim.ListUndestroyedSandboxes(), func(sandbox daytonasim.Sandbox) bool { return sandbox.Labels[lease.LabelLease] != string(id) })
}

func (s *System) addSandbox(name string, labels map[string]string) backendtest.MachineRef {
	return newMachineRef(s.Sim.Sandbox(s.Sim.AddSandbox(daytonasim.Sandbox{Name: name, Labels: labels})))
}

func newMachineRef(sandbox daytonasim.Sandbox) backendtest.MachineRef {
	return backendtest.MachineRef{Address: lease.Address(sandbox.Name), Instance: sandbox.ID}
}
