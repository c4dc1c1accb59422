package docker_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// Each script succeeds only if its attribute is set: the first container sets no attribute, and the second sets all.
func TestCreate_AppliesRuntimeOptions(t *testing.T) {
	t.Parallel()
	const denyMkdir = `{\"defaultAction\":\"SCMP_ACT_ALLOW\",\"syscalls\":[{\"names\":[\"mkdir\",\"mkdirat\"],\"action\":\"SCMP_ACT_ERRNO\"}]}`
	const attributes = `"init":true,"extra_hosts":{"db":"192.0.2.7","host.docker.internal":"host-gateway"},"pids_limit":77,
		"cap_drop":["ALL"],"read_only":true,"security_opts":["no-new-privileges","systempaths=unconfined","seccomp=` + denyMkdir + `"],
		"devices":["/dev/zero:/dev/sentinel"],"shm_size_mb":5,"mounts":[{"type":"tmpfs","target":"/build","exec":true}]`
	scripts := map[string]string{
		"init":              `[ $$ != 1 ]`,
		"extra_hosts":       `grep -q "^192.0.2.7.db$" /etc/hosts`,
		"host-gateway":      `grep -q "^$(ip route | awk '/^default/ {print $3}').host.docker.internal$" /etc/hosts`,
		"pids_limit":        `grep -qsx 77 /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max`,
		"cap_drop":          `grep -q "^CapEff:.0*$" /proc/self/status`,
		"read_only":         `! touch /tmp/file`,
		"no-new-privileges": `grep -q "^NoNewPrivs:.1" /proc/self/status`,
		"systempaths":       `! grep -q " /proc/sys " /proc/mounts`,
		"seccomp":           `! mkdir /build/directory`,
		"devices":           `head -c 1 /dev/sentinel`,
		"shm_size_mb":       `grep -q "/dev/shm .*size=5120k" /proc/mounts`,
		"exec":              `cp /bin/busybox /build/ && /build/busybox true`,
	}
	var script strings.Builder
	for name, check := range scripts {
		script.WriteString("(" + check + ") >/dev/null 2>&1 && passed=\"$passed " + name + "\"\n")
	}
	script.WriteString("echo $passed")

	f := newFixture(t)
	if passed := f.runAndReadOutput(`"command":["sh","-c",%q],"mounts":[{"type":"tmpfs","target":"/build"}]`, script.String()); passed != "" {
		t.Errorf("without the attributes, these checks pass: %s", passed)
	}
	passed := strings.Fields(f.runAndReadOutput(`"command":["sh","-c",%q],%s`, script.String(), attributes))
	for name := range scripts {
		if !slices.Contains(passed, name) {
			t.Errorf("%s had no effect; output = %q", name, passed)
		}
	}
}

func TestRuntime_MustExistOnEngine(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	err := f.runPrecheck(engine.PrecheckRequest{Intent: f.newRequest(`"runtime":"absent-runtime"`).Intent})
	if backendtest.AssertError(t, err, diagnostic.CodeRejected, ""); !strings.Contains(err.Error(), "absent-runtime") {
		t.Errorf("error = %v", err)
	}
	const runtime = "io.containerd.runc.v2"
	if actual := f.Sys.InspectContainer(t, f.MustAcquireRequest(f.newRequest(`"runtime":%q`, runtime)).Machine.NativeID).HostConfig.Runtime; actual != runtime {
		t.Errorf("runtime = %q", actual)
	}
}

func TestStopSignal_IsSentOnRelease(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	directory := t.TempDir()
	attributes := fmt.Sprintf(`"stop_signal":"usr1","mounts":[{"type":"bind","source":%q,"target":"/data"}]`, directory)
	f.MustRelease(f.acquireWithTrap("USR1", "touch /data/signaled", attributes).ID)
	_, err := os.Stat(filepath.Join(directory, "signaled"))
	env.Must(t, err)
}

func TestStopTimeout_LimitsGracefulStop(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const exitedBySIGKILL = "137"
	for timeout, exitCode := range map[string]string{"0s": exitedBySIGKILL, "1m": "0"} {
		acquired := f.acquireWithTrap("TERM", "sleep 3", `"stop_timeout":"`+timeout+`"`)
		env.Must(t, f.observeLease(acquired).Handle.Stop(t.Context()))
		if actual := string(f.observeLease(acquired).Machine.Outputs["exit_code"]); actual != exitCode {
			t.Errorf("stop_timeout = %s: exit_code = %s, expected %s", timeout, actual, exitCode)
		}
	}
	f.Sys.Proxy().ClearRequests()
	f.MustRelease(f.MustAcquireRequest(f.newRequest(`"stop_timeout":"1s"`)).ID)
	f.AssertRequestCount(isStop, 1)
}
