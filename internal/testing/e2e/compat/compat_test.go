//go:build unix

package compat

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/registry"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func listFormats(t *testing.T) []string {
	t.Helper()
	paths, err := filepath.Glob("testdata/*/ledger.db")
	env.Must(t, err)
	for i := range paths {
		paths[i] = filepath.Dir(paths[i])
	}
	return paths
}

func forEachRelease(t *testing.T, run func(t *testing.T, dir string)) {
	t.Parallel()
	for _, dir := range listFormats(t) {
		t.Run(filepath.Base(dir), func(t *testing.T) { run(t, dir) })
	}
}

func TestLedger_OpensEveryFormat(t *testing.T) {
	forEachRelease(t, func(t *testing.T, dir string) {
		path := filepath.Join(t.TempDir(), "ledger.db")
		copyFile(t, filepath.Join(dir, "ledger.db"), path)
		l := openLedger(t, path, nil)
		expected, actual := loadEntries(t, dir), listEntries(t, l)
		compact := cmp.Transformer("compact", func(f lease.Fields) lease.Fingerprint { return f.Fingerprint() })
		if diff := cmp.Diff(expected, actual, compact); diff != "" || len(actual) == 0 {
			t.Fatalf("the ledger (-written +read):\n%s", diff)
		}
		env.Must(t, l.Commit(t.Context(), engine.Change{Lease: actual[0].Record, Annotation: engine.Annotation{Note: "it can still be written"}}))
	})
}

func TestFingerprints_Unchanged(t *testing.T) {
	forEachRelease(t, func(t *testing.T, dir string) {
		for _, v := range loadJSON[[]vector](t, dir, "fingerprints.json") {
			if actual := computeFingerprint(t, v); actual != v.Fingerprint {
				t.Errorf("%s %s has the fingerprint %s, expected %s", v.Kind, v.Spec, actual, v.Fingerprint)
			}
		}
	})
}

var namedBlockPattern = regexp.MustCompile(`resource "crabbox_lease" .*`)

// With no refresh, a destroy plan merges a fixed lease into the empty ledger, and an update in place
// merges a named lease. Neither sends a backend request.
func TestState_PlansCleanAndRestoresLeases(t *testing.T) {
	forEachRelease(t, func(t *testing.T, dir string) {
		for _, cli := range env.SelectCLIs() {
			stack := e2e.NewFixture(t, cli, map[string]string{"DOCKER_HOST": "unix://" + t.TempDir() + "/none"})
			stack.ShareOwner()
			copyFile(t, filepath.Join(dir, "main.tf"), filepath.Join(stack.Dir, "main.tf"))
			copyFile(t, filepath.Join(dir, "state.json"), stack.StatePath())
			assertNoValueChanges(t, stack)
			stack.RunCLI("plan", "-destroy", "-refresh=false").AssertOK()
			config, err := os.ReadFile(filepath.Join(dir, "main.tf"))
			if env.Must(t, err); namedBlockPattern.Match(config) {
				stack.Configure(namedBlockPattern.ReplaceAllString(string(config), "$0\n  keep_running = false"))
				stack.Apply("-refresh=false").AssertOK("0 added", "0 destroyed")
			}

			written := loadEntries(t, dir)
			rebuilt := listEntries(t, openLedger(t, stack.Env["CRABBOX_LEDGER"], nil))
			if len(rebuilt) != len(stack.ReadState()) || len(rebuilt) == 0 {
				t.Errorf("%s rebuilt %d records from %d leases", cli, len(rebuilt), len(stack.ReadState()))
			}
			for _, actual := range rebuilt {
				expected := written[slices.IndexFunc(written, func(e entry) bool { return e.Record.ID == actual.Record.ID })].Record
				expected.OperationID, expected.Intent, actual.Record.Intent = "", nil, nil
				// A lease with no owner is assigned the owner of the first run that has it in state.
				expected.Owner = lease.Owner{Principal: lease.Principal(stack.Env[app.OwnerVar])}
				if diff := cmp.Diff(expected, actual.Record); diff != "" {
					t.Errorf("under %s (-written +rebuilt):\n%s", cli, diff)
				}
			}
		}
	})
}

// assertNoValueChanges plans with no refresh. The CLI plans an update for a state that predates a sensitive
// attribute, although no value changes. A refresh resolves that, as TestUpgrade_PlansCleanAndDestroys verifies.
func assertNoValueChanges(t *testing.T, stack *e2e.Fixture) {
	t.Helper()
	stack.RunCLI("plan", "-refresh=false", "-out=upgrade.tfplan").AssertOK()
	var plan struct {
		Resources []struct {
			Address string
			Change  struct {
				Actions        []string
				Before, After  json.RawMessage
				AfterSensitive json.RawMessage `json:"after_sensitive"`
			}
		} `json:"resource_changes"`
	}
	env.Must(t, json.Unmarshal([]byte(stack.RunCLI("show", "-json", "upgrade.tfplan").AssertOK().Stdout), &plan))
	for _, resource := range plan.Resources {
		change := resource.Change
		marksSensitive := slices.Equal(change.Actions, []string{"update"}) && bytes.Contains(change.AfterSensitive, []byte(`"password_wo":true`))
		if !bytes.Equal(change.Before, change.After) || !marksSensitive && !slices.Equal(change.Actions, []string{"no-op"}) {
			t.Errorf("%s plans %v from %s to %s", resource.Address, change.Actions, change.Before, change.After)
		}
	}
	if len(plan.Resources) == 0 {
		t.Error("the plan has no resource")
	}
}

