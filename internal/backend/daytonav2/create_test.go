package daytonav2_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonav2sim"
)

func TestCreate_SendsEveryAttribute(t *testing.T) {
	f := newFixture(t, daytonav2sim.Options{})
	request := f.newRequest(`{"image": "acme/build:1", "region": " EU ", "user": "dev", "cpu": 1, "cores_max": 2.5, "memory_mib": 2048,
		"memory_max_mib": 4096, "disk_mib": 10240, "disk_max_mib": 20480, "env": {"A": "1"}, "persistent": true, "idle_timeout": "30m",
		"network_allow_list": ["1.1.1.1", "8.8.8.8", "8.8.0.0/16"], "domain_allow_list": ["Example.com."], "passthrough_domains": ["example.com"]}`)
	request.WriteOnlyEnv = lease.Secrets{"B": "2"}
	f.MustAcquireRequest(request)
	actual := f.Sys.GetSandbox(t, request.ID).CreateRequest
	expected := daytonav2sim.CreateRequest{
		Name: request.ID.MachineName(), Image: "acme/build:1", Region: "eu", User: "dev", CPU: 1, CoresMax: 2.5, MemoryMiB: 2048,
		MemoryMaxMiB: 4096, DiskMiB: 10240, DiskMaxMiB: 20480, Persistent: true, Env: map[string]string{"A": "1", "B": "2"},
		Network: &daytonav2sim.NetworkRules{
			BlockAll: true, AllowCIDRs: []string{"1.1.1.1/32", "8.8.0.0/16"}, AllowDomains: []string{"example.com"}, PassthroughDomains: []string{"example.com"},
		},
		Lifecycle:     daytonav2sim.Lifecycle{TimeoutSeconds: 3600, OnTimeout: "delete", IdleSeconds: 1800, OnIdle: "pause", WakeOnRequest: new(false)},
		CreateTimeout: 3600, Labels: actual.Labels,
	}
	if diff := cmp.Diff(expected, actual); diff != "" || actual.Labels["name"] != actual.Name {
		t.Errorf("create (-expected +actual), with the name label %q:\n%s", actual.Labels["name"], diff)
	}
}

func TestCreate_OverridesProjectTimers(t *testing.T) {
	f := newFixture(t, daytonav2sim.Options{})
	expected := daytonav2sim.Lifecycle{TimeoutSeconds: 3600, OnTimeout: "delete", IdleSeconds: -1, WakeOnRequest: new(false)}
	if diff := cmp.Diff(expected, f.Sys.GetSandbox(t, f.MustAcquire().ID).Lifecycle); diff != "" {
		t.Errorf("lifecycle (-expected +actual):\n%s", diff)
	}
}

// Go's client resends a request with an Idempotency-Key if a reused connection closes before the response.
func TestCreate_IsNotResentOnReusedConnection(t *testing.T) {
	f := newFixture(t, daytonav2sim.Options{})
	target, err := url.Parse(f.Sys.Sim.URL())
	env.Must(t, err)
	var createCount atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && createCount.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
		httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
	}))
	defer server.Close()
	f.Env["CRABBOX_DAYTONA_V2_API_URL"] = server.URL
	_, err = f.WithRetryLimit(2).Acquire(f.newRequest(`{}`))
	if createCount.Load() != 1 {
		t.Fatalf("%d creates were sent, expected 1", createCount.Load())
	}
	backendtest.AssertError(t, err, diagnostic.CodeUncertain, "")
}

func TestCreate_MarkerIsWithinLimitWithLongestNameAndAllLabels(t *testing.T) {
	f := newFixture(t, daytonav2sim.Options{})
	domains := make([]string, 35)
	for i := range domains {
		domains[i] = fmt.Sprintf(`"host-%d.example.com"`, i)
	}
	request := f.newNamedRequest(`{"domain_allow_list": [` + strings.Join(domains, ",") + `]}`)
	request.Name, request.Labels = lease.Name(strings.Repeat("🦀", lease.MaxNameLength)), lease.Labels{}
	for i := range lease.MaxLabels {
		request.Labels[fmt.Sprint("key", i)] = strings.Repeat("v", lease.MaxLabelValueLength)
	}
	acquired := f.MustAcquireRequest(request)
	labels := f.Sys.GetSandbox(t, acquired.ID).Labels
	for key, value := range request.Labels {
		if labels[key] != value || len(labels) > 100 {
			t.Fatalf("the sandbox has %d labels, with %s=%q", len(labels), key, labels[key])
		}
	}

	otherLedger := backendtest.NewFixture(t, f.Sys)
	ctx, eng := otherLedger.NewEngine()
	_, err := eng.ImportName(ctx, request.Name, []lease.Site{acquired.Site()})
	if env.Must(t, err); otherLedger.MustAcquireRequest(request).ID != acquired.ID {
		t.Error("the imported lease was not adopted")
	}
	f.assertSandboxCount(1)
}

