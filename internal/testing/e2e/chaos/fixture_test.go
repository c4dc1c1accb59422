//go:build chaos && unix

package chaos

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/pgenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

const (
	settleTime = 5 * time.Second
	timeouts   = `timeouts = { create = "3m", delete = "3m" }`
)

type ledgerKind string

const (
	sqlite   ledgerKind = "SQLite"
	postgres ledgerKind = "PostgreSQL"
)

var ledgerKinds = []ledgerKind{sqlite, postgres}

// A combination is the backend, ledger, CLI and options of one stack.
type combination struct {
	kind   lease.Kind
	ledger ledgerKind
	cli    string
	// oldGateway means Proxmox before 8.4, behind a proxy that replaces its reason phrases.
	oldGateway                                    bool
	hasLimit, hasPool, hasUserData, rewordsErrors bool
	ids                                           []lease.ID
	names                                         []*namedLease
}

// A fixture is one stack with its backend and ledger, and the history of changes to them.
type fixture struct {
	*e2e.Fixture
	combination
	t        *testing.T
	random   *rand.Rand
	totals   *report
	sys      backendtest.System
	platform platform
	// commits is nil under SQLite.
	commits *pgenv.CommitProxy

	// configured and configuredNames are the leases in the current configuration.
	configured      []lease.ID
	configuredNames []*namedLease
	poolChanged     bool
	foreignMachines []backendtest.MachineRef
	// removed leases had their machine deleted out of band, and releasing ones were observed in that phase.
	removed, releasing map[lease.ID]bool
	// delayed counts the requests that await delivery.
	delayed      sync.WaitGroup
	journal      []string
	hasViolation bool
}

func newFixture(t *testing.T, c combination, random *rand.Rand, totals *report) *fixture {
	t.Helper()
	sys := c.newSystem(t)
	f := &fixture{
		Fixture: e2e.NewFixture(t, c.cli, sys.Env()), combination: c, t: t, random: random, totals: totals,
		sys: sys, platform: newPlatform(t, sys), removed: map[lease.ID]bool{}, releasing: map[lease.ID]bool{},
	}
	f.Env["CRABBOX_SETTLE_TIME"] = settleTime.String()
	if c.ledger == postgres {
		f.commits = e2e.Postgres.Get(t).NewCommitProxy(t)
	}
	f.resetLedger()
	t.Cleanup(func() {
		if f.delayed.Wait(); t.Failed() || f.hasViolation {
			t.Log("journal:\n" + strings.Join(f.journal, "\n"))
		}
	})
	return f
}

func (c combination) newSystem(t *testing.T) backendtest.System {
	flavor, isProxmox := map[lease.Kind]proxmoxtest.Flavor{"proxmox_vm": proxmoxtest.VM, "proxmox_lxc": proxmoxtest.LXC}[c.kind]
	if !isProxmox {
		sys := e2e.Systems[c.kind](t)
		if c.rewordsErrors {
			sys.Proxy().RewordErrors()
		}
		return sys
	}
	options := proxmoxsim.Options{RewordErrors: c.rewordsErrors}
	if c.hasUserData {
		flavor = proxmoxtest.SeededVM
	} else if c.oldGateway {
		options.Dialect, options.StandardReasons = proxmoxsim.PVE8, true
	}
	return proxmoxtest.New(t, flavor, options)
}

func (f *fixture) logEvent(format string, args ...any) {
	f.journal = append(f.journal, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

func (f *fixture) addCount(s section, name string, count int) {
	f.totals.add(row{s, name}, f.kind, count)
}

// writeConfiguration writes a configuration with fixedCount fixed and namedCount named leases.
func (f *fixture) writeConfiguration(fixedCount, namedCount int) {
	f.configured, f.configuredNames = f.ids[:fixedCount], f.names[:namedCount]
	list, err := json.Marshal(append([]lease.ID{}, f.configured...))
	f.Must(err)
	blocks := []string{e2e.FormatFixedLease("batch", "each.key", fmt.Sprintf("for_each = toset(%s)", list), e2e.FormatPlainSpec(f.sys), timeouts)}
	for _, n := range f.configuredNames {
		blocks = append(blocks, n.formatBlock(f.sys))
	}
	if f.hasPool {
		blocks = append(blocks, f.formatPool())
	}
	f.Configure(blocks...)
}

func formatStateKey(id lease.ID) string { return fmt.Sprintf("batch[%q]", id) }

// runAndCheckInvariants runs apply or destroy, and checks the invariants.
func (f *fixture) runAndCheckInvariants(command string) e2e.Result {
	f.t.Helper()
	previousState := f.readStateFile()
	createRule := f.addOverlapCheck()
	result := f.RunCLI(command, "-auto-approve")
	createRule.Remove()
	f.logEvent("%s exited with %d: %v", command, result.ExitCode, parseFailures(result))
	f.addCount(workload, "runs of "+command, 1)
	if result.Contains("bug in the provider") || result.Contains("panic:") {
		f.t.Errorf("%s:\n%s", command, result.Output)
	}
	// Both CLIs rewrite local state in place, so a kill can corrupt it. A user then restores the backup.
	if result.ExitCode < 0 && len(previousState) > 0 && !json.Valid(f.readStateFile()) {
		f.Must(os.WriteFile(f.StatePath(), previousState, 0o600))
		f.logEvent("restored a corrupt state file")
		f.addCount(injected, "state torn by a kill, and restored", 1)
	}
	f.checkInvariants()
	return result
}

func (f *fixture) readStateFile() []byte {
	data, err := os.ReadFile(f.StatePath())
	if !errors.Is(err, fs.ErrNotExist) {
		f.Must(err)
	}
	return data
}

var failureLinePattern = regexp.MustCompile(`(?m)^Error: ([^:\n]+): (.+)$`)

// parseFailures returns the code, with any reason, of each lease that a command failed on.
func parseFailures(result e2e.Result) map[lease.ID]string {
	codes := map[lease.ID]string{}
	for _, match := range failureLinePattern.FindAllStringSubmatch(result.Output, -1) {
		codes[lease.ID(match[2])] = match[1]
	}
	return codes
}

func (f *fixture) resetLedger() {
	if f.ledger == sqlite {
		f.NewLedger()
	} else {
		f.Env["CRABBOX_LEDGER"] = f.commits.URL(e2e.Postgres.Get(f.t).NewDatabase(f.t))
	}
	if f.hasLimit {
		f.savePolicy()
	}
}

func (f *fixture) openLedger(readOnly bool) *ledger.Ledger {
	source, err := ledger.ParseSource(f.Env["CRABBOX_LEDGER"])
	f.Must(err)
	return ledger.New(source, ledger.Options{ReadOnly: readOnly})
}

func (f *fixture) loadRecords() map[lease.ID]lease.Lease {
	openedLedger := f.openLedger(true)
	all, err := openedLedger.List(f.t.Context(), engine.AllLeases)
	f.Must(errors.Join(err, openedLedger.Close()))
	byID := map[lease.ID]lease.Lease{}
	for _, record := range all {
		byID[record.ID] = record
	}
	return byID
}

func (f *fixture) hasMachine(id lease.ID) bool { return len(f.sys.ListMachines(f.t, id)) > 0 }
