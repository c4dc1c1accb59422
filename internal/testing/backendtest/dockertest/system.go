// Package dockertest provides a real Docker engine, behind a fault proxy, as a [backendtest.System].
package dockertest

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/docker"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// Engines are the engine that a test binary's systems share, and the empty one that they can
// switch to. Each starts when it is first needed.
type Engines struct {
	primary, other *env.Shared[*dockerenv.Engine]
}

// Shared is passed to [env.Main], which stops it.
var Shared = Engines{primary: env.NewShared(dockerenv.Start), other: env.NewShared(dockerenv.Start)}

// Stop stops the engines that were started.
func (e Engines) Stop() error { return errors.Join(e.primary.Stop(), e.other.Stop()) }

// A System is an engine behind a dedicated proxy.
type System struct {
	Admin
	Engine *dockerenv.Engine
	proxy  *faultproxy.Proxy
}

// New returns a system on the shared engine.
func New(tb testing.TB) *System {
	tb.Helper()
	return NewOnEngine(tb, Shared.primary.Get(tb))
}

// NewOnEngine returns a system on the given engine, for a test that restarts it or counts all its containers.
func NewOnEngine(tb testing.TB, engine *dockerenv.Engine) *System {
	tb.Helper()
	proxy := faultproxy.New(tb, faultproxy.Options{Upstream: faultproxy.Upstream{URL: engine.Host()}})
	return &System{Admin: newAdmin(engine), Engine: engine, proxy: proxy}
}

// Driver implements [backendtest.System].
func (*System) Driver() backend.Driver { return docker.Driver }

// Env implements [backendtest.System].
func (s *System) Env() map[string]string {
	return map[string]string{"DOCKER_HOST": "tcp://" + s.proxy.Addr()}
}

// Specs implements [backendtest.System].
func (*System) Specs() backendtest.Specs {
	newSpec := func(image, seconds string) json.RawMessage {
		return fmt.Appendf(nil, `{"image":%q,"command":["sleep",%q]}`, image, seconds)
	}
	return backendtest.Specs{
		Plain:            newSpec(dockerenv.Image, "86400"),
		Changed:          newSpec(dockerenv.Image, "86401"),
		ChangedAttribute: "command",
		// The registry is a closed port on the engine's own loopback, so no pull leaves its namespace.
		Missing: newSpec("127.0.0.1:1/missing:1", "86400"),
	}
}

// Traits implements [backendtest.System].
func (*System) Traits() backendtest.Traits {
	return backendtest.Traits{MaxRefreshRequests: 1, StopsAtDeadline: true}
}

// Proxy implements [backendtest.System].
func (s *System) Proxy() *faultproxy.Proxy { return s.proxy }

// IsCreate implements [backendtest.System]. A request with no name is a precheck, which creates nothing.
func (*System) IsCreate(r faultproxy.Request) bool {
	return r.Method == http.MethodPost && strings.HasSuffix(r.Path, "/containers/create") && r.Query.Has("name")
}

// IsWrite implements [backendtest.System].
func (*System) IsWrite(r faultproxy.Request) bool {
	return r.Method != http.MethodGet && r.Method != http.MethodHead
}

// DeleteMachine implements [backendtest.System].
func (s *System) DeleteMachine(tb testing.TB, id lease.ID) {
	tb.Helper()
	s.Do(tb, http.MethodDelete, "/containers/"+id.MachineName()+"?force=1", nil, nil)
}

// ReplaceNonce implements [backendtest.System]. Labels cannot change, so it creates a new container.
func (s *System) ReplaceNonce(tb testing.TB, id lease.ID) backendtest.MachineRef {
	tb.Helper()
	labels := s.getLabels(tb, id)
	labels[lease.LabelNonce] = "another"
	return s.replaceContainer(tb, id, labels)
}

// ReplaceWithIdenticalLabels implements [backendtest.System].
func (s *System) ReplaceWithIdenticalLabels(tb testing.TB, id lease.ID) backendtest.MachineRef {
	tb.Helper()
	return s.replaceContainer(tb, id, s.getLabels(tb, id))
}

// ReplaceWithUnlabeled implements [backendtest.System].
func (s *System) ReplaceWithUnlabeled(tb testing.TB, id lease.ID) backendtest.MachineRef {
	tb.Helper()
	return s.replaceContainer(tb, id, nil)
}

// CopyMachine implements [backendtest.System].
func (s *System) CopyMachine(tb testing.TB, id lease.ID) backendtest.MachineRef {
	tb.Helper()
	return s.CreateContainer(tb, id.MachineName()+"-copy", s.getLabels(tb, id))
}

// GetCondition implements [backendtest.System].
func (s *System) GetCondition(tb testing.TB, id lease.ID) backendtest.Condition {
	tb.Helper()
	return backendtest.Condition{Running: s.InspectContainer(tb, s.ListMachines(tb, id)[0].Instance).State.Running}
}

// PowerOff implements [backendtest.System].
func (s *System) PowerOff(tb testing.TB, id lease.ID) (stopped bool) {
	tb.Helper()
	s.Do(tb, http.MethodPost, "/containers/"+id.MachineName()+"/stop?t=0", nil, nil)
	return true
}

// SwitchScope implements [backendtest.System]. DOCKER_HOST is unchanged.
func (s *System) SwitchScope(tb testing.TB) (restoreScope func()) {
	tb.Helper()
	routeTo := func(engine *dockerenv.Engine) {
		env.Must(tb, s.proxy.SetUpstream(faultproxy.Upstream{URL: engine.Host()}))
	}
	routeTo(Shared.other.Get(tb))
	return func() { routeTo(s.Engine) }
}

func (s *System) getLabels(tb testing.TB, id lease.ID) map[string]string {
	tb.Helper()
	return s.InspectContainer(tb, id.MachineName()).Config.Labels
}

func (s *System) replaceContainer(tb testing.TB, id lease.ID, labels map[string]string) backendtest.MachineRef {
	tb.Helper()
	s.DeleteMachine(tb, id)
	return s.CreateContainer(tb, id.MachineName(), labels)
}
