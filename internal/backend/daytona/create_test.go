package daytona_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

func TestCreate_SendsSpec(t *testing.T) {
	type row struct {
		spec     string
		ttl      time.Duration
		expected object
	}
	forEachRow(t, map[string]row{
		"auto_stop and auto_delete are disabled by default": {spec: `{}`},
		"a zero auto_stop is disabled":                      {spec: `{"auto_stop":"0m"}`},
		"explicitly ephemeral":                              {spec: `{"auto_delete":"on_stop"}`, expected: object{"autoDeleteInterval": 0.0}},
		"a ttl in whole minutes is not rounded up":          {spec: `{}`, ttl: time.Minute, expected: object{"ttlMinutes": 1.0}},
		"a short ttl is not disabled":                       {spec: `{}`, ttl: 50 * time.Second, expected: object{"ttlMinutes": 1.0}},
		"a ttl is never rounded down":                       {spec: `{}`, ttl: 179 * time.Second, expected: object{"ttlMinutes": 3.0}},
		"a blocked network":                                 {spec: `{"network_block_all":true}`, expected: object{"networkBlockAll": true}},
		"allowed domains": {
			spec: `{"domain_allow_list":["b.example","*.a.example"]}`, expected: object{"domainAllowList": "*.a.example,b.example"},
		},
		"all other attributes": {
			spec: `{"snapshot":"daytona-small","target":"eu","user":"ci","env":{"A":"b"},"network_allow_list":["10.1.0.0/16","1.1.1.1"],
				"auto_stop":"1h30m","auto_archive":"2h","auto_delete":"24h"}`,
			expected: object{
				"snapshot": "daytona-small", "target": "eu", "user": "ci", "env": object{"A": "b"},
				"networkAllowList": "1.1.1.1/32,10.1.0.0/16",
				"autoStopInterval": 90.0, "autoArchiveInterval": 120.0, "autoDeleteInterval": 1440.0,
			},
		},
	}, func(f fixture, testCase row) {
		req := f.newRequestWithSpec(testCase.spec)
		req.TTL = testCase.ttl
		result := f.mustSucceed(f.Acquire(req))
		expected := object{"name": req.ID.MachineName(), "public": false, "autoStopInterval": 0.0, "autoArchiveInterval": 10080.0, "autoDeleteInterval": -1.0}
		for field, value := range testCase.expected {
			expected[field] = value
		}
		var actual object
		env.Must(f, json.Unmarshal([]byte(f.sim.ListCreateRequests()[0].Body), &actual))
		delete(actual, "labels")
		if diff := cmp.Diff(expected, actual); diff != "" {
			f.Errorf("the create (-expected +actual):\n%s", diff)
		}
		if id := f.sim.ListCreatedSandboxes()[0].ID; result.Machine.NativeID != id || string(result.OperationID) != id || len(result.Warnings) > 0 {
			f.Errorf("native ID %s, operation ID %s and warnings %q for the sandbox %s", result.Machine.NativeID, result.OperationID, result.Warnings, id)
		}
	})
}

func TestCreate_PreservesTTLWithClockSkew(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	f.AdvanceClock(-30 * time.Minute)
	req := f.newRequest()
	req.TTL = time.Hour
	f.mustSucceed(f.Acquire(req))
	f.assertText(f.sim.ListCreateRequests()[0].Body, `"ttlMinutes":60`)
}

func TestAcquire_WarnsOfIgnoredOrCappedTTL(t *testing.T) {
	type row struct {
		server   daytonasim.Options
		ttl      time.Duration
		expected string
	}
	forEachRow(t, map[string]row{
		"ignored":            {daytonasim.Options{IgnoreTTL: true}, time.Hour, string(diagnostic.WarningDeadlineNotEnforced)},
		"capped":             {daytonasim.Options{TTLCap: 10 * time.Minute}, time.Hour, string(diagnostic.WarningDeadlineShortened)},
		"capped with no ttl": {daytonasim.Options{TTLCap: 10 * time.Minute}, 0, string(diagnostic.WarningDeadlineShortened)},
	}, func(f fixture, testCase row) {
		f.sim.UpdateOptions(func(o *daytonasim.Options) { *o = testCase.server })
		req := f.newRequest()
		req.TTL = testCase.ttl
		f.assertText(fmt.Sprint(f.mustSucceed(f.Acquire(req)).Warnings), testCase.expected)
	})
}

