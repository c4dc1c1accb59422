package reaper

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func TestMain(m *testing.M) { env.Main(m) }

// A fixture has one lease with no deadline, and a reaper for its scope that runs in this process.
type fixture struct {
	*backendtest.Fixture
	t      *testing.T
	pve    *proxmoxtest.System
	id     lease.ID
	reaper *Reaper
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	pve := proxmoxtest.NewVM(t)
	f := &fixture{Fixture: backendtest.NewFixture(t, pve), t: t, pve: pve}
	request := f.NewRequest("", nil)
	request.Name, request.GracePeriod = "web", 0
	acquired := f.MustAcquireRequest(request)
	source, err := ledger.ParseSource(f.LedgerPath)
	env.Must(t, err)
	connection, err := f.Connect()
	env.Must(t, err)
	f.id, f.reaper = acquired.ID, &Reaper{
		Files: NewFiles(t.TempDir(), source, acquired.Scope), Scope: acquired.Scope, Source: source,
		Engine: engine.Config{Log: hclog.NewNullLogger(), Backends: func(lease.Kind) (engine.Backend, error) { return connection, nil }},
	}
	return f
}

func (f *fixture) setDeadline(remaining time.Duration, revision int64) {
	l := f.GetLease(f.id)
	l.Deadline, l.DeadlineRevision = time.Now().Add(remaining), revision
	env.Must(f.t, f.Ledger.Commit(f.t.Context(), engine.Change{Lease: l}))
}

// startReaper returns once the reaper holds its lock.
func (f *fixture) startReaper() (waitForExit func()) {
	started, exited := make(chan error, 1), make(chan struct{})
	go func() {
		defer close(exited)
		f.reaper.Run(f.t.Context(), func(err error) { started <- err })
	}()
	f.t.Cleanup(func() { <-exited })
	env.Must(f.t, <-started)
	return func() {
		f.t.Helper()
		select {
		case <-exited:
		case <-time.After(time.Minute):
			f.t.Fatal("the reaper is still running")
		}
	}
}

type sinkFunc func(message string)

func (f sinkFunc) Accept(_ string, _ hclog.Level, message string, _ ...any) { f(message) }

func TestRun_FindsLeaseCommittedWhileExiting(t *testing.T) {
	f := newFixture(t)
	log := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard})
	log.RegisterSink(new(sinkFunc(func(message string) {
		if message != "exiting" || !f.GetLease(f.id).Deadline.IsZero() {
			return
		}
		if f.setDeadline(-time.Second, 1); !f.reaper.Files.IsHealthy() {
			t.Error("the lock was released before the lease was committed")
		}
	})))
	f.reaper.Engine.Log = log
	f.startReaper()()
	f.AssertMachines(f.id, 0)
}

func TestRun_IgnoresDeadlineFromEarlierFormat(t *testing.T) {
	f := newFixture(t)
	f.setDeadline(-time.Hour, 0)
	f.startReaper()()
	f.AssertMachines(f.id, 1)
}

func TestRun_IgnoresOtherScope(t *testing.T) {
	f := newFixture(t)
	f.setDeadline(-time.Hour, 1)
	f.reaper.Scope = "other"
	f.startReaper()()
	f.AssertMachines(f.id, 1)
}

func TestRun_ExitsOnEachCondition(t *testing.T) {
	t.Parallel()
	for name, triggerExit := range map[string]func(*fixture) error{
		"lease released":    func(f *fixture) error { _, err := f.Release(f.id); return err },
		"ledger deleted":    func(f *fixture) error { return os.Remove(f.LedgerPath) },
		"lock file removed": func(f *fixture) error { return os.Remove(f.reaper.Files.lockPath()) },
		"ledger migrated": func(f *fixture) error {
			db, err := sql.Open("sqlite", f.LedgerPath+"?_pragma=busy_timeout(60000)")
			env.Must(f.t, err)
			_, err = db.ExecContext(f.t.Context(), "UPDATE crabbox_format SET version = version + 1")
			return errors.Join(err, db.Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.setDeadline(time.Hour, 1)
			waitForExit := f.startReaper()
			env.Must(t, triggerExit(f))
			if waitForExit(); f.reaper.Files.IsHealthy() {
				t.Error("the lock is still held")
			}
		})
	}
}

func TestRun_ReportsFailureAndRetries(t *testing.T) {
	f := newFixture(t)
	denied := f.pve.Proxy().AddRule(faultproxy.Rule{Times: faultproxy.Always, Response: &faultproxy.Response{Status: http.StatusForbidden}})
	f.setDeadline(-time.Second, 1)
	waitForExit := f.startReaper()
	env.Must(t, env.WaitUntil(func(context.Context) error {
		if status, err := f.reaper.Files.ReadStatus(); status == nil || status.Error == "" {
			return errors.Join(err, errors.New("no error is reported"))
		}
		return nil
	}))
	env.Must(t, f.reaper.Files.writeStatus(Status{StartedAt: time.Now().Add(-minLifetime), Error: "denied"}))
	if f.reaper.Files.IsHealthy() {
		t.Error("a run with newer credentials would not replace the failing reaper")
	}
	denied.Remove()
	waitForExit()
	f.AssertMachines(f.id, 0)
}

func TestSchedule_TimesOutOnlyWhenEveryLeaseFails(t *testing.T) {
	t.Parallel()
	now := time.Now()
	overdue := lease.Lease{ID: "overdue", Attempt: lease.Attempt{Deadline: now}}
	waiting := lease.Lease{ID: "waiting", Attempt: lease.Attempt{Deadline: now.Add(time.Hour)}}
	var tasks schedule
	due := tasks.claimDueTasks([]lease.Lease{overdue, waiting}, now)
	if len(due) != 1 || len(tasks.claimDueTasks([]lease.Lease{overdue, waiting}, now)) != 0 {
		t.Fatalf("due = %v, expected the overdue lease once", due)
	}
	tasks.finishTasks(due, map[lease.ID]error{overdue.ID: io.EOF})
	if tasks.haveAllFailedFor(0) {
		t.Error("timed out while a deadline is in the future")
	}
	if tasks.claimDueTasks([]lease.Lease{overdue}, now); !tasks.haveAllFailedFor(0) || tasks.haveAllFailedFor(failureTimeout) {
		t.Error("the timeout does not count from the first failure")
	}
}
