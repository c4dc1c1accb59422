package daytona_test

import (
	"slices"
	"sync/atomic"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

const twoPageSandboxCount = 210

func (f fixture) addMarkedSandboxes(count int) (ids []string) {
	for range count {
		ids = append(ids, f.sim.AddSandbox(daytonasim.Sandbox{Labels: map[string]string{"crabbox": "true", "lease": string(backendtest.NewID())}}))
	}
	return ids
}

func (f fixture) listMachines() ([]lease.Machine, error) {
	conn, err := f.Connect()
	env.Must(f, err)
	return conn.List(f.Context(), "")
}

func TestList_ReadsEveryPageDuringCreates(t *testing.T) {
	forEachInventory(t, func(f fixture, _ bool) {
		ids := f.addMarkedSandboxes(twoPageSandboxCount)
		f.sim.FailSandbox(ids[0], "injected failure")
		f.sim.DeleteSandbox(ids[0])
		unmarked := f.sim.AddSandbox(daytonasim.Sandbox{Labels: map[string]string{"crabbox": "true"}})
		for _, query := range []string{"page=2", "cursor="} {
			f.sim.InjectFault(daytonasim.Fault{Query: query, Before: func(daytonasim.Request) { f.addMarkedSandboxes(3) }})
		}
		machines, err := f.listMachines()
		env.Must(f, err)
		observed := map[string]int{}
		for _, m := range machines {
			observed[m.NativeID]++
		}
		for _, id := range ids {
			if observed[id] != 1 || observed[unmarked] != 0 {
				f.Fatalf("%s is listed %d times, and the sandbox with no lease %d", id, observed[id], observed[unmarked])
			}
		}
	})
}

func TestList_RefusesIncompleteResponse(t *testing.T) {
	failure := daytonasim.NewErrorResponse(500, "An unexpected error occurred.")
	forEachRow(t, map[string]func(f fixture, ids []string) daytonasim.Fault{
		"database: page 2 fails": func(fixture, []string) daytonasim.Fault {
			return daytonasim.Fault{Path: databaseRoute, Query: "page=2", Response: failure}
		},
		"database: a row is repeated instead of another": func(fixture, []string) daytonasim.Fault {
			return daytonasim.Fault{Path: databaseRoute, Rewrite: func(o object) {
				items, _ := o["items"].([]any)
				items[0] = items[1]
			}}
		},
		"index: page 2 fails": func(fixture, []string) daytonasim.Fault {
			return daytonasim.Fault{Path: indexRoute, Query: "cursor=", Response: failure}
		},
		"index: page 2 is empty": func(fixture, []string) daytonasim.Fault {
			return daytonasim.Fault{Path: indexRoute, Query: "cursor=", Rewrite: setField("items", []any{})}
		},
		"index: the cursor repeats": func(fixture, []string) daytonasim.Fault {
			var cursor any
			return daytonasim.Fault{Path: indexRoute, Times: daytonasim.Always, Rewrite: func(o object) {
				if cursor == nil {
					cursor = o["nextCursor"]
				}
				o["nextCursor"] = cursor
			}}
		},
	}, func(f fixture, newFault func(fixture, []string) daytonasim.Fault) {
		fault := newFault(f, f.addMarkedSandboxes(twoPageSandboxCount))
		if fault.Path == databaseRoute {
			f.sim.UpdateOptions(func(o *daytonasim.Options) { o.Paginated = daytonasim.PaginatedPresent })
		}
		f.sim.InjectFault(fault)
		if machines, err := f.listMachines(); err == nil || len(f.sim.Requests()) > 4 {
			f.Errorf("listed %d machines in %d requests, with the error %v", len(machines), len(f.sim.Requests()), err)
		}
	})
}

func TestList_IsCompleteDuringDeletes(t *testing.T) {
	forEachInventory(t, func(f fixture, _ bool) {
		ids := f.addMarkedSandboxes(1000)
		f.sim.InjectFault(daytonasim.Fault{Times: daytonasim.Always, Before: func(daytonasim.Request) {
			// Delete the newest, middle and oldest sandbox, so that rows shift for any page order.
			for _, i := range []int{len(ids) - 1, len(ids) / 2, 0} {
				f.sim.DeleteSandbox(ids[i])
				ids = slices.Delete(ids, i, i+1)
			}
			f.addMarkedSandboxes(1)
		}})
		machines, err := f.listMachines()
		env.Must(f, err)
		f.sim.ClearFaults()
		for _, id := range ids {
			if !slices.ContainsFunc(machines, func(m lease.Machine) bool { return m.NativeID == id }) {
				f.Fatalf("%s is not listed", id)
			}
		}
	})
}

func TestFind_ReadsNoOtherSandbox(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	others := f.addMarkedSandboxes(1000)
	var deletedCount atomic.Int64
	f.sim.InjectFault(daytonasim.Fault{
		Path: indexRoute, Times: daytonasim.Always,
		Before: func(daytonasim.Request) { f.sim.DeleteSandbox(others[deletedCount.Add(1)]) },
		Rewrite: func(o object) {
			if items, _ := o["items"].([]any); len(items) > 1 {
				t.Errorf("a list had %d sandboxes", len(items))
			}
		},
	})
	id := f.MustAcquire().ID
	byName := f.injectReadFault("/sandbox/"+id.MachineName(), daytonasim.Fault{})
	f.assertReleased(f.mustSucceed(f.Release(id)), lease.Destroyed)
	f.assertWriteCounts(1, 1)
	if hitCount := byName.HitCount(); hitCount > 0 {
		t.Errorf("the release requested the name %d times", hitCount)
	}
}
