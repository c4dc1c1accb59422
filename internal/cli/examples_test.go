package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/ledgertest"
)

// findInExample returns the first group of each match in a file of examples/reap.
func findInExample(t *testing.T, file, pattern string) (groups []string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(env.Root(), "examples", "reap", file))
	env.Must(t, err)
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
		groups = append(groups, match[1])
	}
	if len(groups) == 0 {
		t.Fatalf("%s has no match for the pattern %s", file, pattern)
	}
	return groups
}

func TestServiceExamples_ReapAndWriteAlertMetrics(t *testing.T) {
	f := newFixture(t)
	dir := t.TempDir()
	f.SavePool(lease.DefaultProject, 0)
	policy := lease.Policy{Manager: lease.Manager{Owner: lease.Owner{Principal: "platform"}}, MaxLeases: new(10)}
	ledgertest.SavePolicy(t, f.Ledger, policy)
	replacer := strings.NewReplacer("--every 5m", "", "/var/lib/crabbox-reap", dir, "agent_sandbox", "proxmox_vm", ",", "")
	for file, pattern := range map[string]string{"crabbox-reap.service": `ExecStart=\S+ (.*)`, "cronjob.yaml": `args: \[(.*)\]`} {
		id := f.acquireOverdueLease(f.Fixture)
		f.runCommand(0, strings.Fields(replacer.Replace(findInExample(t, file, pattern)[0]))...)
		f.AssertMachines(id, 0)
	}
	metrics, err := os.ReadFile(filepath.Join(dir, "crabbox.prom"))
	env.Must(t, err)
	assertText(t, string(metrics), findInExample(t, "alerts.yaml", `(crabbox_\w+)`)...)
}

func TestServiceExample_RestartsAfterCrash(t *testing.T) {
	t.Parallel()
	const goCrashExitCode = "2"
	for _, codes := range findInExample(t, "crabbox-reap.service", `(?m)^RestartPreventExitStatus=(.*)`) {
		if slices.Contains(strings.Fields(codes), goCrashExitCode) {
			t.Errorf("RestartPreventExitStatus=%s includes the exit code of a panic", codes)
		}
	}
}
