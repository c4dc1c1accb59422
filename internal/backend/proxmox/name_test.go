package proxmox_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

// longName has markup, and is encoded in many labels.
var longName = lease.Name("acme/<web> & é=%41/" + strings.Repeat("ü", 150))

func (f *fixture) newNamedRequest(name lease.Name, overrides attrs) engine.Request {
	req := f.newSpecRequest(overrides)
	req.ID, req.Name = "", name
	return req
}

// acquireName acquires the name, and sets the fixture's ID to its lease.
func (f *fixture) acquireName(name lease.Name, overrides attrs) proxmoxsim.Guest {
	f.Helper()
	l, err := f.Acquire(f.newNamedRequest(name, overrides))
	env.Must(f, err)
	f.id = l.ID
	return f.getGuest()
}

func (f *fixture) updateLease(update reconcile.Update) (engine.Result, error) {
	ctx, eng := f.WithRetryLimit(20).NewEngine()
	return eng.Update(ctx, f.id, update)
}

func (f *fixture) assertUnrecordedInNewLedger(req engine.Request) {
	f.Helper()
	guestCount := len(f.sim.ListCreatedGuests())
	_, err := backendtest.NewFixture(f, f.Sys).Acquire(req)
	backendtest.AssertError(f, err, diagnostic.CodeConflict, diagnostic.UnrecordedMachine)
	assertEqual(f, "guests", len(f.sim.ListCreatedGuests()), guestCount)
}

func TestNamedLease_RenewsStartsAndRecreates(t *testing.T) {
	forEachFlavor(t, proxmoxsim.Options{}, func(f *fixture) {
		g := f.acquireName(longName, nil)
		writeCount := len(f.sim.Writes())
		l, err := f.updateLease(reconcile.Update{Renew: true, TTL: time.Hour, Start: true})
		env.Must(f, err)
		assertEqual(f, "writes that record the renewal", len(f.sim.Writes())-writeCount, 1)
		assertNoWrites := f.expectNoWrites()
		assertEqual(f, "has a deadline", !l.Deadline.IsZero(), true)
		assertEqual(f, "stopped while it runs", f.MustInspect(f.id).Machine.Stopped, false)
		f.sim.SetRunning(g.VMID, false)
		assertEqual(f, "stopped", f.MustInspect(f.id).Machine.Stopped, true)
		assertNoWrites()

		l, err = f.updateLease(reconcile.Update{Start: true, WaitForReady: true})
		env.Must(f, err)
		assertEqual(f, "running and ready", f.getGuest().Running && l.IsReady(), true)

		firstID := f.id
		f.MustRelease(f.id)
		if f.acquireName(longName, nil); f.id == firstID {
			f.Errorf("%s has a second guest", firstID)
		}
	})
}

func TestObserve_UnconfiguredGuestIsNotStopped(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	f.sim.InjectFault(proxmoxsim.Fault{Path: guestURL + "/resize", Effect: proxmoxsim.RejectRequest(http.StatusBadRequest, "")})
	l, err := f.Acquire(f.newNamedRequest("dev", nil))
	f.assertError(err, diagnostic.CodeNotReady)
	f.id = l.ID
	defer f.expectNoWrites()()
	_, _ = f.updateLease(reconcile.Update{Start: true})
	assertEqual(f, "stopped", f.MustInspect(f.id).Machine.Stopped, false)
}

func TestNamedLease_IsFoundWithoutLedger(t *testing.T) {
	forEachFlavor(t, proxmoxsim.Options{}, func(f *fixture) {
		f.acquireName(longName, nil)
		f.assertUnrecordedInNewLedger(f.newNamedRequest(longName, nil))
		f.sim.PushStats()
		f.assertUnrecordedInNewLedger(f.newNamedRequest(longName, nil))

		ctx, eng := backendtest.NewFixture(f, f.Sys).NewEngine()
		l, err := eng.ImportName(ctx, longName, []lease.Site{{Kind: f.Sys.Driver().Kind}})
		env.Must(f, err)
		assertEqual(f, "the imported lease", fmt.Sprint(l.ID, l.Name), fmt.Sprint(f.id, longName))
	})
}

func TestNamedLease_OfflineNodeRetainsName(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	f.sim.MigrateGuest(f.acquireName("dev", nil).VMID, proxmoxsim.Node2)
	f.sim.PushStats()
	f.sim.SetNodeOnline(proxmoxsim.Node2, false)
	f.assertUnrecordedInNewLedger(f.newNamedRequest("dev", nil))
	f.acquireName("another", nil)
}

func TestFind_ByNameReadsNoOtherLease(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	f.acquireGuest(nil)
	for i := range 3 {
		f.acquireName(lease.Name(fmt.Sprint("name-", i)), nil)
	}
	f.sim.PushStats()
	connection, err := f.Connect()
	env.Must(f, err)
	readCount, q := len(f.listRequests(http.MethodGet, "/config")), f.newQuery(cache.Fresh, nil)
	q.ID, q.Name = "", "name-2"
	machines, err := connection.Find(t.Context(), q)
	if env.Must(f, err); len(machines) != 1 || machines[0].Labels.Marker().ID != f.id {
		t.Errorf("found %v, expected the guest of %s", machines, f.id)
	}
	assertEqual(f, "configs read", len(f.listRequests(http.MethodGet, "/config"))-readCount, 1)
}

func TestOutputs_SSHUser(t *testing.T) {
	assertUser := func(f *fixture, expected string) {
		f.acquireGuest(nil)
		assertEqual(f, "ssh_user", string(f.MustInspect(f.id).Machine.Outputs["ssh_user"]), expected)
	}
	t.Parallel()
	t.Run("of a container", func(t *testing.T) { assertUser(newFixture(t, ct, proxmoxsim.Options{}), `"root"`) })
	t.Run("of the image by default", func(t *testing.T) { assertUser(newFixture(t, vm, proxmoxsim.Options{}), "") })
	t.Run("of the template", func(t *testing.T) {
		f := newFixture(t, vm, proxmoxsim.Options{})
		f.sim.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{"ciuser": "ops"})
		assertUser(f, `"ops"`)
	})
}
