// Package proxmoxtest runs a simulated Proxmox VE cluster behind a fault proxy, as a
// [backendtest.System] for VMs or for containers.
package proxmoxtest

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/proxmox"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim/proxmoxsimtest"
)

// A Flavor is a method of creating guests.
type Flavor string

// The flavors.
const (
	VM       Flavor = "vm"
	LXC      Flavor = "lxc"
	LXCClone Flavor = "lxc clone"
	// SeededVM is a clone with user data, and ImageVM a VM from a cloud image.
	SeededVM Flavor = "seeded vm"
	ImageVM  Flavor = "image vm"
)

// The image of an ImageVM. The simulator does not download it.
const (
	ImageURL      = "https://images.test/debian-13.qcow2"
	ImageChecksum = "1b7af784841125887e688254229e282829e17245d0e47fe7280da9b68a30d9e1"
)

// Attributes are the attributes of a backend object.
type Attributes map[string]any

// A System is a dedicated cluster for one test.
type System struct {
	// Sim is the cluster behind the proxy.
	Sim *proxmoxsim.Server

	flavor    Flavor
	opts      proxmoxsim.Options
	proxy     *faultproxy.Proxy
	copyCount atomic.Int32
}

// NewVM returns a system that leases VMs.
func NewVM(tb testing.TB) *System { return New(tb, VM, proxmoxsim.Options{}) }

// NewLXC returns a system that leases containers from an OS template.
func NewLXC(tb testing.TB) *System { return New(tb, LXC, proxmoxsim.Options{}) }

// New returns a system of any flavor. With a pool-scoped token, its specs name the pool.
func New(tb testing.TB, flavor Flavor, opts proxmoxsim.Options) *System {
	tb.Helper()
	sim := proxmoxsimtest.Start(tb, opts)
	return &System{Sim: sim, flavor: flavor, opts: opts, proxy: faultproxy.New(tb, faultproxy.Options{Upstream: newUpstream(sim)})}
}

func newUpstream(sim *proxmoxsim.Server) faultproxy.Upstream {
	if strings.HasPrefix(sim.URL(), "https:") {
		return faultproxy.Upstream{URL: sim.URL(), CAPEM: string(sim.CAPEM())}
	}
	return faultproxy.Upstream{URL: sim.URL()}
}

// Driver implements [backendtest.Installation].
func (s *System) Driver() backend.Driver {
	if s.flavor != LXC && s.flavor != LXCClone {
		return proxmox.VMDriver
	}
	return proxmox.LXCDriver
}

// Env implements [backendtest.Installation].
func (s *System) Env() map[string]string {
	env := s.Sim.Env()
	env["CRABBOX_PROXMOX_API_URL"] = s.proxy.URL()
	return env
}

// BuildSpec returns the plain spec merged with overrides.
func (s *System) BuildSpec(overrides Attributes) json.RawMessage {
	spec := map[Flavor]Attributes{
		VM:       {"template_id": proxmoxsim.VMTemplate, "disk_gb": 16},
		LXC:      {"os_template": proxmoxsim.OSTemplate, "storage": proxmoxsim.LocalStorage},
		SeededVM: {"template_id": proxmoxsim.VMTemplate, "user_data": "#!/bin/sh\ntrue\n"},
		ImageVM:  {"image": Attributes{"url": ImageURL, "sha256": ImageChecksum}, "disk_gb": 16},
		LXCClone: {"template_id": proxmoxsim.CTTemplate, "disk_gb": 16},
	}[s.flavor]
	if spec["node"] = proxmoxsim.Node1; s.opts.PoolScoped {
		spec["pool"] = proxmoxsim.Pool
	}
	maps.Copy(spec, overrides)
	object, err := json.Marshal(spec)
	if err != nil {
		panic(err)
	}
	return object
}

// Specs implements [backendtest.Installation].
func (s *System) Specs() backendtest.Specs {
	missing := Attributes{"template_id": 9999}
	if s.flavor == LXC {
		missing = Attributes{"os_template": "local:vztmpl/missing.tar.zst"}
	}
	if s.flavor == ImageVM {
		missing = Attributes{"storage": "missing"}
	}
	return backendtest.Specs{Plain: s.BuildSpec(nil), Changed: s.BuildSpec(Attributes{"cores": 2}), ChangedAttribute: "cores", Missing: s.BuildSpec(missing)}
}

// Traits implements [backendtest.System].
func (s *System) Traits() backendtest.Traits {
	refreshRequestCount := 3
	if s.flavor == SeededVM {
		refreshRequestCount++ // one request reads cloud-init's result
	}
	return backendtest.Traits{MaxRefreshRequests: refreshRequestCount, StopsAtDeadline: true}
}

// Proxy implements [backendtest.System].
func (s *System) Proxy() *faultproxy.Proxy { return s.proxy }

// IsCreate implements [backendtest.System].
func (s *System) IsCreate(r faultproxy.Request) bool {
	return r.Method == http.MethodPost && (strings.HasSuffix(r.Path, "/clone") || strings.HasSuffix(r.Path, "/lxc") || strings.HasSuffix(r.Path, "/qemu"))
}

