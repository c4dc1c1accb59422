package daytonasim_test

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

// These tests cover observed behavior of real servers that is not in the recording.

func TestList_MatchesObservedVisibility(t *testing.T) {
	t.Parallel()
	type visibility struct{ get, byName, byDestroyedName, byLabel bool }
	live, deleted := visibility{true, true, false, true}, visibility{false, false, true, true}
	for name, tc := range map[string]struct {
		change   func(c client, id string)
		expected visibility
	}{
		"started":    {func(client, string) {}, live},
		"stopped":    {client.StopSandbox, live},
		"archived":   {func(c client, id string) { c.StopSandbox(id); c.AdvanceClock(8 * 24 * time.Hour) }, live},
		"in error":   {func(c client, id string) { c.FailSandbox(id, "crashed") }, live},
		"relabelled": {func(c client, id string) { c.SetLabels(id, nil) }, visibility{get: true, byName: true}},
		"destroyed":  {client.DeleteSandbox, visibility{}},
		"being destroyed": {func(c client, id string) {
			c.HoldState(daytonasim.Destroying)
			c.DeleteSandbox(id)
		}, deleted},
		"deletion failed": {func(c client, id string) {
			c.UpdateOptions(func(o *daytonasim.Options) { o.FailTeardown = true })
			c.DeleteSandbox(id)
		}, deleted},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startClient(t, daytonasim.Options{Profile: daytonasim.Legacy})
			tc.change(c, c.createSandbox(`"name":"box","labels":{"nonce":"1"}`))
			isListed := func(query string) bool {
				return len(c.assertResponse("GET /sandbox/paginated?includeErroredDeleted=true&"+query, 200).Items) == 1
			}
			status, _, _, err := c.send(t.Context(), "GET /sandbox/box")
			actual := visibility{
				status == 200, isListed("name=box"), isListed("name=DESTROYED_box"), isListed("labels=" + url.QueryEscape(`{"nonce":"1"}`)),
			}
			if err != nil || actual != tc.expected {
				t.Errorf("visibility = %+v, %v; expected %+v", actual, err, tc.expected)
			}
		})
	}
}

func TestSim_MatchesObservedRules(t *testing.T) {
	t.Parallel()
	const networks, domains = `"networkAllowList":"10.0.0.0/8"`, `"domainAllowList":"*.example.com"`
	runScenarios(t, map[string]scenario{
		"the audit route identifies a key's organization": {run: func(c client) {
			ownRequest, otherRequest := "GET /audit/organizations/"+c.Organization(), "GET /audit/organizations/"+daytonasim.NewOrganization()
			auditor := c.withToken(c.AddKey(daytonasim.Key{Permissions: []daytonasim.Permission{daytonasim.ReadAuditLogs}}))
			c.assertResponse(ownRequest, 403, "Access denied")
			auditor.assertResponse(ownRequest, 200)
			c.assertResponse(otherRequest, 403, "Invalid authentication context")
			auditor.assertResponse(otherRequest, 403, "Invalid authentication context")
		}},
		"a fork inherits the labels and blocks its parent's deletion": {run: func(c client) {
			parent := c.createSandbox(`"labels":{"k":"v"}`)
			fork := c.ForkSandbox(parent)
			c.assertResponse("GET /sandbox/"+fork, 200, `"labels":{"k":"v"}`)
			c.assertResponse("DELETE /sandbox/"+parent, 400, "active fork children")
			c.assertResponse("DELETE /sandbox/"+fork, 200)
			c.assertResponse("DELETE /sandbox/"+parent, 200)
		}},
		"the hosted service accepts one allow list, and none on a low tier": {run: func(c client) {
			c.createSandbox(domains)
			c.assertResponse("POST /sandbox {"+networks+","+domains+"}", 400)
			c.UpdateOptions(func(o *daytonasim.Options) { o.LowTier = true })
			c.assertResponse("POST /sandbox {"+networks+"}", 400, "Network access is restricted")
			c.assertResponse("POST /sandbox {"+domains+"}", 400, "Network access is restricted")
			c.createSandbox("")
		}},
		"a legacy server stores both allow lists": {daytonasim.Options{Profile: daytonasim.Legacy}, func(c client) {
			c.assertResponse("POST /sandbox {"+networks+","+domains+"}", 200, networks, domains)
		}},
		"a large body or a NUL creates nothing": {run: func(c client) {
			c.assertResponse(`POST /sandbox {"env":{"A":"`+strings.Repeat("x", 103000)+`"}}`, 404, "Cannot POST")
			c.assertResponse(`POST /sandbox {"labels":{"a":"\u0000"}}`, 500)
			c.assertResponse("GET /sandbox/paginated", 200, emptyItems)
			c.createSandbox(`"env":{"A":"` + strings.Repeat("x", 100000) + `"}`)
		}},
		"a label filter selects 1 of 1001 sandboxes": {run: func(c client) {
			c.AddUnrelatedSandboxes(1000)
			id := c.createSandbox(`"labels":{"lease":"a"}`)
			c.assertResponse("GET /sandbox/paginated?limit=1", 200, `"total":1001`)
			c.assertResponse("GET /sandbox/paginated?labels="+url.QueryEscape(`{"lease":"a"}`), 200, id, `"total":1,`)
		}},
	})
}
