package docker_test

import (
	"net/http"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

var isLogs = faultproxy.MatchRoute(http.MethodGet, "/logs")

// newScriptRequest requests a container that runs the script, and cannot be observed as ready before it exits.
func (f fixture) newScriptRequest(script string) engine.Request {
	return f.newRequest(`"command":["sh","-c",%q],"healthcheck":{"test":["CMD","false"],"interval":"1h"}`, script)
}

// assertExits returns the error of an acquisition whose container exits.
func (f fixture) assertExits(req engine.Request) *diagnostic.Error {
	f.Helper()
	_, err := f.Acquire(req)
	failure := backendtest.AssertError(f, err, diagnostic.CodeNotReady, "")
	if !failure.Exited {
		f.Fatalf("%v does not report that the container has exited", err)
	}
	return failure
}

func TestExitLog_ReturnsRedactedTail(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	req := f.newScriptRequest(`exec >&2; seq 200; echo "$KEY" | sed 's/^/> /'; printf '\033[2Jtoken\r%s\r\n%0900d\n' $TOKEN 7; exit 3`)
	req.WriteOnlyEnv = lease.Secrets{"TOKEN": "sentinel-token", "KEY": "sentinel-one\nsentinel-two"}
	for range 2 {
		failure := f.assertExits(req)
		lines := strings.Split(failure.LogTail, "\n")
		expected := "200\n> (sensitive)\n> (sensitive)\n" + `\x1b[2Jtoken\r(sensitive)` + "\n000"
		if len(lines) != 20 || !strings.Contains(failure.LogTail, expected) || len(lines[19]) > 500 {
			t.Errorf("log tail = %q", lines)
		}
		f.assertNoSecretLeak("sentinel", diagnostic.Advisor{}.Explain(failure).Detail)
		req.WriteOnlyEnv = lease.Secrets{"TOKEN": "rotated-token"} // the container retains the old value
	}
	f.AssertRequestCount(isStart, 1)

	// This is the recovery that the error recommends.
	req.WaitForReady = false
	if actual := string(f.MustAcquireRequest(req).Machine.Outputs["exit_code"]); actual != "3" {
		t.Errorf("exit_code = %s", actual)
	}
	_, err := f.Inspect(req.ID)
	env.Must(t, err)
	f.AssertRequestCount(isLogs, 2)
}

func TestExitLog_OmitsTruncatedSecret(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	req := f.newScriptRequest(`for i in $(seq 200); do printf %s "$TOKEN"; done; echo; echo end; exit 1`)
	req.WriteOnlyEnv = lease.Secrets{"TOKEN": "<" + strings.Repeat("sentinel", 1500) + ">"}
	if tail := f.assertExits(req).LogTail; strings.Contains(tail, "sentinel") || !strings.HasSuffix(tail, "end") {
		t.Errorf("log tail = %q", tail)
	}
}

func TestExitLog_FailurePreservesExitCode(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.respondWithError(isLogs, http.StatusNotImplemented, "configured logging driver does not support reading")
	if text := f.assertExits(f.newScriptRequest("exit 3")).Error(); !strings.Contains(text, "code 3") || !strings.Contains(text, "logging driver") {
		t.Errorf("the error is %q", text)
	}
}

func TestExitCode_IsSetOnlyAfterExit(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	if code, set := f.MustAcquire().Machine.Outputs["exit_code"]; set {
		t.Errorf("a running container has the exit_code %s", code)
	}
	req := f.newScriptRequest("exit 0")
	req.WaitForReady = false
	f.readOutput(f.MustAcquireRequest(req))
	result, err := f.Inspect(req.ID)
	if env.Must(t, err); string(result.Machine.Outputs["exit_code"]) != "0" {
		t.Errorf("exit_code = %s", result.Machine.Outputs["exit_code"])
	}
}
