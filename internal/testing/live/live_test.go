package live

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytonav2"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/proxmox"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonav2test"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// A target is a backend that can be tested live.
type target struct {
	driver backend.Driver
	// endpointVariable is the variable that must contain its URL: there is no default.
	endpointVariable string
	// changed and missing override attributes of the user's spec.
	changed, missing string
	newSimulator     func(testing.TB) backendtest.System
}

var targets = map[string]target{
	"proxmox_vm": {proxmox.VMDriver, "CRABBOX_PROXMOX_API_URL", `{"tags": ["changed"]}`, `{"storage": "no-such-storage", "full_clone": true}`,
		func(tb testing.TB) backendtest.System { return proxmoxtest.NewVM(tb) }},
	"proxmox_lxc": {proxmox.LXCDriver, "CRABBOX_PROXMOX_API_URL", `{"tags": ["changed"]}`, `{"storage": "no-such-storage"}`,
		func(tb testing.TB) backendtest.System { return proxmoxtest.NewLXC(tb) }},
	"daytona": {daytona.Driver, "CRABBOX_DAYTONA_API_URL", `{"auto_archive": "77m"}`, `{"snapshot": "no-such-snapshot"}`,
		func(tb testing.TB) backendtest.System { return daytonatest.New(tb) }},
	"daytona_v2": {daytonav2.Driver, "CRABBOX_DAYTONA_V2_API_URL", `{"idle_timeout": "77m"}`, `{"image": "no-such-image"}`,
		func(tb testing.TB) backendtest.System { return daytonav2test.New(tb) }},
}

// userVars contains the user's CRABBOX_ variables, which TestMain clears.
var userVars = map[string]string{}

func TestMain(m *testing.M) {
	for _, entry := range os.Environ() {
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "CRABBOX_") {
			userVars[name] = value
		}
	}
	env.Main(m)
}

var liveFlag = flag.Bool("live", false, "test the installation that CRABBOX_TEST_LIVE selects")

// Only `make test-live` passes the flag, so `make test` contacts no real backend, regardless of the
// environment. It runs the target on the simulators instead.
func TestLive(t *testing.T) {
	if *liveFlag {
		runOnInstallation(t)
	} else {
		runOnSimulators(t)
	}
}

func runOnInstallation(t *testing.T) {
	selected, ok := targets[strings.ToLower(strings.TrimSpace(userVars["CRABBOX_TEST_LIVE"]))]
	spec := json.RawMessage(userVars["CRABBOX_TEST_LIVE_SPEC"])
	switch {
	case !ok || !json.Valid(spec):
		t.Fatal("set CRABBOX_TEST_LIVE to proxmox_vm, proxmox_lxc, daytona or daytona_v2, and CRABBOX_TEST_LIVE_SPEC to its attributes as JSON")
	case userVars[selected.endpointVariable] == "":
		t.Fatalf("set %s to the installation to test, and set its credential variables", selected.endpointVariable)
	}
	var plain, changed, missing lease.Fields
	for fields, overrides := range map[*lease.Fields]string{&plain: "{}", &changed: selected.changed, &missing: selected.missing} {
		env.Must(t, json.Unmarshal(spec, fields))
		env.Must(t, json.Unmarshal([]byte(overrides), fields))
	}
	encodeFields := func(fields lease.Fields) json.RawMessage {
		data, err := json.Marshal(fields)
		env.Must(t, err)
		return data
	}
	liveInstallation := installation{driver: selected.driver, specs: backendtest.Specs{
		Plain: spec, Changed: encodeFields(changed), ChangedAttribute: plain.ListChanged(changed)[0], Missing: encodeFields(missing),
	}}
	if liveInstallation.isDaytonaV2() {
		liveInstallation.specs.RequiredTTL = 30 * time.Minute
	}
	backendtest.RunWithoutFaults(t, func(testing.TB) backendtest.Installation { return liveInstallation })
}

// An installation is a real backend. It has no test API, so it is read through the provider's client.
type installation struct {
	driver backend.Driver
	specs  backendtest.Specs
}

func (i installation) Driver() backend.Driver   { return i.driver }
func (installation) Env() map[string]string     { return maps.Clone(userVars) }
func (i installation) Specs() backendtest.Specs { return i.specs }

func (i installation) isDaytonaV2() bool { return i.driver.Kind == daytonav2.Driver.Kind }

func (i installation) ListMachines(tb testing.TB, id lease.ID) (existing []backendtest.MachineRef) {
	tb.Helper()
	connection, err := i.driver.Open(backend.Options{Env: func(name string) string { return userVars[name] }})
	env.Must(tb, err)
	var machines []lease.Machine
	if i.isDaytonaV2() { // its list temporarily includes a deleted sandbox, and Find confirms each row
		machines, err = connection.Find(tb.Context(), engine.Query{ID: id})
	} else {
		machines, err = connection.List(tb.Context(), "")
	}
	env.Must(tb, err)
	for _, m := range machines {
		if m.Labels.Marker().ID == id {
			existing = append(existing, backendtest.MachineRef{Address: m.Address, Instance: m.Identity.String()})
		}
	}
	return existing
}

func runOnSimulators(t *testing.T) {
	for _, name := range env.SelectVariants(slices.Sorted(maps.Keys(targets))...) {
		t.Run(name, func(t *testing.T) {
			system := targets[name].newSimulator(t)
			cmd := exec.Command("make", "test-live")
			cmd.Dir, cmd.Env = env.Root(), append(os.Environ(), "CRABBOX_TEST_LIVE="+name, fmt.Sprintf("CRABBOX_TEST_LIVE_SPEC=%s", system.Specs().Plain))
			for name, value := range system.Env() {
				cmd.Env = append(cmd.Env, name+"="+value)
			}
			if output, err := cmd.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, output)
			}
			createRequests := system.Proxy().FilterRequests(system.IsCreate)
			if len(createRequests) < 5 {
				t.Errorf("only %d creates were sent", len(createRequests))
			}
			for _, request := range createRequests {
				id := lease.ID(leaseIDPattern.Find(request.Body))
				if remaining := system.ListMachines(t, id); id == "" || len(remaining) > 0 {
					t.Errorf("lease %q still has the machines %v", id, remaining)
				}
			}
		})
	}
}

var leaseIDPattern = regexp.MustCompile(`cbx_[0-9a-f]{12}`)
