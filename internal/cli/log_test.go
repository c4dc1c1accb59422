package cli

import (
	"strings"
	"testing"
)

func TestVerbose_LogsRequestsAndTransitions(t *testing.T) {
	f := newFixture(t)
	nonVerboseID, id := string(f.MustAcquire().ID), string(f.MustAcquire().ID)
	if log := f.runCommand(0, "release", nonVerboseID, "--yes").err; strings.Contains(log, "/api2/") || !strings.Contains(log, nonVerboseID) {
		t.Errorf("without --verbose, expected progress and no requests:\n%s", log)
	}

	r := f.runCommand(0, "--verbose", "release", id, "--yes", "--json")
	r.assertChanged(true)
	assertText(t, r.err, `lease_id="`+id+`" method="DELETE" path="/api2/json/`, `status="200"`, `to="released"`)
	doctorLog := f.runCommand(0, "doctor", "--verbose").err
	assertText(t, doctorLog, `method="GET"`)
	if secret := f.env["CRABBOX_PROXMOX_TOKEN_SECRET"]; strings.Contains(r.err+doctorLog, secret) {
		t.Errorf("the log contains the secret %q", secret)
	}
}

func TestLogger_WritesOneLinePerEntry(t *testing.T) {
	t.Parallel()
	const text = "a\nb\x1b[2J"
	for _, verbose := range []bool{false, true} {
		var log strings.Builder
		newLogger(&log, verbose).With("lease_id", exampleLeaseID).Warn(text, "error", text)
		assertText(t, log.String(), exampleLeaseID)
		if strings.Count(log.String(), "\n") != 1 || strings.Contains(log.String(), "\x1b") {
			t.Errorf("verbose %t: the log is %q", verbose, log.String())
		}
	}
}