func TestAcquire_AcceptsNormalisedValues(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	snapshot := f.sim.AddSnapshot(daytonasim.Snapshot{Name: "team/base:1"})
	for _, ref := range []string{snapshot, "team/base:1"} {
		req := f.newRequestWithSpec(`{"snapshot":"` + ref + `","target":"eu","auto_archive":"9000h"}`)
		f.mustSucceed(f.Acquire(req))
		replayed := f.mustSucceed(f.Acquire(req))
		if actual := replayed.Machine.Outputs; !replayed.IsReady() || string(actual["region"]) != `"`+daytonasim.OtherRegionID+`"` || actual["auto_destroy_at"] != nil {
			f.Errorf("the replay is %s with the outputs %s", replayed.Status, actual)
		}
	}
	f.assertWriteCounts(2, 0)
}

func TestVerify_RefusesIgnoredSettings(t *testing.T) {
	forEachRow(t, map[string][2]string{
		"network_block_all":  {`true`, "networkBlockAll"},
		"network_allow_list": {`["10.0.0.0/8"]`, "networkAllowList"},
		"domain_allow_list":  {`["example.com"]`, "domainAllowList"},
		"user":               {`"ci"`, "user"},
		"snapshot":           {`"daytona-small"`, "snapshot"},
	}, func(f fixture, testCase [2]string) {
		attribute := filepath.Base(f.Name())
		req := f.newRequestWithSpec(`{"` + attribute + `":` + testCase[0] + `}`)
		f.injectReadFault(sandboxRoute, daytonasim.Fault{Rewrite: setField(testCase[1], nil)})
		f.expectError(diagnostic.CodeConflict, diagnostic.IdentityMismatch, attribute)(f.Acquire(req))
		f.assertReleased(f.mustSucceed(f.Release(req.ID)), lease.Destroyed)
	})
}

// ambiguousResponses are the responses that leave the outcome of a create unknown.
var ambiguousResponses = map[string]*daytonasim.Response{
	"dropped":         daytonasim.NewDroppedResponse(),
	"truncated":       daytonasim.NewTruncatedResponse(),
	"a gateway's 500": daytonasim.NewRawResponse(500, "text/html", "<h1>Internal Server Error</h1>"),
	"502":             daytonasim.NewRawResponse(502, "text/html", "<h1>Bad Gateway</h1>"),
	"504":             daytonasim.NewRawResponse(504, "text/plain", "timeout"),
	"503":             daytonasim.NewErrorResponse(503, "Service is currently under maintenance. Please try again later."),
	"408":             daytonasim.NewErrorResponse(408, "Request Timeout"),
	"499":             daytonasim.NewRawResponse(499, "text/plain", ""),
	"200 with no ID":  daytonasim.NewRawResponse(200, "application/json", `{"state":"creating"}`),
	"200 for another sandbox": daytonasim.NewRawResponse(200, "application/json",
		`{"id":"`+daytonasim.NewOrganization()+`","organizationId":"`+daytonasim.NewOrganization()+`","name":"other","labels":{}}`),
}

func TestCreate_BindsAfterAmbiguousResponse(t *testing.T) {
	forEachRow(t, ambiguousResponses, func(f fixture, response *daytonasim.Response) {
		f.injectCreateFault(daytonasim.Fault{Response: response, Commit: true})
		if result := f.MustAcquire(); result.Identity["sandbox_id"] != f.sim.ListCreatedSandboxes()[0].ID {
			f.Errorf("bound to %v", result.Identity)
		}
		f.assertWriteCounts(1, 0)
	})
}

