package cli

import (
	"strings"
	"testing"
)

func TestRoot_IgnoresFlagPositionAndCommandCase(t *testing.T) {
	f := newFixture(t)
	id := string(f.MustAcquire().ID)
	f.assertNoWrites(func() {
		for _, line := range []string{
			"--dry-run release ID --json", "-y --json --dry-run RELEASE ID", "--timeout 1m --dry-run Release --json ID",
			"release --json --dry-run -- ID",
		} {
			r := f.runCommand(0, strings.Fields(strings.Replace(line, "ID", id, 1))...)
			if r.assertChanged(true); !decodeField[bool](r, "dry_run") {
				t.Errorf("%s was not a dry run: %s", line, r.out)
			}
		}
		assertText(t, f.runCommand(0, "-a", "--status", "acquired", "LIST").out, id)
		f.runCommand(0, "--label", "list=show", "--json", "list").assertJSON(`{"leases": []}`)
	})
}

func TestCompletion_ListsCommandsAndFlags(t *testing.T) {
	f := newFixture(t)
	for _, shell := range []string{"bash", "fish", "powershell", "zsh"} {
		assertText(t, f.runCommand(0, "completion", shell).out, "terraform-provider-crabbox", "__complete")
	}
	assertText(t, f.runCommand(0, "__complete", "re").out, "release", "reap", "rebind")
	assertText(t, f.runCommand(0, "__complete", "release", "--d").out, "--dry-run")
}
