//go:build unix

package compat

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

// From format 3 on, a fixture has a team directory: one stack with a project, a pool, an idle and a claimed lease.
const teamConfig = `provider "crabbox" { project = "web" }

resource "crabbox_project" "web" {
  name = "web"
  max_leases = 3
  default_ttl = "3000d"
  max_ttl = "3650d"
}

resource "crabbox_pool" "ci" {
  name = "ci"
  size = 1
  max_age = "3650d"
  SPEC
  depends_on = [crabbox_project.web]
}

resource "crabbox_lease" "claimed" {
  name = "ci/1 é"
  from_pool = crabbox_pool.ci.name
}`

// teamRecords are the contents of the team's ledger.
type teamRecords struct {
	Entries  []entry
	Policies []lease.Policy
	Pools    []lease.Pool
}

func readTeamRecords(t *testing.T, l *ledger.Ledger) (records teamRecords) {
	var policyErr, poolErr error
	records.Policies, policyErr = l.ListPolicies(t.Context())
	records.Pools, poolErr = l.ListPools(t.Context())
	env.Must(t, errors.Join(policyErr, poolErr))
	records.Entries = listEntries(t, l)
	return records
}

func listOwnedGuests(sys *proxmoxtest.System) []proxmoxsim.Guest {
	return slices.DeleteFunc(sys.Sim.Guests(), func(guest proxmoxsim.Guest) bool { return guest.Foreign })
}

func writeTeamFixture(t *testing.T, dir string) {
	sys := proxmoxtest.NewLXC(t)
	stack := e2e.NewFixture(t, "tofu", sys.Env())
	stack.ShareOwner()
	stack.Configure(strings.Replace(teamConfig, "SPEC", e2e.FormatPlainSpec(sys), 1))
	stack.Apply().AssertOK()
	stack.RunCommand("reap", "--yes").AssertOK()
	stack.Apply().AssertOK()
	stack.RunCLI("fmt").AssertOK()
	path := stack.Env["CRABBOX_LEDGER"]
	db := openDatabase(t, "sqlite", path)
	executeSQL(t, db, "UPDATE crabbox_history SET actor_user = 'runner', actor_host = 'ci.example.com'; VACUUM")
	l := openLedger(t, path, nil)
	saveJSON(t, dir, "records.json", readTeamRecords(t, l))
	saveJSON(t, dir, "guests.json", listOwnedGuests(sys))
	env.Must(t, errors.Join(l.Close(), db.Close()))
	copyFile(t, path, filepath.Join(dir, "ledger.db"))
	copyFile(t, filepath.Join(stack.Dir, "main.tf"), filepath.Join(dir, "main.tf"))
	copyFile(t, stack.StatePath(), filepath.Join(dir, "state.json"))
}

func TestTeam_RetainsProjectPoolAndClaim(t *testing.T) {
	t.Parallel()
	directories, err := filepath.Glob("testdata/*/team")
	if err != nil || len(directories) == 0 {
		t.Fatal("no directory matches testdata/*/team:", err)
	}
	for _, dir := range directories {
		sys := proxmoxtest.NewLXC(t)
		stack := e2e.NewFixture(t, env.SelectCLIs()[0], sys.Env())
		stack.ShareOwner()
		expected, path := loadJSON[teamRecords](t, dir, "records.json"), filepath.Join(t.TempDir(), "ledger.db")
		copyFile(t, filepath.Join(dir, "ledger.db"), path)
		if diff := cmp.Diff(expected, readTeamRecords(t, openLedger(t, path, nil)), compactJSON); diff != "" {
			t.Fatalf("the ledger (-written +read):\n%s", diff)
		}

		var vmids []int
		for _, guest := range loadJSON[[]proxmoxsim.Guest](t, dir, "guests.json") {
			vmids = append(vmids, sys.Sim.AddGuest(guest).VMID)
		}
		ctx, eng := backendtest.NewFixture(t, sys).NewEngine()
		scope, err := eng.GetScope(ctx, lease.Site{Kind: sys.Driver().Kind})
		env.Must(t, err)
		replacements := []string{string(expected.Pools[0].Scope), string(scope)}
		state, err := os.ReadFile(filepath.Join(dir, "state.json"))
		env.Must(t, err)
		env.Must(t, os.WriteFile(stack.StatePath(), []byte(strings.NewReplacer(replacements...).Replace(string(state))), 0o600))
		copyFile(t, filepath.Join(dir, "main.tf"), filepath.Join(stack.Dir, "main.tf"))
		writeLedger(t, dir, stack, replacements)

		stack.AssertCleanPlan()
		stack.RunCommand("reap", "--yes").AssertOK()
		if writes := sys.Sim.Writes(); len(writes) > 0 {
			t.Errorf("the upgrade sent %d writes", len(writes))
		}
		// With no ledger, the machine's marker is the only source of the name.
		importer := stack.NewSibling()
		importer.NewLedger()
		importer.RunCommand("import", stack.ReadState()["claimed"].LeaseID, "--yes").AssertOK()
		importer.RunCommand("show", "ci/1 é", "--project", "web").AssertOK(stack.ReadState()["claimed"].LeaseID)

		stack.Destroy().AssertOK("3 destroyed")
		for _, vmid := range vmids {
			if _, exists := sys.Sim.Guest(vmid); exists || len(vmids) != 2 {
				t.Errorf("guest %d of %v remains", vmid, vmids)
			}
		}
	}
}

// compactJSON ignores the indentation that the fixtures' files add to raw JSON.
var compactJSON = cmp.Transformer("compact", func(raw json.RawMessage) string {
	data, _ := json.Marshal(raw) // raw is valid JSON, as the ledger has decoded it
	return string(data)
})