// Each backend is sent the exact create that the release sent, and this build must recognize the machine.
func TestMarkers_ImportAndRelease(t *testing.T) {
	forEachRelease(t, func(t *testing.T, dir string) {
		for label, oldCreate := range loadJSON[map[label]create](t, dir, "creates.json") {
			t.Run(string(label), func(t *testing.T) {
				kind := label.kind()
				sys := e2e.Systems[kind](t)
				fixture := backendtest.NewFixture(t, sys)
				resendCreate(t, fixture, sys, oldCreate)

				ctx, eng := fixture.NewEngine()
				imported, err := eng.Import(ctx, oldCreate.ID, []lease.Site{{Kind: kind}})
				env.Must(t, err)
				expected := newFixtureIntent(oldCreate.ID, oldCreate.Name, fixture.NewRequest(oldCreate.ID, oldCreate.Spec).Spec).Fields()
				// A named lease imports no deadline from its marker, since it may have been renewed.
				hasDeadline := oldCreate.Name == "" || sys.Traits().NativeExpiry
				if imported.Fingerprint != expected.Fingerprint() || len(imported.Intent.ListChanged(expected)) > 0 || imported.Deadline.IsZero() == hasDeadline {
					t.Errorf("imported %+v, expected the intent %s", imported.Lease, expected)
				}
				if oldCreate.Name != "" {
					// A search by the name must find the marker too.
					ctx, eng = backendtest.NewFixture(t, sys).NewEngine()
					found, err := eng.ImportName(ctx, oldCreate.Name, []lease.Site{{Kind: kind}})
					if env.Must(t, err); found.ID != oldCreate.ID || found.Name != oldCreate.Name {
						t.Errorf("ImportName returned %+v, expected %s", found.Lease, oldCreate.ID)
					}
				}
				_, err = fixture.Release(oldCreate.ID)
				env.Must(t, err)
				fixture.AssertMachines(oldCreate.ID, 0)
			})
		}
	})
}

// resendCreate sends an old create, with the path and credentials of a current one that it intercepts.
func resendCreate(t *testing.T, fixture *backendtest.Fixture, sys backendtest.System, oldCreate create) {
	sys.Proxy().AddRule(faultproxy.Rule{Match: sys.IsCreate, Fault: faultproxy.DropRequest})
	_, err := fixture.WithRetryLimit(1).Acquire(fixture.NewRequest(backendtest.NewID(), nil))
	backendtest.AssertError(t, err, diagnostic.CodeUncertain, "")
	current := sys.Proxy().FilterRequests(sys.IsCreate)[0]

	// Kubernetes derives the namespace from the path.
	current.Query, current.Body = oldCreate.Query, regexp.MustCompile(`,\s*"namespace": "[^"]*"`).ReplaceAll(oldCreate.Body, nil)
	env.Must(t, backendtest.ResendRequest(sys, current))
	fixture.AwaitMachine(oldCreate.ID)
}

func computeFingerprint(t *testing.T, v vector) lease.Fingerprint {
	t.Helper()
	drivers := registry.Drivers()
	spec, err := drivers[slices.IndexFunc(drivers, func(d backend.Driver) bool { return d.Kind == v.Kind })].ParseSpec(v.Spec)
	env.Must(t, err)
	return newFixtureIntent("cbx_0123456789ab", v.Name, spec).Fields().Fingerprint()
}

func openLedger(t *testing.T, path string, now func() time.Time) *ledger.Ledger {
	t.Helper()
	source, err := ledger.ParseSource(path)
	env.Must(t, err)
	l := ledger.New(source, ledger.Options{Now: now})
	t.Cleanup(func() { env.Must(t, l.Close()) })
	return l
}

func listEntries(t *testing.T, l *ledger.Ledger) (entries []entry) {
	t.Helper()
	records, err := l.List(t.Context(), engine.AllLeases)
	env.Must(t, err)
	for _, record := range records {
		history, err := l.ListHistory(t.Context(), record.ID)
		env.Must(t, err)
		entries = append(entries, entry{record, history})
	}
	return entries
}

func loadJSON[T any](t *testing.T, dir, name string) (value T) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	env.Must(t, err)
	env.Must(t, json.Unmarshal(data, &value))
	return value
}

func copyFile(t *testing.T, sourcePath, targetPath string) {
	t.Helper()
	data, err := os.ReadFile(sourcePath)
	env.Must(t, err)
	env.Must(t, os.WriteFile(targetPath, data, 0o644))
}
