package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

const exampleLeaseID = "cbx_0123456789ab"

func TestRoot_PrintsHelpAndVersion(t *testing.T) {
	f := newFixture(t)
	usage := f.runCommand(2).err
	for _, args := range [][]string{{"help"}, {"--help"}, {"-h"}} {
		if actual := f.runCommand(0, args...).out; actual != usage {
			t.Errorf("%q printed:\n%s", args, actual)
		}
	}
	for _, c := range commands {
		assertText(t, usage, "  "+c.name+" ")
		help := f.runCommand(0, c.name, "--help").out
		assertText(t, help, "terraform-provider-crabbox "+c.name, "--json", "--ledger", "--verbose")
		if help != f.runCommand(0, "help", c.name).out || strings.Contains(help, "-y, --yes") != c.mutates {
			t.Errorf("the help of %s:\n%s", c.name, help)
		}
	}
	assertText(t, f.runCommand(0, "reap", "-h").out, "--timeout DURATION", "5m")
	assertText(t, f.runCommand(0, "--version").out, "terraform-provider-crabbox 1.2.3\n")
	f.runCommand(0, "--version", "--json").assertJSON(`{"version": "1.2.3"}`)
}

func TestRun_RejectsInvalidArgumentsWithoutWrites(t *testing.T) {
	f := newFixture(t)
	const url = "postgres://ann:hunter2@127.0.0.1:1/x"
	f.assertNoWrites(func() {
		// Each error must contain the map value.
		for commandLine, expected := range map[string]string{
			"destroy":       "destroy",
			"relaese":       "release",
			"--ledger /x":   "--help",
			"list --colour": "--colour",
			"list --yes":    "--yes",
			"--yes list":    "--yes",
			"show " + exampleLeaseID + " --timeout 1s":               "--timeout",
			"list " + exampleLeaseID:                                 "list",
			"reap " + exampleLeaseID + " --yes":                      "reap",
			"release --yes":                                          "REF",
			"release --yes " + exampleLeaseID + " " + exampleLeaseID: "REF",
			"release --yes cbx_123":                                  "cbx_123",
			"extend web":                                             "--ttl",
			"extend web --ttl 0s":                                    "--ttl",
			"reap --yes --timeout 5":                                 "--timeout",
			"reap --yes --ledger=":                                   "--ledger",
			"list --status running":                                  "acquired, expired, pending, rejected, released, releasing",
			"list --backend aws":                                     "proxmox_lxc, proxmox_vm",
			"list --label team":                                      "KEY=VALUE",
			"list --label a=1 --label a=2":                           "--label",
			"import --yes a/b/c/" + exampleLeaseID:                   "BACKEND/LOCATION/LEASE_ID",
			"import --yes aws/" + exampleLeaseID:                     "proxmox_vm",
			url:                                                      "--help",
			"show " + url:                                            "cbx_",
			"import " + url:                                          "BACKEND/LEASE_ID",
			"list -ledger=" + url:                                    "-l",
			"list ---ledger=" + url:                                  "--help",
			"list --leger=" + url:                                    "--leger",
			"list --" + url:                                          "list",
			"list --all=" + url:                                      "--all",
			"list --status " + url:                                   "--status",
			"list --label " + url:                                    "--label",
			"reap --timeout " + url:                                  "--timeout",
		} {
			r := f.runCommand(2, strings.Fields(commandLine)...)
			if assertText(t, r.err, "Error: usage", expected); r.out != "" || strings.Contains(r.err, "hunter2") {
				t.Errorf("%s printed %q and %q", commandLine, r.out, r.err)
			}
			f.runCommand(2, append(strings.Fields(commandLine), "--json")...).assertError("usage", "")
		}
	})
	if requests := f.pve.Proxy().Requests(); len(requests) > 0 {
		t.Errorf("the backend received %v", requests)
	}
}