func TestPrepare_RefusesInvalidRequestBeforeCreate(t *testing.T) {
	for name, row := range map[string]struct {
		spec, deniedPermission string
		ttl                    time.Duration
		expected               string
	}{
		"no ttl":                 {`{}`, "", 0, "default_ttl"},
		"a ttl above the limit":  {`{}`, "", 24*time.Hour + time.Second, "24h"},
		"memory above the limit": {`{"memory_max_mib": 1000000}`, "", time.Hour, "memory_max_mib"},
		"a failed image":         {`{"image": "failed-build"}`, "", time.Hour, "failed-build"},
		"no delete permission":   {`{}`, "delete:sandboxes", time.Hour, "delete:sandboxes"},
		"no limits permission":   {`{}`, "read:limits", time.Hour, "read:limits"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, daytonav2sim.Options{})
			f.Env["CRABBOX_DAYTONA_V2_API_KEY"] = f.Sys.Sim.AddKey(f.Sys.Sim.Project(), row.deniedPermission)
			request := f.newRequest(row.spec)
			request.TTL = row.ttl
			_, acquireErr := f.Acquire(request)
			ctx, eng := f.NewEngine()
			for _, err := range []error{acquireErr, eng.Precheck(ctx, engine.PrecheckRequest{Intent: request.Intent})} {
				if err == nil || !strings.Contains(err.Error(), row.expected) {
					t.Errorf("error = %v, expected %q", err, row.expected)
				}
			}
			f.AssertNoWrites()
			f.AssertPhase(request.ID, lease.Unrecorded)
		})
	}
}

func TestCreate_RetriesRateLimitButNotQuota(t *testing.T) {
	f := newFixture(t, daytonav2sim.Options{})
	f.Sys.Sim.RejectNextCreate(http.StatusTooManyRequests, "LIMIT_EXCEEDED", "the token hunter2 is over quota")
	request := f.newRequest(`{"env": {"TOKEN": "hunter2"}}`)
	_, err := f.Acquire(request)
	if backendtest.AssertError(t, err, diagnostic.CodeRejected, ""); strings.Contains(err.Error()+f.GetHistory(request.ID), "hunter2") {
		t.Errorf("the secret is in the error or the history: %v", err)
	}
	f.AssertCreateCount(1)

	f.Sys.Sim.RejectNextCreate(http.StatusTooManyRequests, "RATE_LIMITED", "slow down")
	f.MustAcquireRequest(request)
	f.AssertCreateCount(3)
	f.assertSandboxCount(1)
}

func TestCreate_IsRejectedIfIdempotencyKeyIsRetained(t *testing.T) {
	f := newFixture(t, daytonav2sim.Options{RejectionRetainsKey: true})
	f.Sys.Sim.RejectNextCreate(http.StatusTooManyRequests, "RATE_LIMITED", "slow down")
	request := f.newRequest(`{}`)
	_, err := f.Acquire(request)
	backendtest.AssertError(t, err, diagnostic.CodeRejected, "")
	f.AssertPhase(request.ID, lease.Rejected)
	f.assertSandboxCount(0)
}

// The preflight's search misses the sandbox of a refused create that was delivered, so only the idempotency key prevents a duplicate.
func TestCreate_DelayedDuplicateAndRetryCreateOneSandbox(t *testing.T) {
	for name, replay := range map[string]bool{"409": false, "replay": true} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, daytonav2sim.Options{ReplayChangedBody: replay})
			request := f.newRequest(`{}`)
			delayedRule := f.AddCreateRule(faultproxy.Rule{Fault: faultproxy.DelayDelivery, Response: &faultproxy.Response{Status: http.StatusForbidden}})
			_, err := f.Acquire(request)
			backendtest.AssertError(t, err, diagnostic.CodeRejected, "")
			firstNonce := f.GetLease(request.ID).Nonce

			f.AddCreateRule(faultproxy.Rule{Before: func(faultproxy.Request) { _, _ = delayedRule.Deliver() }})
			if acquired := f.MustAcquireRequest(request); acquired.Nonce != firstNonce {
				t.Errorf("the lease has the nonce %s, expected that of the first attempt, %s", acquired.Nonce, firstNonce)
			}
			f.AssertCreateCount(2)
			f.assertSandboxCount(1)
		})
	}
}

