package cli

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/proxmox"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func TestMain(m *testing.M) { env.Main(m) }

// A fixture is one ledger, a simulated Proxmox cluster, and the environment that configures them.
type fixture struct {
	*backendtest.Fixture
	t       *testing.T
	pve     *proxmoxtest.System
	systems []backendtest.System
	drivers []backend.Driver
	env     map[string]string
}

// newFixture sets the ledger's clock 24 hours earlier, so that for a command every ttl and settle time has
// passed. It has no driver with a default endpoint.
func newFixture(t *testing.T) *fixture {
	t.Parallel()
	pve := proxmoxtest.NewVM(t)
	f := &fixture{Fixture: backendtest.NewFixture(t, pve), t: t, pve: pve, env: map[string]string{}}
	f.AdvanceClock(-24 * time.Hour)
	f.env["CRABBOX_LEDGER"] = f.LedgerPath
	f.addSystem(pve)
	f.drivers = append(f.drivers, proxmox.LXCDriver)
	return f
}

func newFixtureWithoutLedger(t *testing.T) *fixture {
	f := newFixture(t)
	env.Must(t, os.Remove(f.LedgerPath))
	return f
}

func (f *fixture) addSystem(system backendtest.System) {
	f.systems, f.drivers = append(f.systems, system), append(f.drivers, system.Driver())
	maps.Copy(f.env, system.Env())
}

// newLeaseFixture creates leases on another system, in the fixture's ledger.
func (f *fixture) newLeaseFixture(system backendtest.System) *backendtest.Fixture {
	leases := backendtest.NewFixture(f.t, system)
	leases.Ledger = f.Ledger
	return leases
}

func (f *fixture) acquireOverdueLease(leases *backendtest.Fixture) lease.ID {
	f.t.Helper()
	request := leases.NewRequest(backendtest.NewID(), nil)
	request.TTL = time.Hour
	_, err := leases.Acquire(request)
	env.Must(f.t, err)
	return request.ID
}

// delayCreate creates a lease whose create is still in flight, and returns a function that delivers it.
func (f *fixture) delayCreate(system backendtest.System) (id lease.ID, deliver func()) {
	f.t.Helper()
	leases, id := f.newLeaseFixture(system), backendtest.NewID()
	delayed := system.Proxy().AddRule(faultproxy.Rule{Match: system.IsCreate, Fault: faultproxy.DelayDelivery})
	if _, err := leases.WithRetryLimit(2).Acquire(leases.NewRequest(id, nil)); err == nil {
		f.t.Fatal("a lease was acquired although its create was delayed")
	}
	f.AssertPhase(id, lease.Submitted)
	return id, func() {
		_, err := delayed.Deliver()
		env.Must(f.t, err)
		f.pve.Sim.WaitUntilIdle()
	}
}

// blockResponses configures the cluster to accept requests and never respond.
func (f *fixture) blockResponses() (resume func()) {
	return f.pve.Proxy().AddRule(faultproxy.Rule{Times: faultproxy.Always, Before: func(faultproxy.Request) { <-f.t.Context().Done() }}).Remove
}

type result struct {
	t        *testing.T
	out, err string
}

func (f *fixture) newBuild() app.Build {
	return app.Build{Version: "1.2.3", Drivers: f.drivers, Env: func(name string) string { return f.env[name] }}
}

func (f *fixture) runWithInput(ctx context.Context, stdin io.Reader, expectedCode int, args ...string) result {
	f.t.Helper()
	var out, err strings.Builder
	if actual := Run(ctx, f.newBuild(), args, Streams{In: stdin, Out: &out, Err: &err}); actual != expectedCode {
		f.t.Fatalf("%q exited with %d, expected %d\nstdout:\n%s\nstderr:\n%s", args, actual, expectedCode, &out, &err)
	}
	return result{t: f.t, out: out.String(), err: err.String()}
}

// runCommand runs a command with empty input, and fails the test unless its exit code is expectedCode.
func (f *fixture) runCommand(expectedCode int, args ...string) result {
	f.t.Helper()
	return f.runWithInput(f.t.Context(), strings.NewReader(""), expectedCode, args...)
}

// runWithConfirmation calls beforeResponse, and then responds with yes during the prompt.
func (f *fixture) runWithConfirmation(beforeResponse func(), expectedCode int, args ...string) result {
	f.t.Helper()
	return f.runWithInput(f.t.Context(), readerFunc(func(p []byte) (int, error) {
		beforeResponse()
		return copy(p, "y\n"), nil
	}), expectedCode, args...)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// assertNoWrites fails the test if operation writes to the ledger's directory or to a backend.
func (f *fixture) assertNoWrites(operation func()) {
	f.t.Helper()
	before := f.captureState()
	operation()
	if diff := cmp.Diff(before, f.captureState()); diff != "" {
		f.t.Errorf("the ledger or a backend was written to (-before +after):\n%.2000s", diff)
	}
}

// assertNoBackendWrites fails the test if operation writes to a backend.
func (f *fixture) assertNoBackendWrites(operation func()) {
	f.t.Helper()
	before := f.listWrites()
	operation()
	if diff := cmp.Diff(before, f.listWrites()); diff != "" {
		f.t.Errorf("a backend was written to (-before +after):\n%s", diff)
	}
}

func (f *fixture) listWrites() (requests []string) {
	for _, system := range f.systems {
		for _, r := range system.Proxy().FilterRequests(system.IsWrite) {
			requests = append(requests, r.Method+" "+r.Path)
		}
	}
	return requests
}

func (f *fixture) captureState() map[string]string {
	env.Must(f.t, f.Ledger.Close())
	state := map[string]string{"backends": strings.Join(f.listWrites(), "\n")}
	files, err := filepath.Glob(filepath.Join(filepath.Dir(f.LedgerPath), "*"))
	env.Must(f.t, err)
	for _, file := range files {
		data, err := os.ReadFile(file)
		env.Must(f.t, err)
		state[file] = string(data)
	}
	return state
}

func assertText(t *testing.T, actual string, expectedSubstrings ...string) {
	t.Helper()
	for _, substring := range expectedSubstrings {
		if !strings.Contains(actual, substring) {
			t.Errorf("substring %q not found in:\n%s", substring, actual)
		}
	}
}

// decodeField returns a field of the JSON on standard output, which must contain nothing else.
func decodeField[T any](r result, name string) (value T) {
	r.t.Helper()
	var object map[string]json.RawMessage
	if err := json.Unmarshal([]byte(r.out), &object); err != nil {
		r.t.Fatalf("standard output is not one JSON object: %v\n%s", err, r.out)
	}
	env.Must(r.t, json.Unmarshal(object[name], &value))
	return value
}

// assertJSON compares all of standard output.
func (r result) assertJSON(expected string) {
	r.t.Helper()
	var expectedValue, actual any
	env.Must(r.t, json.Unmarshal([]byte(expected), &expectedValue))
	env.Must(r.t, json.Unmarshal([]byte(r.out), &actual))
	if diff := cmp.Diff(expectedValue, actual); diff != "" {
		r.t.Errorf("JSON (-expected +actual):\n%s", diff)
	}
}

func (r result) assertError(code, reason string) {
	r.t.Helper()
	if actual := decodeField[map[string]string](r, "error"); actual["code"] != code || actual["reason"] != reason {
		r.t.Errorf("error = %v, expected %s %s", actual, code, reason)
	}
}

func (r result) assertChanged(expected bool) {
	r.t.Helper()
	if actual := decodeField[bool](r, "changed"); actual != expected {
		r.t.Errorf("changed = %t, expected %t:\n%s", actual, expected, r.out)
	}
}
