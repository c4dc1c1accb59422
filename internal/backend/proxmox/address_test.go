package proxmox_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

const configuredAddress = "192.0.2.10"

var staticIP = attrs{"ip_address": configuredAddress + "/24"}

// assertConfiguredAddress requires a warning at create, and a ready lease even just after a reboot.
func (f *fixture) assertConfiguredAddress() {
	f.Helper()
	l, err := f.WithRetryLimit(10).Acquire(f.newSpecRequest(staticIP))
	env.Must(f, err)
	assertEqual(f, "address", l.Machine.IPAddress, configuredAddress)
	if !slices.ContainsFunc(l.Warnings, func(warning lease.Warning) bool { return strings.Contains(warning.Message, configuredAddress) }) {
		f.Errorf("no warning contains the address: %q", l.Warnings)
	}
	f.sim.SetUptime(f.getGuest().VMID, 0)
	l = f.MustInspect(f.id)
	assertEqual(f, "ready on refresh", l.IsReady(), true)
	assertEqual(f, "address on refresh", l.Machine.IPAddress, configuredAddress)
	assertEqual(f, "warnings on refresh", len(l.Warnings), 0)
}

// assertWaitsOneMinute requires a not-ready error, and then sets the guest's uptime to just over a minute.
func (f *fixture) assertWaitsOneMinute() {
	f.Helper()
	_, err := f.WithRetryLimit(10).Acquire(f.newSpecRequest(staticIP))
	f.assertError(err, diagnostic.CodeNotReady)
	assertEqual(f, "running", f.getGuest().Running, true)
	f.sim.SetUptime(f.getGuest().VMID, 61*time.Second)
}

func TestAddress_NetworkSnippetFallsBackToConfigured(t *testing.T) {
	expectFallbackAfter := func(change func(*fixture)) func(*fixture) {
		return func(f *fixture) {
			f.waitForTasksAfterEachWrite()
			f.sim.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{"cicustom": "network=local:snippets/net.yaml"})
			change(f)
			f.assertConfiguredAddress()
		}
	}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"the agent is denied": expectFallbackAfter(func(f *fixture) { f.sim.RevokePrivileges(proxmoxsim.TokenID, "/vms", "VM.GuestAgent.Audit") }),
		"the agent is not enabled": expectFallbackAfter(func(f *fixture) {
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.StartForked, Run: func(vmid int) {
				f.sim.EditConfig(vmid, proxmoxsim.Config{"agent": "0"})
			}})
		}),
		"the agent does not respond": expectFallbackAfter(func(f *fixture) {
			f.sim.SetAgent(proxmoxsim.AllGuests, proxmoxsim.AgentNotRunning)
			f.assertWaitsOneMinute()
		}),
	})
}

func TestAddress_UnmanagedContainerFallsBackToConfigured(t *testing.T) {
	f := newFixture(t, ctClone, proxmoxsim.Options{})
	f.waitForTasksAfterEachWrite()
	f.sim.EditConfig(proxmoxsim.CTTemplate, proxmoxsim.Config{"ostype": "unmanaged"})
	f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.StartForked, Run: func(vmid int) {
		f.sim.SetInterfaces(vmid, proxmoxsim.Interface{Name: "eth0"})
	}})
	f.assertWaitsOneMinute()
	f.assertConfiguredAddress()
}