func TestCreate_ReportsDuplicateIfIdempotencyKeyIsIgnored(t *testing.T) {
	f := newFixture(t, daytonav2sim.Options{IgnoreKey: true})
	f.AddCreateRule(faultproxy.Rule{Fault: faultproxy.DropResponse, Before: func(r faultproxy.Request) {
		_ = backendtest.ResendRequest(f.Sys, r)
		f.AdvancePastSettleTime()
	}})
	request := f.newRequest(`{}`)
	_, err := f.Acquire(request)
	backendtest.AssertError(t, err, diagnostic.CodeConflict, diagnostic.IdentityMismatch)
	f.AssertMachines(request.ID, 2)
}

func TestAcquire_QueuedCreatePreservesDeadline(t *testing.T) {
	f := newFixture(t, daytonav2sim.Options{QueueTime: 20 * time.Minute})
	request := f.newRequest(`{}`)
	request.WaitForReady = false
	_, err := f.WithRetryLimit(3).Acquire(request)
	backendtest.AssertError(t, err, diagnostic.CodeNotReady, "")

	f.advanceClocks(21 * time.Minute)
	if acquired := f.MustAcquireRequest(request); !acquired.IsReady() {
		t.Errorf("the sandbox is not ready: %s", acquired.Machine.NotReadyReason)
	}
	f.assertTimeoutAtDeadline(request.ID)
	f.AssertCreateCount(1)
}

func TestAcquire_SlowLedgerClockPreservesLifetime(t *testing.T) {
	f := newFixture(t, daytonav2sim.Options{})
	f.AdvanceClock(-3 * time.Hour)
	if remaining := time.Until(f.Sys.GetSandbox(t, f.MustAcquire().ID).TimeoutAt); remaining < 55*time.Minute {
		t.Errorf("the sandbox has %s remaining, expected an hour", remaining)
	}
}

func TestAcquire_ReportsQueueTimeout(t *testing.T) {
	f := newFixture(t, daytonav2sim.Options{QueueTime: 2 * time.Hour})
	f.AddCreateRule(faultproxy.Rule{After: func(faultproxy.Request) { f.Sys.Sim.AdvanceClock(time.Hour) }})
	request := f.newRequest(`{}`)
	_, err := f.Acquire(request)
	if backendtest.AssertError(t, err, diagnostic.CodeNotReady, ""); !strings.Contains(err.Error(), "queue_timed_out") {
		t.Errorf("%q lacks the cause", err)
	}
	f.MustRelease(request.ID)
}

func TestAcquire_RequiresAppliedNetworkPolicy(t *testing.T) {
	for outcome, code := range map[daytonav2sim.PolicyOutcome]diagnostic.Code{
		daytonav2sim.PolicyPending: diagnostic.CodeNotReady, daytonav2sim.PolicyFailed: diagnostic.CodeConflict, daytonav2sim.PolicyIgnored: diagnostic.CodeConflict,
	} {
		t.Run(string(outcome), func(t *testing.T) {
			f := newFixture(t, daytonav2sim.Options{Policy: outcome})
			request := f.newRequest(`{"domain_allow_list": []}`)
			request.WaitForReady = false
			_, err := f.WithRetryLimit(3).Acquire(request)
			if actual, _ := errors.AsType[*diagnostic.Error](err); actual == nil || actual.Code != code || f.MustInspect(request.ID).IsReady() {
				t.Fatalf("error = %v, expected %s and a lease that is not ready", err, code)
			}
			f.Sys.Sim.UpdateOptions(func(opts *daytonav2sim.Options) { opts.Policy = daytonav2sim.PolicyApplied })
			if !f.MustAcquireRequest(request).IsReady() || !f.Sys.GetSandbox(t, request.ID).Network.BlockAll {
				t.Error("the sandbox is not ready, or its egress is open")
			}
		})
	}
}

func TestAcquire_StopsWaitingForStalledSearch(t *testing.T) {
	f := newFixture(t, daytonav2sim.Options{SearchLag: time.Hour})
	request := f.newRequest(`{}`)
	_, err := f.WithRetryLimit(2).Acquire(request)
	backendtest.AssertError(t, err, diagnostic.CodeNotReady, "")
	f.advanceClocks(time.Minute)
	f.MustAcquireRequest(request)
	f.MustRelease(request.ID)
}
