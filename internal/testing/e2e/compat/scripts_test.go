//go:build unix

package compat

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e/workspace"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

var recordScripts = flag.String("record-scripts", "", "write "+scriptsFile+" from the first release's `binary`")

const scriptsFile = "scripts.json"

// scriptLines run in order on the format-1 ledger, with no backend set up. Those that could reach a
// backend use a Proxmox lease or an empty ledger, so they have no default endpoint.
var scriptLines = []string{
	"list", "list -a", "list --json", "list --all --json --status released,rejected --backend agent-sandbox",
	"list --label note=none --json", "show CBX_1955EBCF2155 --json", "show cbx_000000000008 --json",
	"show cbx_ffffffffffff --json", "show cbx_123 --json", "list --ledger relative.db --json", "list --ledger= --json",
	"list --yes --json", "list --label a=1 --label a=2 --json",
	"release --yes --json", "release --backend docker --yes --json", "release cbx_1955ebcf2155 --yes --json",
	"rebind cbx_1955ebcf2155 --yes --json", "import cbx_1955ebcf2155 --yes --json", "forget cbx_1955ebcf2155 --json",
	"--dry-run forget cbx_1955ebcf2155 --json", "forget cbx_1955ebcf2155 -y --json=false", "forget cbx_3c11d79383ed -y --timeout 1m",
	"reap --yes --json --ledger ~/none.db", "reap --dry-run --json --ledger ~/none.db", "doctor --json --ledger ~/none.db",
	"list --status released --backend proxmox_vm,proxmox_lxc",
}

// A scriptResult is the output that is stable for scripts.
type scriptResult struct {
	Exit int
	// JSON is standard output, if that is an object.
	JSON map[string]any `json:",omitempty"`
	// Columns are list's rows as awk splits them.
	Columns []string `json:",omitempty"`
}

func TestCommands_CompatibleWithFirstRelease(t *testing.T) {
	t.Parallel()
	binary := *recordScripts
	if binary == "" {
		binary = e2e.Provider.Get(t).Binary()
	}
	path := filepath.Join(t.TempDir(), "ledger.db")
	copyFile(t, filepath.Join(format1, "ledger.db"), path)
	shell := &workspace.Workspace{Dir: t.TempDir(), Home: t.TempDir(), Env: map[string]string{"CRABBOX_LEDGER": path}}
	actual := map[string]scriptResult{}
	for _, line := range scriptLines {
		output, err := shell.Run(binary, strings.Fields(line)...)
		env.Must(t, err)
		result := scriptResult{Exit: output.ExitCode}
		if strings.HasPrefix(output.Stdout, "{") {
			env.Must(t, json.Unmarshal([]byte(output.Stdout), &result.JSON))
			clearMessages(result.JSON)
		} else if strings.HasPrefix(output.Stdout, "LEASE ID") {
			result.Columns = parseColumns(output.Stdout)
		}
		actual[line] = result
	}
	if *recordScripts != "" {
		data, err := json.MarshalIndent(actual, "", " ")
		env.Must(t, err)
		env.Must(t, os.WriteFile(filepath.Join("testdata", scriptsFile), append(data, '\n'), 0o644))
	}

	expected := loadJSON[map[string]scriptResult](t, "testdata", scriptsFile)
	// The one documented breaking change: reap fails when the ledger does not exist.
	for _, line := range []string{"reap --yes --json --ledger ~/none.db", "reap --dry-run --json --ledger ~/none.db"} {
		expected[line] = scriptResult{Exit: 1, JSON: expected[line].JSON}
	}
	for line, result := range actual {
		dropAddedKeys(result.JSON, expected[line].JSON)
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("results (-first release +this build):\n%s", diff)
	}
}

// parseColumns returns each row's first eight fields, except the age.
func parseColumns(table string) (rows []string) {
	for _, row := range slices.Collect(strings.Lines(table))[1:] {
		rows = append(rows, strings.Join(slices.Delete(strings.Fields(row)[:8], 4, 5), " "))
	}
	return rows
}

// clearMessages clears the human-readable text, which may change.
func clearMessages(value any) {
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			if key == "detail" || key == "message" {
				value[key] = ""
			}
			clearMessages(inner)
		}
	case []any:
		for _, inner := range value {
			clearMessages(inner)
		}
	}
}

func dropAddedKeys(actual, expected any) {
	switch actual := actual.(type) {
	case map[string]any:
		expected, _ := expected.(map[string]any)
		maps.DeleteFunc(actual, func(key string, inner any) bool {
			expectedValue, isExpected := expected[key]
			dropAddedKeys(inner, expectedValue)
			return !isExpected
		})
	case []any:
		expected, _ := expected.([]any)
		for i := range min(len(actual), len(expected)) {
			dropAddedKeys(actual[i], expected[i])
		}
	}
}
