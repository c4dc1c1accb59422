package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func (r result) summarizeChecks() string {
	var summary strings.Builder
	for _, c := range decodeField[[]map[string]string](r, "checks") {
		fmt.Fprintf(&summary, "%s/%s=%s ", c["subject"], c["name"], c["result"])
	}
	return summary.String()
}

func TestDoctor_PassesWithoutLedger(t *testing.T) {
	f := newFixtureWithoutLedger(t)
	f.env = nil
	f.assertNoWrites(func() {
		f.runCommand(0, "doctor", "--json", "--ledger", f.LedgerPath).assertJSON(fmt.Sprintf(`{"ok": true, "checks": [
			{"subject": "ledger", "name": "source", "result": "ok", "detail": %q},
			{"subject": "ledger", "name": "format", "result": "warning", "detail": "it does not exist yet; the first apply creates it"},
			{"subject": "ledger", "name": "write", "result": "ok", "detail": "permitted"},
			{"subject": "backends", "name": "settings", "result": "warning", "detail": "no variable configures a backend, and no lease is open"}
		]}`, f.LedgerPath))
	})
}

func TestDoctor_ChecksConfiguredAndUsedBackends(t *testing.T) {
	f := newFixture(t)
	f.MustAcquire()
	f.assertNoWrites(func() {
		assertText(t, f.runCommand(0, "doctor", "--json").summarizeChecks(), "ledger/format=ok", "ledger/write=ok", "proxmox_vm/", "proxmox_lxc/")

		f.blockResponses()
		assertText(t, f.runCommand(1, "doctor", "--timeout", "1s").out, "SUBJECT", "failed")

		f.env = map[string]string{"CRABBOX_LEDGER": f.LedgerPath}
		r := f.runCommand(1, "doctor", "--json")
		if assertText(t, r.summarizeChecks(), "proxmox_vm/settings=failed"); strings.Contains(r.out, `"proxmox_lxc"`) || decodeField[bool](r, "ok") {
			t.Errorf("with one open VM and no settings:\n%s", r.out)
		}
	})
}

func TestDoctor_ContinuesAfterCorruptLedger(t *testing.T) {
	f := newFixture(t)
	env.Must(t, os.WriteFile(f.LedgerPath, nil, 0o600))
	f.assertNoWrites(func() {
		assertText(t, f.runCommand(1, "doctor", "--json").summarizeChecks(), "ledger/format=failed", "proxmox_vm/")
	})
}