func TestCreate_StaysUncertainAfterAmbiguousResponse(t *testing.T) {
	forEachRow(t, ambiguousResponses, func(f fixture, response *daytonasim.Response) {
		f.injectCreateFault(daytonasim.Fault{Response: response})
		req := f.newRequest()
		f.expectError(diagnostic.CodeUncertain, "")(f.WithRetryLimit(2).Acquire(req))
		f.AdvancePastSettleTime()
		f.expectError(diagnostic.CodeUncertain, "")(f.Acquire(req))
		f.assertReleased(f.mustSucceed(f.Release(req.ID)), lease.NeverObserved)
		f.assertWriteCounts(1, 0)
	})
}

func TestCreate_ResumesAfterInterruptedRequest(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	ctx, eng := f.NewEngine()
	ctx, interrupt := context.WithCancel(ctx)
	defer interrupt()
	f.injectCreateFault(daytonasim.Fault{Response: daytonasim.NewBlockedResponse(), Commit: true, After: func(daytonasim.Request) { interrupt() }})
	req := f.newRequest()
	f.expectError(diagnostic.CodeUncertain, "")(eng.Acquire(ctx, req))
	f.mustSucceed(f.Acquire(req))
	f.assertWriteCounts(1, 0)
}

func TestRelease_HandlesDeletionAfterLostResponse(t *testing.T) {
	forEachInventory(t, func(f fixture, _ bool) {
		finish := f.sim.HoldState(daytonasim.Destroying)
		f.injectCreateFault(daytonasim.Fault{Response: daytonasim.NewDroppedResponse(), Commit: true, After: func(r daytonasim.Request) { f.sim.DeleteSandbox(r.Sandbox) }})
		deleted, renamed := f.newRequest(), f.newRequest()
		f.expectError(diagnostic.CodeUncertain, "")(f.WithRetryLimit(2).Acquire(renamed))
		f.expectError(diagnostic.CodeNotReleased, "")(f.WithRetryLimit(2).Release(renamed.ID))
		finish()
		f.AssertPhase(f.mustSucceed(f.Release(renamed.ID)).ID, lease.Released)

		f.injectCreateFault(daytonasim.Fault{Response: daytonasim.NewDroppedResponse(), Commit: true, After: func(r daytonasim.Request) { f.sim.DeleteSandbox(r.Sandbox) }})
		f.expectError(diagnostic.CodeUncertain, "")(f.WithRetryLimit(2).Acquire(deleted))
		f.AdvancePastSettleTime()
		f.expectError(diagnostic.CodeUncertain, "")(f.Acquire(deleted))
		f.assertReleased(f.mustSucceed(f.Release(deleted.ID)), lease.NeverObserved)
		f.assertWriteCounts(2, 0)
	})
}

func TestProveAbsent_UsesOperationID(t *testing.T) {
	f := newFixture(t, daytonasim.Options{WarmPool: true})
	f.injectCreateFault(daytonasim.Fault{After: func(r daytonasim.Request) { f.sim.DeleteSandbox(r.Sandbox) }})
	req := f.newRequest()
	f.expectError(diagnostic.CodeUncertain, "")(f.WithRetryLimit(2).Acquire(req))
	f.AdvancePastSettleTime()

	duplicate := f.sim.AddSandbox(daytonasim.Sandbox{Name: req.ID.MachineName(), Labels: f.sim.ListCreatedSandboxes()[0].Labels})
	f.expectError(diagnostic.CodeNotReleased, "", duplicate)(f.Release(req.ID))
	f.sim.DeleteSandbox(duplicate)
	f.assertReleased(f.mustSucceed(f.Release(req.ID)), lease.NeverObserved)
	f.assertWriteCounts(1, 0)
}

