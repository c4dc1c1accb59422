package daytonasim_test

import (
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

func TestAuth_ChecksCredentials(t *testing.T) {
	t.Parallel()
	runScenarios(t, map[string]scenario{
		"a key ignores the header and is rejected on JWT routes": {run: func(c client) {
			c.withToken(c.token, daytonasim.NewOrganization()).assertResponse("GET /api-keys/current", 200, c.Organization(), "delete:sandboxes", "!"+c.token)
			c.assertResponse("GET /organizations/"+c.Organization(), 401, "Invalid credentials")
			if actual := c.Requests(); actual[0].JWTOnly || !actual[1].JWTOnly || actual[1].Status != 401 || len(c.ListWriteRequests()) != 0 {
				c.t.Errorf("requests = %+v", actual)
			}
		}},
		"a JWT requires its organization exactly once": {run: func(c client) {
			org := c.Organization()
			jwt := c.AddJWT(org)
			c.withToken(jwt, org).assertResponse("GET /organizations/"+org, 200, org)
			c.withToken(jwt, org).assertResponse("GET /organizations/other", 403)
			c.withToken(jwt, org).assertResponse("GET /api-keys/current", 401)
			for _, header := range [][]string{nil, {org, org}, {"other"}} {
				c.withToken(jwt, header...).assertResponse("GET /sandbox", 403, "Invalid authentication context")
			}
		}},
		"the write permission does not authorize deletion": {run: func(c client) {
			writer := c.withToken(c.AddKey(daytonasim.Key{Permissions: []daytonasim.Permission{daytonasim.WriteSandboxes}}))
			writer.assertResponse("DELETE /sandbox/"+writer.createSandbox(""), 403, "Access denied")
		}},
		"a rotated key reads the same sandboxes and a moved key reads none": {run: func(c client) {
			id := c.createSandbox("")
			rotatedClient := c.withToken(c.RotateKey())
			c.assertResponse("GET /sandbox/"+id, 401)
			c.withToken(c.Env()["CRABBOX_DAYTONA_API_KEY"]).assertResponse("GET /sandbox/"+id, 200)
			c.MoveKey(daytonasim.NewOrganization())
			rotatedClient.assertResponse("GET /sandbox/"+id, 404)
			rotatedClient.assertResponse("GET /sandbox/paginated", 200, emptyItems, `"total":0`, `"page":1`, `"totalPages":0`)
		}},
		"the key's organization ID has the configured format": {run: func(c client) {
			for format, expected := range map[daytonasim.FieldFormat]string{
				daytonasim.FormatAbsent: "!organizationId", daytonasim.FormatNull: `"organizationId":null`,
				daytonasim.FormatBlank: `"organizationId":" "`, daytonasim.FormatNumber: `"organizationId":42`,
			} {
				c.UpdateOptions(func(o *daytonasim.Options) { o.KeyOrganization = format })
				c.assertResponse("GET /api-keys/current", 200, expected)
			}
		}},
		"a legacy server has no key organization and no TTL": {daytonasim.Options{Profile: daytonasim.Legacy}, func(c client) {
			c.assertResponse("GET /api-keys/current", 200, "!organizationId")
			id := c.assertResponse(`POST /sandbox {"ttlMinutes":1}`, 200, "!autoDestroyAt").ID
			c.assertResponse("POST /sandbox/"+id+"/ttl/1", 404)
			c.AdvanceClock(2 * time.Minute)
			c.assertResponse("GET /sandbox", 200, id, "!networkBlockAll")
		}},
	})
}

func TestCreate_RejectsInvalidRequests(t *testing.T) {
	t.Parallel()
	oneCPU := daytonasim.Resources{CPU: 1}
	for expected, tc := range map[string]struct {
		opts   daytonasim.Options
		fields string
		status int
	}{
		"must not contain HTML":     {fields: `"name":"<b>","cpu":1`, status: 400},
		"Cannot specify Sandbox":    {fields: `"cpu":1,"target":"mars"`, status: 400},
		"Auto-stop interval":        {fields: `"autoStopInterval":-1`, status: 400},
		"CIDR":                      {fields: `"networkAllowList":"10.0.0.1"`, status: 400},
		"Region not found":          {fields: `"target":"mars","snapshot":"none"`, status: 404},
		"Snapshot none not found":   {daytonasim.Options{Suspended: true}, `"snapshot":"none"`, 400},
		"Snapshot idle is inactive": {fields: `"snapshot":"idle"`, status: 400},
		"Organization is suspended": {daytonasim.Options{Suspended: true, Quota: oneCPU}, "", 403},
		"Total CPU limit exceeded":  {daytonasim.Options{Quota: oneCPU, NoRunners: true}, `"name":"taken"`, 400},
		"Disk request 3GB exceeds":  {daytonasim.Options{SandboxLimit: daytonasim.Resources{Disk: 2}}, "", 400},
		"No available runners":      {daytonasim.Options{NoRunners: true}, `"name":"taken"`, 400},
		"name taken already exists": {fields: `"name":"taken"`, status: 409},
		"under maintenance":         {daytonasim.Options{Maintenance: true}, "", 503},
	} {
		t.Run(expected, func(t *testing.T) {
			t.Parallel()
			c := startClient(t, tc.opts)
			c.AddSandbox(daytonasim.Sandbox{Name: "taken"})
			c.AddSnapshot(daytonasim.Snapshot{Name: "idle", State: "inactive"})
			c.assertResponse("POST /sandbox {"+tc.fields+"}", tc.status, expected)
			if createdCount, requestCount := len(c.ListCreatedSandboxes()), len(c.ListCreateRequests()); createdCount != 1 || requestCount != 1 {
				t.Errorf("%d sandboxes after %d creates; expected 1 (the foreign sandbox) after 1", createdCount, requestCount)
			}
		})
	}
}

func TestCreate_StoresSandbox(t *testing.T) {
	t.Parallel()
	runScenarios(t, map[string]scenario{
		"the response is normalized and precedes the start": {run: func(c client) {
			snapshot := c.assertResponse("GET /snapshots/daytona-small", 200, `"state":"active"`).ID
			c.assertResponse(`POST /sandbox {"name":"a","snapshot":"`+snapshot+`","target":"eu","autoArchiveInterval":0}`, 200,
				`"state":"creating"`, `"snapshot":"daytona-small"`, daytonasim.OtherRegionID,
				`"autoArchiveInterval":43200`, `"autoStopInterval":15`, `"autoDeleteInterval":-1`)
			c.assertResponse("GET /sandbox/a", 200, `"state":"started"`)
			c.assertResponse("GET /sandbox/A?verbose=true", 404, `"path":"/api/sandbox/A?verbose=true"`, `"error":"Not Found"`, `"statusCode":404`)
		}},
		"a create from a warm pool returns state started": {daytonasim.Options{WarmPool: true, TTLCap: time.Hour}, func(c client) {
			c.assertResponse("POST /sandbox {}", 200, `"state":"started"`, "autoDestroyAt")
		}},
		"a failed start retains the name": {daytonasim.Options{FailStart: "no disk"}, func(c client) {
			c.assertResponse(`POST /sandbox {"name":"a"}`, 400, "Sandbox failed to start: no disk", `!"id"`)
			c.assertResponse(`POST /sandbox {"name":"a"}`, 409)
			c.assertResponse("POST /sandbox/a/start", 400, "errored state")
		}},
		"a stopped sandbox uses no CPU quota until it starts": {daytonasim.Options{Quota: daytonasim.Resources{CPU: 1}}, func(c client) {
			c.StopSandbox(c.createSandbox(`"name":"a"`))
			c.createSandbox("")
			c.assertResponse("POST /sandbox/a/start", 400, "Total CPU limit")
		}},
		"only one concurrent create succeeds": {run: func(c client) {
			var wg sync.WaitGroup
			for range 8 {
				wg.Go(func() { _, _, _, _ = c.send(c.t.Context(), `POST /sandbox {"name":"a"}`) })
			}
			wg.Wait()
			if createdCount, requestCount := len(c.ListCreatedSandboxes()), len(c.ListCreateRequests()); createdCount != 1 || requestCount != 8 {
				c.t.Errorf("%d creates created %d sandboxes; expected 8 and 1", requestCount, createdCount)
			}
		}},
	})
}

func TestSandbox_FollowsLifecycle(t *testing.T) {
	t.Parallel()
	runScenarios(t, map[string]scenario{
		"deletion frees the name, then returns 409 and 404": {run: func(c client) {
			id, release := c.createSandbox(`"name":"a"`), c.HoldState(daytonasim.Destroying)
			c.assertResponse("DELETE /sandbox/"+id, 200, `"name":"DESTROYED_a_`, `"state":"destroying"`, `"desiredState":"destroyed"`)
			c.assertResponse("GET /sandbox/a", 404)
			c.AdvanceClock(time.Hour)
			c.assertResponse("DELETE /sandbox/"+id, 409, "state change in progress")
			c.createSandbox(`"name":"a"`)
			release()
			c.AdvanceClock(time.Second)
			c.assertResponse("DELETE /sandbox/"+id, 404)
			if undestroyedCount, rowCount := len(c.ListUndestroyedSandboxes()), len(c.Rows()); undestroyedCount != 1 || rowCount != 2 || c.ListDeleteRequests()[0].Sandbox != id {
				c.t.Errorf("%d undestroyed of %d rows, deletes %+v", undestroyedCount, rowCount, c.ListDeleteRequests())
			}
		}},
		"a blocked create rejects deletion until it times out": {run: func(c client) {
			c.HoldState(daytonasim.Creating)
			c.createSandbox(`"name":"a"`)
			c.assertResponse("DELETE /sandbox/a", 409)
			c.AdvanceClock(15 * time.Minute)
			c.assertResponse("GET /sandbox/a", 200, `"state":"error"`, "Timeout while creating sandbox")
		}},
		"a failed teardown is listed for seven days": {daytonasim.Options{FailTeardown: true}, func(c client) {
			id := c.createSandbox("")
			c.assertResponse("DELETE /sandbox/"+id, 200)
			c.AdvanceClock(6 * 24 * time.Hour)
			c.assertResponse("GET /sandbox/"+id, 404)
			c.assertResponse("GET /sandbox/paginated", 200, emptyItems)
			c.assertResponse("GET /sandbox?includeErroredDeleted=false", 200, emptyItems)
			c.assertResponse("GET /sandbox/paginated?includeErroredDeleted=false", 200, "Failed to destroy sandbox")
			c.AdvanceClock(25 * time.Hour)
			c.assertResponse("GET /sandbox/paginated?includeErroredDeleted=true", 200, emptyItems)
		}},
		"a failed sandbox is never destroyed": {run: func(c client) {
			id := c.createSandbox("")
			c.FailSandbox(id, "crashed")
			c.assertResponse("DELETE /sandbox/"+id, 200)
			c.assertResponse("GET /sandbox/"+id, 404)
			c.AdvanceClock(time.Hour)
			c.assertResponse("GET /sandbox?includeErroredDeleted=true", 200, "crashed")
		}},
		"an idle sandbox stops, archives and restores": {run: func(c client) {
			c.createSandbox(`"name":"a","autoArchiveInterval":60`)
			c.AdvanceClock(16 * time.Minute)
			c.assertResponse("POST /sandbox/a/stop", 400, "not in a stoppable state")
			c.AdvanceClock(time.Hour)
			release := c.HoldState(daytonasim.Restoring)
			c.assertResponse("POST /sandbox/a/start", 200, `"state":"archived"`)
			c.assertResponse("GET /sandbox", 200, `"state":"restoring"`)
			release()
			c.AdvanceClock(time.Second)
			c.assertResponse("POST /sandbox/a/stop", 200, `"state":"stopping"`)
		}},
		"autoDeleteInterval deletes a stopped sandbox": {run: func(c client) {
			c.assertResponse("POST /sandbox/"+c.createSandbox(`"autoDeleteInterval":0`)+"/stop", 200, "DESTROYED_")
			c.StopSandbox(c.createSandbox(`"name":"a","autoDeleteInterval":10`))
			c.assertResponse("GET /sandbox/a", 200, `"state":"stopped"`)
			c.AdvanceClock(11 * time.Minute)
			c.assertResponse("GET /sandbox/paginated", 200, emptyItems)
		}},
		"a TTL can be extended and expires after TTLDelay": {daytonasim.Options{TTLDelay: time.Hour}, func(c client) {
			id := c.createSandbox(`"ttlMinutes":10`)
			c.assertResponse("POST /sandbox/"+id+"/ttl/60", 200, "autoDestroyAt")
			c.AdvanceClock(90 * time.Minute)
			c.assertResponse("GET /sandbox/"+id, 200)
			c.AdvanceClock(31 * time.Minute)
			c.assertResponse("GET /sandbox/"+id, 404)
		}},
		"out-of-band changes are visible immediately": {run: func(c client) {
			id := c.createSandbox(`"ttlMinutes":10,"labels":{"old":"1"}`)
			c.SetLabels(id, nil)
			c.SetTTL(id, 0)
			c.EditSandbox(id, func(sandbox *daytonasim.Sandbox) { sandbox.Name = "renamed" })
			c.assertResponse("GET /sandbox/renamed", 200, `"labels":{}`, "!autoDestroyAt")
		}},
		"an evicted sandbox is readable for a day": {run: func(c client) {
			id := c.createSandbox("")
			c.SpotEvict(id)
			c.assertResponse("GET /sandbox/"+id, 200, `"state":"destroyed"`, "spotEvictedAt")
			c.assertResponse("GET /sandbox/paginated?includeErroredDeleted=true", 200, emptyItems)
			c.AdvanceClock(25 * time.Hour)
			c.assertResponse("GET /sandbox/"+id, 404)
		}},
	})
}

func TestList_FiltersAndPaginates(t *testing.T) {
	t.Parallel()
	runScenarios(t, map[string]scenario{
		"filters match prefixes and exact labels": {run: func(c client) {
			id := c.createSandbox(`"name":"abc","labels":{"old":"1"}`)
			c.assertResponse(`PUT /sandbox/abc/labels {"labels":{"k":"v"}}`, 200, "!old")
			c.assertResponse("GET /sandbox?name=AB&id="+strings.ToUpper(id[:8])+"&labels="+url.QueryEscape(`{"k":"v"}`), 200, id, `!"env"`)
			c.assertResponse("GET /sandbox?labels="+url.QueryEscape(`{"k":"V"}`), 200, emptyItems)
			c.assertResponse("GET /sandbox?name=a_c", 200, emptyItems)
			c.assertResponse("GET /sandbox/paginated?name=a_c", 200, id, `"env"`)
			c.assertResponse("GET /sandbox?labels=x", 400, "Invalid labels JSON format")
			c.assertResponse("GET /sandbox?cursor=x", 400, "Invalid cursor provided: x")
			c.assertResponse("GET /sandbox?states=destroyed", 400)
		}},
		"the index and GET lag on create and delete, the database does not": {run: func(c client) {
			deletedID := c.createSandbox("")
			c.UpdateOptions(func(o *daytonasim.Options) { o.IndexLag, o.GetLag = 5*time.Minute, 5*time.Minute })
			c.DeleteSandbox(deletedID)
			createdID := c.createSandbox("")
			c.assertResponse("GET /sandbox", 200, deletedID, "!"+createdID)
			c.assertResponse("GET /sandbox/"+deletedID, 200)
			c.assertResponse("GET /sandbox/"+createdID, 404)
			c.assertResponse("GET /sandbox/paginated", 200, createdID, "!"+deletedID)
			c.AdvanceClock(5 * time.Minute)
			c.assertResponse("GET /sandbox", 200, createdID, "!"+deletedID)
		}},
		"a flapping index returns stale versions": {daytonasim.Options{IndexFlaps: true}, func(c client) {
			c.DeleteSandbox(c.createSandbox(""))
			for _, expected := range []string{emptyItems, `"state":"started"`, emptyItems} {
				c.assertResponse("GET /sandbox", 200, expected)
			}
		}},
		"the database list may be removed": {daytonasim.Options{Paginated: daytonasim.PaginatedNotFound}, func(c client) {
			c.assertResponse("GET /sandbox/paginated", 404, "Sandbox with ID or name paginated not found")
			c.UpdateOptions(func(o *daytonasim.Options) { o.Paginated = daytonasim.PaginatedGone })
			c.assertResponse("GET /sandbox/paginated", 410)
		}},
		"pagination returns all 1000 sandboxes": {run: func(c client) {
			remaining := map[string]bool{}
			for range 1000 {
				remaining[c.AddSandbox(daytonasim.Sandbox{})] = true
			}
			c.assertResponse("GET /sandbox/paginated?page=10", 200, `"total":1000`, `"totalPages":10`, c.ListCreatedSandboxes()[0].ID)
			cursor := ""
			for range 5 {
				page := c.assertResponse("GET /sandbox?limit=200&sort=createdAt&order=asc"+cursor, 200)
				for _, item := range page.Items {
					delete(remaining, item.ID)
				}
				cursor = "&cursor=" + url.QueryEscape(page.NextCursor)
			}
			if len(remaining) != 0 || cursor != "&cursor=" {
				c.t.Errorf("five pages omit %d sandboxes and end with %q", len(remaining), cursor)
			}
		}},
	})
}

func TestHostedProfile_ReportsFailedDeletionOnlyInGetAndIndex(t *testing.T) {
	t.Parallel()
	c := startClient(t, daytonasim.Options{})
	id := c.createSandbox("")
	c.FailSandbox(id, "crashed")
	c.assertResponse("DELETE /sandbox/"+id, 200)
	c.assertResponse("GET /sandbox/"+id, 200, `"state":"error"`, `"desiredState":"destroyed"`)
	c.assertResponse("GET /sandbox?includeErroredDeleted=true", 200, id)
	c.assertResponse("GET /sandbox/paginated", 404)
}

func TestUnknownErrors_ReplacesMessageAndErrorReason(t *testing.T) {
	t.Parallel()
	c := startClient(t, daytonasim.Options{UnknownErrors: true})
	id := c.createSandbox("")
	c.FailSandbox(id, "crashed")
	c.assertResponse("GET /sandbox/"+id, 200, "!crashed")
	c.assertResponse("GET /sandbox/missing", 404, `"statusCode":404`, "!not found")
}
