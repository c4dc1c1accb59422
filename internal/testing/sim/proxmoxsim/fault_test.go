package proxmoxsim_test

import (
	"fmt"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestFault_AppliesEffect(t *testing.T) {
	t.Parallel()
	for name, tt := range map[string]struct {
		effect                  func(*proxmoxsim.Gate) proxmoxsim.Effect
		status                  string
		countBefore, countAfter int // guests created, before and after the gate opens
	}{
		"a dropped request":  {func(*proxmoxsim.Gate) proxmoxsim.Effect { return proxmoxsim.DropRequest() }, "no response", 0, 0},
		"a dropped response": {func(*proxmoxsim.Gate) proxmoxsim.Effect { return proxmoxsim.DropResponse() }, "no response", 1, 1},
		"an error response":  {func(*proxmoxsim.Gate) proxmoxsim.Effect { return proxmoxsim.RejectRequest(595, "") }, "595 No route to host", 0, 0},
		"a failed response":  {func(*proxmoxsim.Gate) proxmoxsim.Effect { return proxmoxsim.FailResponse(500, "injected") }, "500 injected", 1, 1},
		"a delayed request":  {proxmoxsim.DelayRequest, "596 Connection timed out", 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startSimulator(t, proxmoxsim.Options{})
			gate := c.NewGate()
			c.InjectFault(proxmoxsim.Fault{Method: "POST", Path: "/nodes/*/qemu/*/clone", Effect: tt.effect(gate)})
			status, _ := c.send(cloneVM)
			c.WaitUntilIdle()
			assertEqual(t, "status", status, tt.status)
			assertEqual(t, "guests before", len(c.ListCreatedGuests()), tt.countBefore)
			gate.Open()
			c.WaitUntilIdle()
			assertEqual(t, "guests after", len(c.ListCreatedGuests()), tt.countAfter)
			assertEqual(t, "clones requested", c.Counts().ClonesRequested, 1)
			assertEqual(t, "delivered", c.Writes()[0].Delivered, tt.countAfter == 1)
		})
	}
}

func TestFault_SelectsAndRecordsRequests(t *testing.T) {
	t.Parallel()
	runScenarios(t, map[string]scenario{
		"Nth and Times select the requests": {run: func(c *client) {
			fault := c.InjectFault(proxmoxsim.Fault{Path: "/version", Nth: 2, Times: 2, Effect: proxmoxsim.RejectRequest(500, "injected")})
			permanentFault := c.InjectFault(proxmoxsim.Fault{Path: "/nodes", Times: proxmoxsim.Always, Effect: proxmoxsim.RejectRequest(500, "injected")})
			for _, expected := range []string{"200", "500", "500", "200"} {
				c.assertOutcome("GET /version", expected)
				c.assertOutcome("GET /nodes", "500")
			}
			permanentFault.Remove()
			c.assertOutcome("GET /nodes", "200")
			assertEqual(c.t, "hit count", fault.HitCount(), 2)
		}},
		"a blocked request waits for its gate": {run: func(c *client) {
			gate := c.NewGate()
			c.InjectFault(proxmoxsim.Fault{Method: proxmoxsim.AnyWrite, Effect: proxmoxsim.BlockRequest(gate)})
			status := make(chan string)
			go func() {
				line, _ := c.send(cloneVM)
				status <- line
			}()
			<-gate.Reached()
			assertEqual(c.t, "guests while blocked", len(c.ListCreatedGuests()), 0)
			gate.Open()
			assertEqual(c.t, "status", <-status, "200 OK")
			c.WaitUntilIdle()
			assertEqual(c.t, "guests", len(c.ListCreatedGuests()), 1)
		}},
		"callbacks run before and after the write": {run: func(c *client) {
			observed := make(chan string, 2)
			observeGuests := func(r proxmoxsim.Request) {
				c.WaitUntilIdle()
				observed <- fmt.Sprint(r.VMID, r.Status, len(c.ListCreatedGuests()))
			}
			c.InjectFault(proxmoxsim.Fault{Method: proxmoxsim.AnyWrite, VMID: 200, Before: observeGuests, After: observeGuests})
			c.assertOutcome(cloneVM, "task OK")
			assertEqual(c.t, "observed", <-observed+", "+<-observed, "200 0 0, 200 200 1")
		}},
		"a write is attributed to the guest that it reaches": {run: func(c *client) {
			c.assertOutcome(cloneVM, "task OK")
			owned := c.ListCreatedGuests()[0]
			c.assertOutcome("PUT "+vmPath+"/config cores=2", "200")
			assertEqual(c.t, "writes to foreign guests", len(c.ListForeignWrites()), 0)
			c.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.DestroyForked, Run: func(vmid int) {
				c.RemoveGuest(vmid)
				c.AddGuest(proxmoxsim.Guest{VMID: vmid, Config: proxmoxsim.Config{"protection": "1"}})
			}})
			c.assertOutcome("DELETE "+vmPath, "task can't remove VM 200 - protection mode enabled")
			assertEqual(c.t, "writes to the owned guest", len(c.ListWritesTo(owned)), 2)
			assertEqual(c.t, "writes to foreign guests", fmt.Sprint(c.ListForeignWrites()), "[DELETE "+vmPath+": 200 OK]")
		}},
		"the record is served without authentication": {run: func(c *client) {
			c.assertOutcome(cloneVM, "task OK")
			c.RevokeToken(proxmoxsim.TokenID)
			c.assertOutcome("GET /version", "401")
			c.assertOutcome("GET /../../sim/status", "clones_requested 1\nclones_in_progress 0\n", "guests_held 1\n", "guest 200 qemu pve1 stopped\n")
			c.assertOutcome("GET /../../sim/status.json", `"clones_requested":1`, `"guests_held":1`, `"vmid":200`)
		}},
	})
}