func TestCreate_KnownErrorLeavesIDUsable(t *testing.T) {
	forEachRow(t, map[string]int{
		"Invalid credentials":               401,
		"Access denied":                     403,
		"Organization is suspended: unpaid": 403,
		"Region eu is not available to the organization for class container": 403,
		"Region not found":         404,
		"Default region not found": 404,
		"This organization does not have a default region. Please set one.":    400,
		"name must not contain HTML tags, URLs, or control characters":         400,
		"Auto-stop interval must be non-negative":                              400,
		"Cannot specify Sandbox resources when using a snapshot":               400,
		"GPU sandboxes must be ephemeral - set autoDeleteInterval to 0":        400,
		"Only ephemeral sandboxes are permitted in this region":                400,
		"Snapshot x not found. Did you add it through the Daytona Dashboard?":  400,
		"Snapshot x is not available in region eu":                             400,
		"Snapshot x is inactive":                                               400,
		"Total disk limit exceeded. Maximum allowed: 30GiB. Ask for more.":     400,
		"Memory request 9GB exceeds maximum allowed per sandbox (8GB). Sorry.": 400,
	}, func(f fixture, status int) {
		message := strings.ReplaceAll(filepath.Base(f.Name()), "_", " ")
		f.injectCreateFault(daytonasim.Fault{Response: daytonasim.NewErrorResponse(status, message)})
		req := f.newRequest()
		f.expectError(diagnostic.CodeRejected, "", message)(f.Acquire(req))
		f.mustSucceed(f.Acquire(req))
		f.assertWriteCounts(2, 0)
	})
}

func TestCreate_RetriesTransientErrorsWithinLimit(t *testing.T) {
	forEachRow(t, map[string]*daytonasim.Response{
		"no runners":       daytonasim.NewErrorResponse(400, "No available runners"),
		"a warm-pool race": daytonasim.NewErrorResponse(409, "Sandbox was modified by another operation"),
		"a transient 403":  daytonasim.NewErrorResponse(403, "Invalid authentication context"),
		"a gateway's 429":  daytonasim.NewRawResponse(429, "text/plain", "slow down"),
		"rate limited":     daytonasim.NewRateLimitResponse("sandbox-create", 1),
	}, func(f fixture, response *daytonasim.Response) {
		f.injectCreateFault(daytonasim.Fault{Response: response, Times: 11})
		req := f.newRequest()
		f.expectError(diagnostic.CodeRejected, "")(f.Acquire(req))
		f.mustSucceed(f.Acquire(req))
		f.AssertMachines(req.ID, 1)
		f.assertWriteCounts(12, 0)
	})
}

func TestClient_ReportsRetryAfter(t *testing.T) {
	forEachRow(t, map[string]string{"with a bucket's suffix": "sandbox-create", "plain": "failed-auth"}, func(f fixture, bucket string) {
		conn, err := f.Connect()
		env.Must(f, err)
		prepared, err := conn.Prepare(f.Context(), f.newRequest().Intent)
		env.Must(f, err)
		f.sim.InjectFault(daytonasim.Fault{Response: daytonasim.NewRateLimitResponse(bucket, 7), Times: daytonasim.Always})

		_, err = prepared.Send(f.Context(), lease.CreateMetadata{Address: "name"})
		if actual, ok := errors.AsType[*lease.CreateErrorResponse](err); !ok || !actual.Retryable || actual.RetryAfter != 7*time.Second {
			f.Errorf("the create returned %#v", err)
		}
		_, err = conn.Scope(f.Context(), "")
		if actual, ok := errors.AsType[*engine.TransientError](err); !ok || actual.RetryAfter != 7*time.Second {
			f.Errorf("the read returned %#v", err)
		}
	})
}

func TestCreate_RejectsAddressInUse(t *testing.T) {
	type row struct {
		sameLease bool
		quota     int
		expected  string
	}
	forEachRow(t, map[string]row{
		"a foreign sandbox":                 {expected: "lease_id"},
		"an unlisted sandbox with the ID":   {sameLease: true, expected: "import"},
		"a quota error masks the duplicate": {quota: 1, expected: "Total CPU limit exceeded"},
	}, func(f fixture, testCase row) {
		f.sim.UpdateOptions(func(o *daytonasim.Options) {
			o.Paginated, o.IndexLag, o.Quota.CPU = daytonasim.PaginatedGone, time.Hour, testCase.quota
		})
		req, labels := f.newRequest(), map[string]string{"crabbox": "true"}
		if testCase.sameLease {
			labels["lease"] = string(req.ID)
		}
		f.sim.AddSandbox(daytonasim.Sandbox{Name: req.ID.MachineName(), Labels: labels})
		f.expectError(diagnostic.CodeRejected, "", testCase.expected)(f.Acquire(req))
		f.mustSucceed(f.Release(req.ID))
		f.assertWriteCounts(1, 0)
	})
}

