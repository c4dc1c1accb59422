package proxmox_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

// assertCreateRejected requires a create that is rejected immediately, and then a guest under the same ID.
func (f *fixture) assertCreateRejected(invalidAttributes attrs, message string, fixCause func()) {
	f.Helper()
	f.assertError(f.tryAcquireWithRetryLimit(invalidAttributes), diagnostic.CodeRejected, message)
	f.AssertPhase(f.id, lease.Rejected)
	f.assertCreateCount(1)
	fixCause()
	f.acquireGuest(nil)
	assertEqual(f, "guests created", f.sim.Counts().GuestsCreated, 1)
}

func TestCreate_ErrorResponseDoesNotRetireID(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string]proxmoxsim.Options{"PVE 9": {}, "PVE 8, pool-scoped": {Dialect: proxmoxsim.PVE8, PoolScoped: true}} {
		t.Run(name+"/an os_template with no extension", func(t *testing.T) {
			f := newFixture(t, ct, opts)
			f.assertCreateRejected(attrs{"os_template": "local:vztmpl/debian"}, "unable to parse", func() {})
		})
		t.Run(name+"/an offline storage", func(t *testing.T) {
			f := newFixture(t, ct, opts)
			f.sim.SetStorageOnline(proxmoxsim.LocalStorage, false)
			f.assertCreateRejected(nil, "unable to activate", func() { f.sim.SetStorageOnline(proxmoxsim.LocalStorage, true) })
		})
		t.Run(name+"/a bind mount", func(t *testing.T) {
			f := newFixture(t, ctClone, opts)
			setMountPoint := func(value string) { f.sim.EditConfig(proxmoxsim.CTTemplate, proxmoxsim.Config{"mp0": value}) }
			setMountPoint("/srv/data,mp=/data")
			f.assertCreateRejected(nil, "type bind", func() { setMountPoint("") })
		})
	}
}

func TestCreate_RejectsErrorResponseWithoutMessage(t *testing.T) {
	runCases(t, ct, proxmoxsim.Options{Dialect: proxmoxsim.PVE8, StandardReasons: true}, map[string]func(*fixture){
		"a storage that the token may not use": func(f *fixture) {
			f.sim.RevokePrivileges(proxmoxsim.TokenID, "/storage/"+proxmoxsim.SharedStorage, "Datastore.AllocateSpace")
			f.assertCreateRejected(attrs{"storage": proxmoxsim.SharedStorage}, "403", func() {})
			f.MustRelease(f.id)
		},
		"a 500": func(f *fixture) {
			f.assertCreateRejected(attrs{"os_template": "local:vztmpl/debian"}, "500", func() {})
		},
		"a 500 whose Server header a proxy replaced": func(f *fixture) {
			f.Sys.Proxy().AddRule(faultproxy.Rule{Match: f.Sys.IsCreate, Response: &faultproxy.Response{
				Status: http.StatusInternalServerError, Header: http.Header{"Server": {"nginx"}}, Body: `{"data":null}`,
			}})
			f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeRejected)
			f.acquireGuest(nil)
		},
	})
}

func TestCreate_AmbiguousErrorIsUncertain(t *testing.T) {
	table := map[string]func(*fixture){}
	for name, effect := range map[string]proxmoxsim.Effect{
		"a gateway's 500":          proxmoxsim.RejectRequest(500, "").FromGateway(),
		"a 408":                    proxmoxsim.RejectRequest(408, ""),
		"a 499":                    proxmoxsim.RejectRequest(499, "Client Closed Request").FromGateway(),
		"a task list lock timeout": proxmoxsim.RejectRequest(500, "can't lock file '/var/log/pve/tasks/.active.lock' - got timeout"),
	} {
		table[name] = func(f *fixture) {
			f.injectCreateFault(proxmoxsim.Fault{Effect: effect})
			f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeUncertain)
			f.AssertPhase(f.id, lease.Submitted)
			f.assertCreateCount(1)
		}
	}
	runCases(t, vm, proxmoxsim.Options{}, table)
}

