//go:build chaos && unix

package chaos

import (
	"fmt"
	"io"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
)

const (
	defaultLeaseCount = 1000
	maxLeasesPerStack = 50
	// maxConcurrentStacks exceeds a small machine's core count, because a stack often waits for the settle time.
	maxConcurrentStacks = 4
)

var kinds = slices.Sorted(maps.Keys(e2e.Systems))

func TestMain(m *testing.M) {
	log.SetOutput(io.Discard) // the proxy's server reports each handshake that a kill interrupts
	e2e.Main(m)
}

func TestChaos_PreservesInvariants(t *testing.T) {
	seed, leaseCount := getSetting(t, "CHAOS_SEED", 1+rand.IntN(1e9)), getSetting(t, "CHAOS_LEASES", defaultLeaseCount)
	t.Logf("CHAOS_SEED=%d CHAOS_LEASES=%d", seed, leaseCount)
	e2e.Provider.Get(t)

	stackCount := min(leaseCount, max(len(kinds), (leaseCount+maxLeasesPerStack-1)/maxLeasesPerStack))
	totals, startedAt := newReport(), time.Now()
	slots := make(chan struct{}, maxConcurrentStacks)
	var running sync.WaitGroup
	for i := range stackCount {
		// Twenty consecutive stacks cover every combination.
		c := combination{kind: kinds[i%len(kinds)], ledger: ledgerKinds[i%2], cli: e2e.CLIs[i/2%2], oldGateway: i%3 == 0}
		// Each backend enables each of these options in some of its stacks.
		round := i / len(kinds)
		c.hasLimit, c.rewordsErrors, c.hasUserData = round%2 == 0, round%3 == 1, round%4 < 2 && c.kind == "proxmox_vm"
		c.hasPool = round%3 != 1 && slices.Contains([]lease.Kind{"docker", "proxmox_vm", "proxmox_lxc"}, c.kind)
		for leaseIndex := i; leaseIndex < leaseCount; leaseIndex += stackCount {
			if text := fmt.Sprint("chaos/", seed, "/", leaseIndex); len(c.ids) == len(c.names) {
				c.ids = append(c.ids, lease.DeriveID(text))
			} else {
				c.names = append(c.names, &namedLease{
					key: fmt.Sprint("n", leaseIndex), name: lease.Name(text), replaceable: len(c.names)%2 == 0, gracePeriod: []string{"0s", "24h"}[len(c.names)/2%2],
					pooled: c.hasPool && len(c.names)%3 == 1,
				})
			}
		}
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(fmt.Sprintf("%02d-%s-%s-%s", i, c.kind, c.ledger, c.cli), func(t *testing.T) {
				newFixture(t, c, rand.New(rand.NewPCG(uint64(seed), uint64(i))), totals).runLifecycle()
			})
		})
	}
	running.Wait()

	t.Logf("CHAOS_SEED=%d took %s\n\n%s", seed, time.Since(startedAt).Round(time.Second), totals.formatTable())
	for _, violation := range totals.violations {
		t.Error(violation)
	}
}

// TestAudit_DetectsViolations injects each violation, to verify that the audit counts it.
func TestAudit_DetectsViolations(t *testing.T) {
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			id, totals := lease.DeriveID("injected"), newReport()
			f := newFixture(t, combination{kind: kind, ledger: sqlite, cli: "tofu", ids: []lease.ID{id}}, nil, totals)
			f.writeConfiguration(1, 0)
			f.runAndCheckInvariants("apply").AssertOK()
			if len(totals.violations) > 0 {
				t.Fatalf("before anything is injected: %q", totals.violations)
			}

			tombstone := f.loadRecords()[id]
			tombstone.Phase, tombstone.Reason, tombstone.ReleasedAt = lease.Released, lease.Destroyed, time.Now()
			f.commitLease(tombstone)
			f.checkInvariants()

			// The provider deletes a machine that the audit treats as a foreign machine.
			f.foreignMachines = f.sys.ListMachines(t, id)
			f.resetLedger()
			f.runAndCheckInvariants("destroy").AssertOK()

			// With state, ledger and machine deleted, the ID creates a second machine, which is never destroyed.
			f.resetLedger()
			f.runAndCheckInvariants("apply").AssertOK()
			f.auditStack()

			for _, invariant := range []row{duplicates, foreignMachinesChanged, leaked, falseTombstones} {
				if actual := totals.counts[invariant][kind]; actual != 1 {
					t.Errorf("%s = %d, expected 1", invariant.name, actual)
				}
			}
		})
	}
}

func TestAudit_DetectsNameViolations(t *testing.T) {
	n, totals := &namedLease{key: "injected", name: "injected", gracePeriod: "0s"}, newReport()
	f := newFixture(t, combination{kind: "proxmox_vm", ledger: sqlite, cli: "tofu", names: []*namedLease{n}}, nil, totals)
	f.writeConfiguration(0, 1)
	f.applyWithoutFaults()
	if len(totals.violations) > 0 {
		t.Fatalf("before anything is injected: %q", totals.violations)
	}

	// A forgotten lease no longer holds its name, even if its machine exists.
	forgotten := f.loadRecords()[f.listLeaseIDs(n.name)[0]]
	forgotten.Phase, forgotten.Reason, forgotten.ReleasedAt = lease.Released, lease.Forgotten, time.Now()
	f.commitLease(forgotten)
	f.runAndCheckInvariants("apply").AssertOK()

	// A limit of one is exceeded by a lease that is committed without its check.
	f.checkOverdue(time.Now().Add(3 * time.Hour))
	f.commitLease(lease.Lease{ID: lease.NewRandomID(), Phase: lease.Submitted, Attempt: lease.Attempt{Address: "injected"}})
	f.hasLimit = true
	f.checkLimits(f.loadRecords())

	for _, id := range f.listIDsWithMachines(n.name) {
		f.sys.DeleteMachine(t, id)
	}
	f.checkNames()
	for _, invariant := range []row{overlaps, namesWithoutMachine, overdueRunning, limitsExceeded} {
		if actual := totals.counts[invariant][f.kind]; actual != 1 {
			t.Errorf("%s = %d, expected 1", invariant.name, actual)
		}
	}
}

func (f *fixture) commitLease(record lease.Lease) {
	openedLedger := f.openLedger(false)
	f.Must(openedLedger.Commit(f.t.Context(), engine.Change{Lease: record, Annotation: engine.Annotation{Note: "injected"}}))
	f.Must(openedLedger.Close())
}

func getSetting(t *testing.T, name string, defaultValue int) int {
	t.Helper()
	text := os.Getenv(name)
	if text == "" {
		return defaultValue
	}
	value, err := strconv.Atoi(text)
	if err != nil || value < 1 {
		t.Fatalf("%s is %q, expected a positive integer", name, text)
	}
	return value
}