func TestCreate_BindsAfterGatewayRetry(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	req := f.newRequest()
	f.injectCreateFault(daytonasim.Fault{Commit: true, Response: daytonasim.NewErrorResponse(http.StatusConflict, "Sandbox with name "+req.ID.MachineName()+" already exists")})
	f.mustSucceed(f.Acquire(req))
	f.assertWriteCounts(1, 0)
}

func TestCreate_RacingLedgersCreateOneSandbox(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	req, otherLedger, otherResult := f.newRequest(), backendtest.NewFixture(t, f.Sys), make(chan error, 1)
	f.injectCreateFault(daytonasim.Fault{Before: func(daytonasim.Request) {
		_, err := otherLedger.Acquire(req)
		otherResult <- err
	}})
	f.expectError(diagnostic.CodeRejected, "", "import")(f.Acquire(req))
	env.Must(t, <-otherResult)
	f.mustSucceed(f.Release(req.ID))
	f.AssertMachines(req.ID, 1)
	f.assertWriteCounts(2, 0)
}

func TestPrepare_RefusesInactiveSnapshot(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	f.sim.AddSnapshot(daytonasim.Snapshot{Name: "cold", State: "inactive"})
	f.expectError(diagnostic.CodeRejected, "", `"inactive"`)(f.Acquire(f.newRequestWithSpec(`{"snapshot":"cold"}`)))
	f.assertWriteCounts(0, 0)
}

func TestAcquire_RedactsSecrets(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	const spec = `{"env":{"TOKEN":"sentinel-secret-value"}}`
	echo := f.sim.APIKey() + "\x1b[2J sentinel-secret-value"
	var output strings.Builder
	recordOutput := func(result engine.Result, err error) {
		data, _ := json.Marshal(result.Machine)
		output.Write(data)
		if err == nil {
			t.Fatal("the call succeeded")
		}
		output.WriteString(err.Error())
	}
	// The padding positions the secret across the offset at which the message is truncated.
	for paddingLength := 180; paddingLength < 280; paddingLength += 10 {
		f.injectCreateFault(daytonasim.Fault{Response: daytonasim.NewErrorResponse(400, "env must not contain "+strings.Repeat("x", paddingLength)+echo)})
		recordOutput(f.Acquire(f.newRequestWithSpec(spec)))
	}
	for _, inventory := range []daytonasim.Paginated{daytonasim.PaginatedPresent, daytonasim.PaginatedGone} {
		f.sim.UpdateOptions(func(o *daytonasim.Options) { o.FailStart, o.Paginated = echo, inventory })
		req := f.newRequestWithSpec(spec)
		recordOutput(f.Acquire(req))
		malformedResponse := f.injectReadFault(sandboxRoute, daytonasim.Fault{Rewrite: setField("labels", "sentinel-secret-value")})
		recordOutput(f.Inspect(req.ID))
		malformedResponse.Remove()
		recordOutput(f.Release(req.ID))
	}

	files, err := filepath.Glob(f.LedgerPath + "*")
	env.Must(t, err)
	for _, file := range files {
		data, err := os.ReadFile(file)
		env.Must(t, err)
		output.WriteString(strings.ReplaceAll(string(data), "\x1b", ""))
	}
	f.assertText(output.String(), "env must not contain", "(sensitive)")
	for _, secret := range []string{"sentinel-", f.sim.APIKey(), "\x1b"} {
		if strings.Contains(output.String(), secret) {
			t.Errorf("%q leaked", secret)
		}
	}
}

func TestCreate_BindsAfterQuotaErrorOnGatewayRetry(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	f.injectCreateFault(daytonasim.Fault{Commit: true, Response: daytonasim.NewErrorResponse(http.StatusBadRequest, "Total CPU limit exceeded. Maximum allowed: 1.")})
	f.AssertMachines(f.MustAcquire().ID, 1)
	f.assertWriteCounts(1, 0)
}