func TestErrors_HaveStableCodesAndJSON(t *testing.T) {
	f := newFixture(t)
	usage := f.runCommand(2, "--json", "list", "extra")
	message := decodeField[map[string]string](usage, "error")["message"]
	usage.assertJSON(fmt.Sprintf(`{"error": {"code": "usage", "reason": null, "lease_id": null, "message": %q}}`, message))
	assertText(t, message, "--help")
	f.runCommand(3, "list", "--json", "--ledger", "relative.db").assertError("invalid_configuration", "")
	for _, name := range []string{"show", "release", "rebind", "forget", "import"} {
		r := f.runCommand(4, name, " CBX_0123456789AB\r\n", "--json")
		if r.assertError("lease_not_found", ""); decodeField[map[string]string](r, "error")["lease_id"] != exampleLeaseID {
			t.Errorf("%s does not report the lease ID: %s", name, r.out)
		}
	}
	f.runCommand(0, "migrate")
	assertText(t, f.runCommand(4, "show", exampleLeaseID).err, f.LedgerPath, "CRABBOX_LEDGER")
	assertText(t, f.runCommand(1, "migrate", "--ledger", f.LedgerPath+"/under/a/file").err, f.LedgerPath+"/under", "CRABBOX_LEDGER")
	assertText(t, f.runCommand(4, "show", exampleLeaseID, "--ledger", f.LedgerPath).err, "Error: lease_not_found: "+exampleLeaseID, " list --all --ledger ")

	env.Must(t, os.WriteFile(f.LedgerPath, []byte("not a database"), 0o600))
	f.pve.Proxy().ClearRequests()
	for _, line := range []string{"list", "show " + exampleLeaseID, "release --yes " + exampleLeaseID, "forget --yes " + exampleLeaseID, "reap --yes", "import " + exampleLeaseID} {
		f.runCommand(1, append(strings.Fields(line), "--json")...).assertError("ledger_unavailable", "")
	}
	if requests := f.pve.Proxy().Requests(); len(requests) > 0 {
		t.Errorf("with a corrupt ledger, the backend received %v", requests)
	}
}

func TestReadOnlyCommands_CreateNoLedger(t *testing.T) {
	f := newFixtureWithoutLedger(t)
	f.assertNoWrites(func() {
		f.runCommand(0, "list", "--json").assertJSON(`{"leases": []}`)
		assertText(t, f.runCommand(0, "list").err, f.LedgerPath)
		f.runCommand(0, "doctor")
		f.runCommand(1, "reap", "--dry-run", "--yes", "--json").assertJSON(`{"dry_run": true, "outcomes": [],
			"warnings": [{"code": "ledger_missing", "count": 1, "message": "There is no ledger, so no lease could be reaped."}]}`)
		f.runCommand(1, "reap")
		for _, name := range []string{"release", "rebind", "forget", "import"} {
			f.runCommand(4, name, exampleLeaseID, "--dry-run", "--yes")
		}
	})
}

// A scheduled reap with a mistyped path must not create a ledger there, and then report success.
func TestMissingLedger_IsReportedAndNotCreated(t *testing.T) {
	f := newFixtureWithoutLedger(t)
	f.assertNoWrites(func() {
		for _, output := range []result{
			f.runCommand(1, "reap", "--yes"), f.runCommand(0, "list", "--json"), f.runCommand(4, "show", exampleLeaseID),
			f.runCommand(4, "release", exampleLeaseID, "--yes"), f.runCommand(4, "rebind", exampleLeaseID, "--yes"), f.runCommand(4, "forget", exampleLeaseID, "--yes"),
		} {
			assertText(t, output.err, f.LedgerPath, "CRABBOX_LEDGER")
		}
	})
}

func TestRun_FailsOnWriteError(t *testing.T) {
	t.Parallel()
	reader, failingWriter := io.Pipe()
	reader.CloseWithError(errors.New("no space left"))
	for _, args := range [][]string{{"--version"}, {"--version", "--json"}} {
		var stderr strings.Builder
		if exitCode := Run(t.Context(), app.Build{}, args, Streams{Out: failingWriter, Err: &stderr}); exitCode != 1 {
			t.Errorf("%q exited with %d", args, exitCode)
		}
		assertText(t, stderr.String(), "output_failed", "no space left")
	}
}