func TestCreate_AdoptsGuestDespiteErrorResponse(t *testing.T) {
	forEachFlavor(t, proxmoxsim.Options{PoolScoped: true}, func(f *fixture) {
		f.injectCreateFault(proxmoxsim.Fault{Effect: proxmoxsim.FailResponse(http.StatusForbidden, "").FromGateway()})
		f.assertOneGuestAfter(f.sim.PauseAt(createSteps[f.flavor][0]))
		f.assertCreateCount(1)
	})
}

func TestSelectAddress_AfterRejection(t *testing.T) {
	rejectCreate := func(f *fixture) int {
		f.injectCreateFault(proxmoxsim.Fault{Effect: proxmoxsim.RejectRequest(http.StatusBadRequest, "")})
		f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeRejected)
		return f.sim.Writes()[0].VMID
	}
	expectWaitFor := func(newExistingGuestConfig func(*fixture) proxmoxsim.Config) func(*fixture) {
		return func(f *fixture) {
			f.sim.AddGuest(proxmoxsim.Guest{VMID: 700, Config: newExistingGuestConfig(f)})
			connection, err := f.Connect()
			env.Must(f, err)
			create, err := connection.Prepare(f.Context(), f.newSpecRequest(nil).Intent)
			env.Must(f, err)
			defer create.Done()
			unused := func(context.Context, lease.Address) (engine.AddressUse, error) { return engine.AddressUse{}, nil }
			address, err := create.SelectAddress(f.Context(), "700", unused)
			if _, busy := errors.AsType[*engine.BusyError](err); !busy {
				f.Errorf("SelectAddress = %q, %v; expected a BusyError", address, err)
			}
		}
	}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"reuses the VMID": func(f *fixture) {
			rejectedVMID := rejectCreate(f)
			assertEqual(f, "VMID", f.acquireGuest(nil).VMID, rejectedVMID)
		},
		"selects another VMID if a foreign guest occupies the previous one": func(f *fixture) {
			foreign := f.sim.AddGuest(proxmoxsim.Guest{VMID: rejectCreate(f)})
			f.acquireGuest(nil)
			f.assertCreateCount(2)
			f.assertGuestUnchanged(foreign)
		},
		"selects another VMID if the range excludes the previous one": func(f *fixture) {
			rejectCreate(f)
			assertEqual(f, "VMID", f.acquireGuest(attrs{"vmid_range": attrs{"min": 700, "max": 700}}).VMID, 700)
		},
		"selects another VMID if a leftover volume conflicts": func(f *fixture) {
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneStub, Fail: `Logical Volume "vm-1-cloudinit" already exists`})
			if vmid := f.acquireGuest(nil).VMID; vmid == f.sim.Writes()[0].VMID {
				f.Errorf("VMID %d was tried twice", vmid)
			}
		},
		"waits for a stub": expectWaitFor(func(*fixture) proxmoxsim.Config { return proxmoxsim.Config{"lock": "clone"} }),
		"waits for the lease's own guest": expectWaitFor(func(f *fixture) proxmoxsim.Config {
			return proxmoxsim.Config{"description": "lease=" + string(f.id)}
		}),
	})
}

// The first release recorded a create that found its VMID in use as an operation ID.
func TestObserve_DecodesLegacyConflict(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	connection, err := f.Connect()
	env.Must(f, err)
	f.sim.AddGuest(proxmoxsim.Guest{VMID: 700})
	f.sim.AddGuest(proxmoxsim.Guest{VMID: 701, Config: proxmoxsim.Config{"lock": "clone"}})
	for vmid, hasConflict := range map[int]bool{700: true, 701: false, 702: true} {
		observed, err := connection.Observe(t.Context(), engine.Target{
			ID: f.id, Nonce: lease.NewNonce(), Location: proxmoxsim.Node1, Address: lease.Address(strconv.Itoa(vmid)),
			OperationID: "a clash: cloning for pve1: 500 config file already exists",
		})
		env.Must(f, err)
		assertEqual(f, fmt.Sprint("retryable conflict at VMID ", vmid), observed.Failure != nil && observed.Failure.Retryable, hasConflict)
	}
}
