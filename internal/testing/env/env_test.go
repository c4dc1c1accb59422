package env

import (
	"context"
	"errors"
	"flag"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func TestClearEnv_UnsetsBackendVariables(t *testing.T) {
	isRetained := map[string]bool{
		"CRABBOX_TEST_SEED": true, "TFX": true, "CRABBOX_LEDGER": false, "PROXMOX_VE_ENDPOINT": false, "PM_API_URL": false,
		"DAYTONA_API_KEY": false, "DOCKER_HOST": false, "KUBECONFIG": false, "KUBE_TOKEN": false, "KUBERNETES_SERVICE_HOST": false,
		"PGHOST": false, "TF_LOG": false, "TG_TF_PATH": false, "XDG_STATE_HOME": false, "https_proxy": false, "HTTP_PROXY": false,
	}
	for name := range isRetained {
		t.Setenv(name, "x")
	}
	childEnv := Environ("/elsewhere", "TF_LOG=debug")
	ClearEnv()
	for name, expected := range isRetained {
		if _, isSet := os.LookupEnv(name); isSet != expected || slices.Contains(childEnv, name+"=x") != expected {
			t.Errorf("%s: expected isRetained = %t, in this process and in a child", name, expected)
		}
	}
	if !slices.Contains(childEnv, "HOME=/elsewhere") || !slices.Contains(childEnv, "TF_LOG=debug") {
		t.Error("the child lacks HOME or its extra entry")
	}
}

// outcomeRecorder records whether a helper skips or fails a test.
type outcomeRecorder struct {
	testing.TB
	outcome string
}

func (r *outcomeRecorder) Skip(...any)  { r.outcome = "skip" }
func (r *outcomeRecorder) Fatal(...any) { r.outcome = "fail" }

func setShortMode(t *testing.T, short bool) {
	previousValue := testing.Short()
	Check(t, flag.Set("test.short", strconv.FormatBool(short)))
	t.Cleanup(func() { Check(t, flag.Set("test.short", strconv.FormatBool(previousValue))) })
}

func TestRequireTool_SkipsInShortModeInCI(t *testing.T) {
	t.Setenv("CI", "true")
	for short, expected := range map[bool]string{false: "", true: "skip"} {
		setShortMode(t, short)
		recorder := &outcomeRecorder{TB: t}
		if RequireTool(recorder, "go"); recorder.outcome != expected {
			t.Errorf("with -short=%t the outcome is %q, expected %q", short, recorder.outcome, expected)
		}
	}
}

func TestRequireTool_FailsOnMissingToolOnlyInCI(t *testing.T) {
	setShortMode(t, false)
	for ci, expected := range map[string]string{"": "skip", "true": "fail"} {
		t.Setenv("CI", ci)
		recorder := &outcomeRecorder{TB: t}
		if RequireTool(recorder, "no-such-tool"); recorder.outcome != expected {
			t.Errorf("with CI=%s the outcome is %q, expected %q", ci, recorder.outcome, expected)
		}
	}
}

func TestDaemon_ReportsLogOnExit(t *testing.T) {
	d, err := StartDaemon("sh", t.TempDir(), exec.CommandContext(t.Context(), "sh", "-c", "echo port in use"), syscall.SIGKILL)
	Check(t, err)
	err = d.WaitUntil(func(context.Context) error { return errors.New("refused") })
	if err == nil || !strings.Contains(err.Error(), "port in use") {
		t.Errorf("WaitUntil = %v", err)
	}
}
