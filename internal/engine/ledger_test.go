package engine_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/ledgertest"
)

// A ledgerPool reuses open SQLite ledgers across simulations, since creating one costs more than
// most cases do.
type ledgerPool struct {
	t                *testing.T
	dir              string
	simulation       *simulation
	ledgers          []*ledger.Ledger
	resetConnections []*sql.DB
}

func newLedgerPool(t *testing.T) *ledgerPool {
	dir, err := os.MkdirTemp("/dev/shm", "lease-test-") // every commit is synced
	if err != nil {
		dir = t.TempDir()
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return &ledgerPool{t: t, dir: dir}
}

// getEmptyLedger returns the ledger at index, with no rows.
func (p *ledgerPool) getEmptyLedger(index int) *ledger.Ledger {
	if index < len(p.ledgers) {
		_, err := p.resetConnections[index].Exec("DELETE FROM crabbox_history; DELETE FROM crabbox_attempts; DELETE FROM crabbox_names; DELETE FROM crabbox_leases;" +
			"DELETE FROM crabbox_projects; DELETE FROM crabbox_slots; DELETE FROM crabbox_pools")
		env.Must(p.t, err)
		return p.ledgers[index]
	}
	directory := filepath.Join(p.dir, fmt.Sprint(index))
	env.Must(p.t, os.Mkdir(directory, 0o700))
	path := ledgertest.CreateFile(p.t, directory)
	source, err := ledger.ParseSource(path)
	env.Must(p.t, err)
	l := ledger.New(source, ledger.Options{Now: func() time.Time { return p.simulation.now }})
	env.Must(p.t, l.Check(p.t.Context()))
	resetConnection, err := sql.Open("sqlite", path)
	env.Must(p.t, err)
	p.t.Cleanup(func() { env.Must(p.t, errors.Join(resetConnection.Close(), l.Close())) })
	p.ledgers, p.resetConnections = append(p.ledgers, l), append(p.resetConnections, resetConnection)
	return l
}

// A testLedger is a ledger, and every record that was ever committed to it.
type testLedger struct {
	*ledger.Ledger
	name      string
	committed []lease.Lease
	hasPolicy bool
	// readCache caches what SQLite has returned since the last commit, so polls need no query.
	readCache map[lease.ID]lease.Lease
}

func (s *simulation) newLedger() *testLedger {
	s.ledgerCount++
	return &testLedger{name: fmt.Sprint("ledger", s.ledgerCount), Ledger: s.ledgerPool.getEmptyLedger(s.ledgerCount - 1), readCache: map[lease.ID]lease.Lease{}}
}

func (l *testLedger) getLatest(id lease.ID) lease.Lease {
	for _, record := range slices.Backward(l.committed) {
		if record.ID == id {
			return record
		}
	}
	return lease.Lease{}
}

// A ledgerSession is a process's connection to its ledger. SQLite is not passed the caller's context,
// so that only the test decides whether an interrupted call takes effect.
type ledgerSession struct{ *process }

func (s ledgerSession) Now(ctx context.Context) (time.Time, error) {
	return callWithResult(ctx, s.process, "Now", func() (time.Time, error) { return s.testLedger.Now(context.Background()) })
}

func (s ledgerSession) Get(ctx context.Context, id lease.ID) (lease.Lease, error) {
	return callWithResult(ctx, s.process, "Get", func() (record lease.Lease, err error) {
		if record = s.testLedger.readCache[id]; record.Phase == "" {
			record, err = s.testLedger.Get(context.Background(), id)
			s.testLedger.readCache[id] = record
		}
		return record, err
	})
}

func (s ledgerSession) IsAddressUsed(ctx context.Context, scope lease.Scope, address lease.Address) (bool, error) {
	return callWithResult(ctx, s.process, "IsAddressUsed", func() (bool, error) { return s.testLedger.IsAddressUsed(context.Background(), scope, address) })
}

func (s ledgerSession) GetAddressReleaseTime(_ context.Context, scope lease.Scope, address lease.Address) (time.Time, error) {
	return s.testLedger.GetAddressReleaseTime(context.Background(), scope, address)
}

func (s ledgerSession) List(ctx context.Context, selection engine.Selection) ([]lease.Lease, error) {
	return callWithResult(ctx, s.process, "Select", func() ([]lease.Lease, error) { return s.testLedger.List(context.Background(), selection) })
}

func (s ledgerSession) ListAssignedAddresses(_ context.Context, scope lease.Scope) (map[lease.Address]lease.ID, error) {
	return s.testLedger.ListAssignedAddresses(context.Background(), scope)
}

func (s ledgerSession) ListSitesWithPossibleOrphans(ctx context.Context, since time.Time) ([]lease.Site, error) {
	return callWithResult(ctx, s.process, "Select", func() ([]lease.Site, error) {
		return s.testLedger.ListSitesWithPossibleOrphans(context.Background(), since)
	})
}

func (s ledgerSession) GetByName(ctx context.Context, project lease.Project, name lease.Name) (lease.Lease, error) {
	return callWithResult(ctx, s.process, "GetByName", func() (lease.Lease, error) { return s.testLedger.GetByName(context.Background(), project, name) })
}

func (s ledgerSession) Commit(ctx context.Context, change engine.Change) error {
	return s.executeCall(ctx, "Commit", func() error {
		clear(s.testLedger.readCache)
		err := s.testLedger.Commit(context.Background(), change)
		if record := change.Lease; err == nil {
			s.simulation.addTrace("    %s has %s %s: %s", s.testLedger.name, record.ID, record.Phase, change.Note)
			s.auditCommit(s.testLedger.getLatest(record.ID), record)
			s.testLedger.committed = append(s.testLedger.committed, record)
		}
		return err
	})
}

// GetPolicy is not a scheduling point: a policy is read once, before the first step.
func (s ledgerSession) GetPolicy(_ context.Context, project lease.Project) (lease.Policy, error) {
	if !s.testLedger.hasPolicy {
		return lease.Policy{Project: project}, nil
	}
	return s.testLedger.GetPolicy(context.Background(), project)
}

func (s ledgerSession) GetQuota(ctx context.Context, project lease.Project) (lease.Quota, error) {
	if !s.testLedger.hasPolicy {
		return lease.Quota{}, nil
	}
	return callWithResult(ctx, s.process, "GetQuota", func() (lease.Quota, error) { return s.testLedger.GetQuota(context.Background(), project) })
}

func (s ledgerSession) RequestSlot(ctx context.Context, request lease.SlotRequest) error {
	return s.executeCall(ctx, "RequestSlot", func() error { return s.testLedger.RequestSlot(context.Background(), request) })
}

func (s ledgerSession) CancelSlotRequest(ctx context.Context, project lease.Project, key lease.SlotKey) error {
	return s.executeCall(ctx, "CancelSlotRequest", func() error { return s.testLedger.CancelSlotRequest(context.Background(), project, key) })
}

func (s *simulation) setPolicy(l *testLedger, policy lease.Policy) {
	policy.Owner, l.hasPolicy = firstOwner, true
	ledgertest.SavePolicy(s.ledgerPool.t, l.Ledger, policy)
}

func (s ledgerSession) GetPool(ctx context.Context, project lease.Project, name lease.PoolName) (lease.Pool, error) {
	return callWithResult(ctx, s.process, "GetPool", func() (lease.Pool, error) { return s.testLedger.GetPool(context.Background(), project, name) })
}

func (s ledgerSession) ListUnclaimed(ctx context.Context, project lease.Project, name lease.PoolName) ([]lease.Lease, error) {
	return callWithResult(ctx, s.process, "ListUnclaimed", func() ([]lease.Lease, error) {
		return s.testLedger.ListUnclaimed(context.Background(), project, name)
	})
}

func (s ledgerSession) SetPoolHealth(ctx context.Context, pool lease.Pool, health lease.PoolHealth) error {
	return s.executeCall(ctx, "SetPoolHealth", func() error { return s.testLedger.SetPoolHealth(context.Background(), pool, health) })
}
