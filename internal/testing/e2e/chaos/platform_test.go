//go:build chaos && unix

package chaos

import (
	"bytes"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/agentsandboxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonav2test"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

// A platform provides the backend's history, which an audit needs in addition to [backendtest.System].
type platform interface {
	// countCreatedMachines counts the machines that each lease has ever had.
	countCreatedMachines() map[lease.ID]int
	// addForeignMachine creates the foreign machine with the given index, with a name similar to the lease's.
	addForeignMachine(similarTo lease.ID, nth int) backendtest.MachineRef
	// hasChanged reports whether a write has reached the machine.
	hasChanged(backendtest.MachineRef) bool
	// waitForTasks waits for the work that continues after a write has its response, if it could reach a foreign machine.
	waitForTasks()
}

func newPlatform(tb testing.TB, sys backendtest.System) platform {
	tb.Helper()
	switch sys := sys.(type) {
	case *proxmoxtest.System:
		return proxmoxSim{sys.Sim}
	case *daytonatest.System:
		return daytonaSim{sys.Sim}
	case *daytonav2test.System:
		return daytonaV2Sim{sys}
	case *dockertest.System:
		return realServer{sys, func(name string) backendtest.MachineRef { return sys.CreateContainer(tb, name, crabboxLabels) }}
	case *agentsandboxtest.System:
		return realServer{sys, func(name string) backendtest.MachineRef { return sys.AddClaim(tb, name, crabboxLabels, nil) }}
	}
	tb.Fatalf("no audit is written for %T", sys)
	return nil
}

var (
	leaseIDPattern = regexp.MustCompile(`cbx_[a-f0-9]{12}`)
	crabboxLabels  = map[string]string{"crabbox": "true"}
)

func formatSimilarName(id lease.ID, index int) string {
	return id.MachineName() + "-" + strconv.Itoa(index)
}

type proxmoxSim struct{ sim *proxmoxsim.Server }

func (p proxmoxSim) countCreatedMachines() map[lease.ID]int {
	created, counted := map[lease.ID]int{}, map[int]bool{}
	for _, r := range p.sim.Writes() {
		if id := leaseIDPattern.FindString(r.Params["description"]); id != "" && r.Reached != 0 && !counted[r.Reached] {
			counted[r.Reached] = true
			created[lease.ID(id)]++
		}
	}
	return created
}

// addForeignMachine uses the lease's exact name, since guest names are not unique on Proxmox.
func (p proxmoxSim) addForeignMachine(similarTo lease.ID, index int) backendtest.MachineRef {
	g := p.sim.AddGuest(proxmoxsim.Guest{VMID: 100 + index, Config: proxmoxsim.Config{"name": similarTo.MachineName(), "tags": "crabbox"}})
	return backendtest.MachineRef{Address: lease.Address(strconv.Itoa(g.VMID)), Instance: strconv.Itoa(g.Incarnation)}
}

// addUnreadableGuest adds an unrelated guest whose config request fails with the status.
func (p proxmoxSim) addUnreadableGuest(index, status int) backendtest.MachineRef {
	g := p.sim.AddGuest(proxmoxsim.Guest{VMID: 100 + index, Config: proxmoxsim.Config{"name": "unreadable"}})
	p.sim.PushStats()
	p.sim.InjectFault(proxmoxsim.Fault{
		Method: http.MethodGet, Path: fmt.Sprintf("/nodes/*/*/%d/config", g.VMID), Times: proxmoxsim.Always,
		Effect: proxmoxsim.RejectRequest(status, ""),
	})
	return backendtest.MachineRef{Address: lease.Address(strconv.Itoa(g.VMID)), Instance: strconv.Itoa(g.Incarnation)}
}

func (p proxmoxSim) hasChanged(m backendtest.MachineRef) bool {
	return slices.ContainsFunc(p.sim.Writes(), func(r proxmoxsim.Request) bool { return strconv.Itoa(r.Reached) == m.Instance })
}

func (p proxmoxSim) waitForTasks() { p.sim.WaitUntilIdle() }

type daytonaSim struct{ sim *daytonasim.Sim }

func (d daytonaSim) countCreatedMachines() map[lease.ID]int {
	created := map[lease.ID]int{}
	for _, sandbox := range d.sim.ListCreatedSandboxes() {
		created[lease.ID(sandbox.Labels[lease.LabelLease])]++
	}
	return created
}

func (d daytonaSim) addForeignMachine(similarTo lease.ID, index int) backendtest.MachineRef {
	name := formatSimilarName(similarTo, index)
	return backendtest.MachineRef{Address: lease.Address(name), Instance: d.sim.AddSandbox(daytonasim.Sandbox{Name: name, Labels: crabboxLabels})}
}

func (d daytonaSim) hasChanged(m backendtest.MachineRef) bool {
	return slices.ContainsFunc(d.sim.ListWriteRequests(), func(r daytonasim.Request) bool { return r.Sandbox == m.Instance })
}

func (daytonaSim) waitForTasks() {}

type daytonaV2Sim struct{ sys *daytonav2test.System }

func (d daytonaV2Sim) countCreatedMachines() map[lease.ID]int {
	created := map[lease.ID]int{}
	for _, sandbox := range d.sys.Sim.Sandboxes() {
		if id := sandbox.Labels[lease.LabelLease]; id != "" {
			created[lease.ID(id)]++
		}
	}
	return created
}

func (d daytonaV2Sim) addForeignMachine(similarTo lease.ID, index int) backendtest.MachineRef {
	return d.sys.AddSandbox(formatSimilarName(similarTo, index), crabboxLabels)
}

func (d daytonaV2Sim) hasChanged(m backendtest.MachineRef) bool {
	return slices.ContainsFunc(d.sys.Proxy().FilterRequests(d.sys.IsWrite), func(r faultproxy.Request) bool { return strings.Contains(r.Path, m.Instance) })
}

func (daytonaV2Sim) waitForTasks() {}

// A realServer retains no history, so the responses that the proxy recorded are used.
type realServer struct {
	backendtest.System
	add func(name string) backendtest.MachineRef
}

func (s realServer) listAcceptedWrites() []faultproxy.Request {
	return s.Proxy().FilterRequests(func(r faultproxy.Request) bool {
		return s.IsWrite(r) && r.Forwarded && r.Status >= http.StatusOK && r.Status < http.StatusMultipleChoices
	})
}

func (s realServer) countCreatedMachines() map[lease.ID]int {
	created := map[lease.ID]int{}
	for _, r := range s.listAcceptedWrites() {
		if s.IsCreate(r) {
			created[lease.ID(leaseIDPattern.Find(r.Body))]++
		}
	}
	return created
}

func (s realServer) addForeignMachine(similarTo lease.ID, index int) backendtest.MachineRef {
	return s.add(formatSimilarName(similarTo, index))
}

func (s realServer) hasChanged(m backendtest.MachineRef) bool {
	return slices.ContainsFunc(s.listAcceptedWrites(), func(r faultproxy.Request) bool {
		// A write that names a UID reached that claim, and not a later one at the address.
		byAddress := slices.Contains(strings.Split(r.Path, "/"), string(m.Address)) && !bytes.Contains(r.Body, []byte(`"uid"`))
		return byAddress || strings.Contains(r.Path+string(r.Body), m.Instance)
	})
}

func (realServer) waitForTasks() {}
