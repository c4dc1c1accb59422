package backendtest

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// RunWithoutFaults checks the part of the contract that needs no control over the installation.
// Each case releases its lease, whether or not it passes.
func RunWithoutFaults(t *testing.T, openInstallation func(testing.TB) Installation) {
	t.Helper()
	cases := map[string]func(*testing.T, *Fixture, lease.ID){
		"a lease is acquired, replayed, released and retired": checkLifecycle,
		"a changed intent reports its attribute":              checkChangedIntent,
		"a rejected ID can be reused":                         checkRejection,
		"concurrent runs create one machine":                  checkConcurrentAcquire,
		"a lost ledger conflicts, and import recovers":        checkLostLedger,
	}
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fixture, id := NewFixture(t, openInstallation(t)), NewID()
			defer func() {
				if fixture.GetLease(id).Phase.IsOpen() {
					if _, err := fixture.Release(id); err != nil {
						t.Errorf("%s may have leaked: %v", id, err)
					}
				}
			}()
			cases[name](t, fixture, id)
		})
	}
}

func checkLifecycle(t *testing.T, fixture *Fixture, id lease.ID) {
	req := fixture.NewRequest(id, nil)
	firstLease, err := fixture.Acquire(req)
	env.Must(t, err)
	machines := fixture.AssertMachines(id, 1)
	if !firstLease.IsReady() || firstLease.Machine.NativeID == "" || firstLease.Machine.Name != id.MachineName() || firstLease.Address != machines[0].Address {
		t.Errorf("acquired %+v as %+v, expected it ready and named, at %s", firstLease.Lease, firstLease.Machine, machines[0].Address)
	}
	if diff := cmp.Diff(slices.Sorted(slices.Values(fixture.installation.Driver().Capabilities.Identity)), slices.Sorted(maps.Keys(firstLease.Identity))); diff != "" {
		t.Errorf("identity (-declared +recorded):\n%s", diff)
	}
	if labels := firstLease.Machine.Labels; labels[lease.LabelCrabbox] != "true" || labels[lease.LabelKeep] != "true" || labels[lease.LabelProvider] == "" {
		t.Errorf("labels = %v, expected the Crabbox CLI to list the machine and to skip it in cleanup", labels)
	}

	replayed, err := fixture.Acquire(req)
	env.Must(t, err)
	if !maps.Equal(replayed.Identity, firstLease.Identity) || !slices.Equal(fixture.AssertMachines(id, 1), machines) {
		t.Errorf("the replay returned %v, expected %v", replayed.Identity, firstLease.Identity)
	}

	for range 2 {
		released, err := fixture.Release(id)
		env.Must(t, err)
		if released.Phase != lease.Released || released.Reason != lease.Destroyed {
			t.Errorf("the lease is %s (%s), expected released (destroyed)", released.Phase, released.Reason)
		}
		fixture.AssertMachines(id, 0)
	}
	_, err = fixture.Acquire(req)
	AssertError(t, err, diagnostic.CodeConflict, diagnostic.Retired)
	fixture.AssertMachines(id, 0)
}

func checkChangedIntent(t *testing.T, fixture *Fixture, id lease.ID) {
	_, err := fixture.Acquire(fixture.NewRequest(id, nil))
	env.Must(t, err)
	specs := fixture.installation.Specs()
	_, err = fixture.Acquire(fixture.NewRequest(id, specs.Changed))
	if AssertError(t, err, diagnostic.CodeConflict, diagnostic.IntentChanged); !strings.Contains(err.Error(), "."+specs.ChangedAttribute) {
		t.Errorf("error %q does not mention %s", err, specs.ChangedAttribute)
	}
	fixture.AssertMachines(id, 1)
}

func checkRejection(t *testing.T, fixture *Fixture, id lease.ID) {
	_, err := fixture.Acquire(fixture.NewRequest(id, fixture.installation.Specs().Missing))
	AssertError(t, err, diagnostic.CodeRejected, "")
	fixture.AssertMachines(id, 0)
	_, err = fixture.Acquire(fixture.NewRequest(id, nil))
	env.Must(t, err)
	fixture.AssertMachines(id, 1)
}

func checkConcurrentAcquire(t *testing.T, fixture *Fixture, id lease.ID) {
	req := fixture.NewRequest(id, nil)
	results, errs := make([]engine.Result, 6), make([]error, 6)
	var runs sync.WaitGroup
	for i := range results {
		ctx, eng := fixture.newEngineWithLedger(fixture.openLedger())
		runs.Go(func() { results[i], errs[i] = eng.Acquire(ctx, req) })
	}
	runs.Wait()
	for i, result := range results {
		env.Must(t, errs[i])
		if !maps.Equal(result.Identity, results[0].Identity) {
			t.Errorf("one run returned %v and another %v", results[0].Identity, result.Identity)
		}
	}
	fixture.AssertMachines(id, 1)
}

func checkLostLedger(t *testing.T, fixture *Fixture, id lease.ID) {
	req := fixture.NewRequest(id, nil)
	req.TTL, req.Slug = time.Hour, "lost-ledger"
	// Text that would forge a marker if it were written unescaped.
	req.Labels = lease.Labels{"note": "x\nlease=cbx_000000000000\r\ntf_nonce=forged;keep=false \"é\" <b>%41", "example.com/team": "build"}
	firstLease, err := fixture.Acquire(req)
	env.Must(t, err)

	emptyFixture := NewFixture(t, fixture.installation)
	_, err = emptyFixture.Acquire(req)
	conflict := AssertError(t, err, diagnostic.CodeConflict, diagnostic.UnrecordedMachine)
	fixture.AssertMachines(id, 1)

	ctx, eng := emptyFixture.NewEngine()
	ref, err := lease.ParseRef(conflict.ImportID)
	env.Must(t, err)
	imported, err := eng.Import(ctx, id, []lease.Site{ref.Site})
	env.Must(t, err)
	if imported.Phase != lease.Acquired || !maps.Equal(imported.Identity, firstLease.Identity) || imported.Marker() != firstLease.Marker() {
		t.Errorf("imported %+v, expected %+v", imported.Lease, firstLease.Lease)
	}
	if changed := imported.Intent.ListChanged(req.Fields()); len(changed) > 0 {
		t.Errorf("the import did not restore %v", changed)
	}
	_, err = emptyFixture.Release(id)
	env.Must(t, err)
	fixture.AssertMachines(id, 0)
}
