//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/agentsandboxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/kubeenv"
)

// readKubeletSysctls returns this machine's values of the sysctls that a kubelet writes.
func readKubeletSysctls() map[string]string {
	values := map[string]string{}
	for _, name := range []string{
		"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops", "kernel/keys/root_maxkeys",
		"kernel/keys/root_maxbytes", "net/ipv4/ip_forward",
	} {
		value, _ := os.ReadFile(filepath.Join("/proc/sys", name))
		values[name] = string(value)
	}
	return values
}

func TestConnect_RealKubelet(t *testing.T) {
	env.RequireFullMatrix(t)
	t.Parallel()
	sysctls := readKubeletSysctls()
	cluster := kubeenv.New(t, kubeenv.RealKubelet)
	f := newExecFixtureWithSystem(t, agentsandboxtest.NewInNamespace(t, cluster.NewNamespace(t, 0)))
	runConnectCases(f)

	_, err := f.leases.Release(f.lease.ID)
	env.Must(t, err)
	f.leases.AssertMachines(f.lease.ID, 0)
	if diff := cmp.Diff(sysctls, readKubeletSysctls()); diff != "" {
		t.Errorf("sysctls (-before +after):\n%s", diff)
	}
}
