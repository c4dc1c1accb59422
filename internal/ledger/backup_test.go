//go:build linux

package ledger

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestGuide_BacksUpSQLiteLedgerOrFails(t *testing.T) {
	t.Parallel()
	guide, err := os.ReadFile(filepath.Join(env.Root(), "templates", "guides", "ledger.md.tmpl"))
	env.Must(t, err)
	script := regexp.MustCompile("(?s)For SQLite, .*?```shell\n(.*?)# Restore").FindSubmatch(guide)[1]
	path := filepath.Dir(env.RequireTool(t, "sqlite3")) + ":/usr/bin:/bin"
	const defaultPath = ".local/state/terraform-provider-crabbox/ledger.db"
	for name, testCase := range map[string]struct{ ledgerPath, variable string }{
		"default ledger": {defaultPath, ""},
		"named ledger":   {"team ledger.db", "team ledger.db"},
		"missing ledger": {"", "mistyped.db"},
	} {
		t.Run(name, func(t *testing.T) {
			home := t.TempDir()
			cmd := exec.CommandContext(t.Context(), "sh", "-c", string(script))
			cmd.Dir, cmd.Env = home, []string{"HOME=" + home, "PATH=" + path}
			if testCase.variable != "" {
				cmd.Env = append(cmd.Env, EnvVar+"="+filepath.Join(home, testCase.variable))
			}
			if testCase.ledgerPath != "" {
				commitLease(t, openLedger(t, filepath.Join(home, testCase.ledgerPath)), newLease(1))
			}
			if output, err := cmd.CombinedOutput(); (err == nil) != (testCase.ledgerPath != "") {
				t.Fatalf("error = %v, output:\n%s", err, output)
			} else if err == nil {
				readLease(t, openLedger(t, filepath.Join(home, "ledger-backup.db")), newLease(1).ID)
			}
		})
	}
}
