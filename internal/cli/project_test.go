package cli

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/ledgertest"
)

// acquireLeaseInProject acquires a named lease with the label env=staging.
func (f *fixture) acquireLeaseInProject(project lease.Project, name lease.Name, ttl time.Duration) lease.Lease {
	f.t.Helper()
	request := f.NewRequest("", nil)
	request.Name, request.TTL, request.Labels = name, ttl, lease.Labels{"env": "staging"}
	request.GracePeriod = lease.DefaultGracePeriod
	ctx, e := f.NewEngine()
	e.Project = project
	acquired, err := e.Acquire(ctx, request)
	env.Must(f.t, err)
	return acquired.Lease
}

// assertIDs compares the distinct lease IDs in a list, in any order.
func (r result) assertIDs(key string, expected ...lease.ID) {
	r.t.Helper()
	var actual []lease.ID
	for _, row := range decodeField[[]struct {
		ID lease.ID `json:"lease_id"`
	}](r, key) {
		actual = append(actual, row.ID)
	}
	slices.Sort(actual)
	slices.Sort(expected)
	if diff := cmp.Diff(expected, slices.Compact(actual)); diff != "" {
		r.t.Errorf("%s (-expected +actual):\n%s", key, diff)
	}
}

func TestSelectors_AreScopedToProject(t *testing.T) {
	f := newFixture(t)
	defaultProjectLeaseID, webProjectLeaseID := f.acquireLeaseInProject(lease.DefaultProject, "box", 0).ID, f.acquireLeaseInProject("web", "box", 0).ID
	for _, selector := range []string{"", "--name box", "--name b*", "--label env=staging", "--no-ttl"} {
		for command, key := range map[string]string{"list": "leases", "list --all": "leases", "list --check": "leases", "history": "events"} {
			runWithFlags := func(flags ...string) result {
				return f.runCommand(0, append(strings.Fields(command+" --json "+selector), flags...)...)
			}
			runWithFlags().assertIDs(key, defaultProjectLeaseID)
			runWithFlags("--project", " Web ").assertIDs(key, webProjectLeaseID)
			runWithFlags("--project", "db").assertIDs(key)
			runWithFlags("--all-projects").assertIDs(key, defaultProjectLeaseID, webProjectLeaseID)
		}
	}
	assertText(t, f.runCommand(0, "list", "--all-projects").out, "PROJECT\n", " default\n", " web\n")

	f.env[app.ProjectVar] = "web"
	f.runCommand(0, "list", "--json", "--project", "default").assertIDs("leases", defaultProjectLeaseID)
	f.runCommand(0, "list", "--json", "--all-projects").assertIDs("leases", defaultProjectLeaseID, webProjectLeaseID)
	f.runCommand(0, "release", "--label", "env=staging", "--yes", "--json").assertResults(resultsByLease{webProjectLeaseID: {"released"}})
	f.AssertMachines(webProjectLeaseID, 0)
	f.assertNoWrites(func() {
		assertText(t, f.runCommand(0, "release", "--label", "env=staging", "--yes").err, "project web", ": default.")
	})
	f.AssertMachines(defaultProjectLeaseID, 1)
}

func TestReference_IsScopedToProjectUnlessID(t *testing.T) {
	f := newFixture(t)
	webProjectLease := f.acquireLeaseInProject("web", "box", 0)
	f.assertNoWrites(func() {
		for _, reference := range []string{"box", string(webProjectLease.Address), webProjectLease.ID.MachineName()} {
			f.runCommand(4, "release", reference, "--yes", "--json").assertError("lease_not_found", "")
			f.runCommand(4, "extend", reference, "--ttl", "1h", "--project", "db", "--json").assertError("lease_not_found", "")
			assertText(t, f.runCommand(0, "show", reference, "--project", "web").out, string(webProjectLease.ID))
		}
		assertText(t, f.runCommand(125, "exec", "box", "--project", "db", "true").err, ": web.", "list --all --project db\n")
	})
	f.runCommand(0, "release", string(webProjectLease.ID), "--yes")
	f.AssertMachines(webProjectLease.ID, 0)
}

func TestReap_CoversEveryProject(t *testing.T) {
	f := newFixture(t)
	f.env[app.ProjectVar] = "web"
	ids := []lease.ID{f.acquireLeaseInProject(lease.DefaultProject, "a", time.Hour).ID, f.acquireLeaseInProject("db", "b", time.Hour).ID}
	f.assertNoWrites(func() { f.runCommand(2, "reap", "--yes", "--project", "web") })
	f.runCommand(0, "reap", "--yes", "--json").assertIDs("outcomes", ids...)
}

func TestProject_RejectsInvalidValues(t *testing.T) {
	f := newFixture(t)
	for _, args := range [][]string{
		{"list", "--project", ""}, {"list", "--project", "a b"}, {"list", "--project", "web", "--all-projects"},
		{"release", "--no-ttl", "--all-projects"},
	} {
		f.runCommand(2, args...)
	}
	f.env[app.ProjectVar] = "a/b"
	f.runCommand(3, "list")

	build := f.newBuild()
	f.env[app.ProjectVar], build.Environ = "", []string{app.ProjectVar + "="}
	if _, err := build.Open(app.Settings{}); err == nil {
		t.Errorf("an empty %s selected the default project", app.ProjectVar)
	}
}

func TestMetrics_ReportUsageAndLimitOfEachProject(t *testing.T) {
	f := newFixture(t)
	for project, limit := range map[lease.Project]int{"web": 2, "empty": 0} {
		policy := lease.Policy{Project: project, Manager: lease.Manager{Owner: lease.Owner{Principal: "platform"}}, MaxLeases: &limit}
		ledgertest.SavePolicy(t, f.Ledger, policy)
	}
	f.acquireLeaseInProject("web", "a", 0)
	f.acquireLeaseInProject("db", "a", 0)
	path := filepath.Join(t.TempDir(), "crabbox.prom")
	f.runCommand(0, "reap", "--yes", "--metrics-file", path)
	assertMetrics(t, path, map[string]float64{
		`crabbox_open_leases{backend="proxmox_vm",project="web",status="acquired"}`:     1,
		`crabbox_open_leases{backend="proxmox_vm",project="default",status="acquired"}`: 0,
		`crabbox_project_open_leases{project="web"}`:                                    1, `crabbox_project_max_leases{project="web"}`: 2,
		`crabbox_project_open_leases{project="empty"}`: 0, `crabbox_project_max_leases{project="empty"}`: 0,
		`crabbox_project_open_leases{project="db"}`: 1, `crabbox_project_waiting_creates{project="web"}`: 0,
	})
	if limit, ok := readMetrics(t, path)[`crabbox_project_max_leases{project="db"}`]; ok {
		t.Errorf("a project with no policy has the limit %v", limit)
	}
	// A limit counts the leases of every backend.
	f.runCommand(0, "reap", "--yes", "--metrics-file", path, "--backend", "proxmox_lxc")
	assertMetrics(t, path, map[string]float64{`crabbox_project_open_leases{project="web"}`: 1})
}