// RefuseNextCreate implements [backendtest.System].
func (s *System) RefuseNextCreate(testing.TB) (message string) {
	message = "the hook script vetoed this guest"
	path := cmp.Or(map[Flavor]string{LXC: "/nodes/*/lxc", ImageVM: "/nodes/*/qemu"}[s.flavor], "/nodes/*/*/*/clone")
	refusal := proxmoxsim.RejectRequest(http.StatusInternalServerError, message)
	s.Sim.InjectFault(proxmoxsim.Fault{Method: http.MethodPost, Path: path, Effect: refusal})
	return message
}

// IsWrite implements [backendtest.System].
func (s *System) IsWrite(r faultproxy.Request) bool {
	return r.Method != http.MethodGet && !strings.HasSuffix(r.Path, "/access/ticket")
}

func (s *System) listGuests(id lease.ID) []proxmoxsim.Guest {
	var guests []proxmoxsim.Guest
	for _, g := range s.Sim.Guests() {
		if strings.Contains(g.Config["description"], "\nlease="+string(id)) {
			guests = append(guests, g)
		}
	}
	return guests
}

func newMachineRef(g proxmoxsim.Guest) backendtest.MachineRef {
	return backendtest.MachineRef{Address: lease.Address(strconv.Itoa(g.VMID)), Instance: strconv.Itoa(g.Incarnation)}
}

// ListMachines implements [backendtest.Installation].
func (s *System) ListMachines(_ testing.TB, id lease.ID) []backendtest.MachineRef {
	if s.opts.PoolScoped {
		s.Sim.WaitUntilIdle() // a guest is visible to the token only once its task has added it to the pool
	}
	var machines []backendtest.MachineRef
	for _, g := range s.listGuests(id) {
		machines = append(machines, newMachineRef(g))
	}
	return machines
}

// GetGuest returns the one guest marked with the lease ID, or fails the test.
func (s *System) GetGuest(tb testing.TB, id lease.ID) proxmoxsim.Guest {
	tb.Helper()
	guests := s.listGuests(id)
	if len(guests) != 1 {
		tb.Fatalf("%d guests are marked with %s, expected 1", len(guests), id)
	}
	return guests[0]
}

// Exists implements [backendtest.System].
func (s *System) Exists(tb testing.TB, machine backendtest.MachineRef) bool {
	vmid, err := strconv.Atoi(string(machine.Address))
	env.Must(tb, err)
	g, found := s.Sim.Guest(vmid)
	return found && newMachineRef(g) == machine
}

// DeleteMachine implements [backendtest.System].
func (s *System) DeleteMachine(tb testing.TB, id lease.ID) {
	s.Sim.WaitUntilIdle() // a pending duplicate create would otherwise allocate the VMID again
	s.Sim.RemoveGuest(s.GetGuest(tb, id).VMID)
}

var nonceLinePattern = regexp.MustCompile(`(?m)^` + lease.LabelNonce + `=.*$`)

// ReplaceNonce implements [backendtest.System].
func (s *System) ReplaceNonce(tb testing.TB, id lease.ID) backendtest.MachineRef {
	g := s.GetGuest(tb, id)
	s.Sim.EditConfig(g.VMID, proxmoxsim.Config{"description": nonceLinePattern.ReplaceAllString(g.Config["description"], lease.LabelNonce+"=another")})
	return newMachineRef(g)
}

// ReplaceWithIdenticalLabels implements [backendtest.System].
func (s *System) ReplaceWithIdenticalLabels(tb testing.TB, id lease.ID) backendtest.MachineRef {
	g := s.GetGuest(tb, id)
	return newMachineRef(s.Sim.Restore(g, g.VMID, true))
}

// ReplaceWithUnlabeled implements [backendtest.System].
func (s *System) ReplaceWithUnlabeled(tb testing.TB, id lease.ID) backendtest.MachineRef {
	s.Sim.WaitUntilIdle()
	g := s.GetGuest(tb, id)
	delete(g.Config, "description")
	return newMachineRef(s.Sim.Restore(g, g.VMID, true))
}

// CopyMachine implements [backendtest.System].
func (s *System) CopyMachine(tb testing.TB, id lease.ID) backendtest.MachineRef {
	original := s.GetGuest(tb, id)
	copied := s.Sim.CloneGuest(original.VMID, 500_000+int(s.copyCount.Add(1)))
	s.Sim.SetPool(copied.VMID, original.Pool)
	return newMachineRef(copied)
}

// GetCondition implements [backendtest.System].
func (s *System) GetCondition(tb testing.TB, id lease.ID) backendtest.Condition {
	tb.Helper()
	return backendtest.Condition{Running: s.GetGuest(tb, id).Running}
}

// PowerOff implements [backendtest.System].
func (s *System) PowerOff(tb testing.TB, id lease.ID) (stopped bool) {
	tb.Helper()
	s.Sim.SetRunning(s.GetGuest(tb, id).VMID, false)
	return true
}

// SwitchScope implements [backendtest.System].
func (s *System) SwitchScope(tb testing.TB) (restoreScope func()) {
	env.Must(tb, s.proxy.SetUpstream(newUpstream(proxmoxsimtest.Start(tb, s.opts))))
	return func() { env.Must(tb, s.proxy.SetUpstream(newUpstream(s.Sim))) }
}
