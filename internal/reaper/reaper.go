package reaper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
)

const (
	// The delay between two reads of the ledger is pollDelayFactor times the duration of a read, within these bounds.
	minPollDelay    = 2 * time.Second
	maxPollDelay    = 30 * time.Second
	pollDelayFactor = 25

	leaseTimeout = 5 * time.Minute
	concurrency  = 10
	// failureTimeout is how long the reaper retries while all of its tasks fail.
	failureTimeout = time.Hour
)

var (
	errNoWork      = errors.New("no open lease has a deadline, and no pool needs machines")
	errLockRemoved = errors.New("the reaper's lock file was removed")
)

// CoversLease reports whether the background reaper acts on a lease. A deadline that was last set in
// ledger format 1 or 2 is enforced only by the reap command, so that an upgrade deletes nothing.
func CoversLease(l lease.Lease) bool {
	return l.Phase.IsOpen() && !l.Deadline.IsZero() && l.DeadlineRevision > 0
}

// A Reaper enforces the deadlines and refills the pools of one ledger and scope.
type Reaper struct {
	Files  Files
	Scope  lease.Scope
	Source ledger.Source
	// Engine configures each round. Its Ledger is ignored.
	Engine engine.Config

	refiller *Refiller
	lock     *flock.Flock
	status   Status
	// postgres remains open, so that its certificate files are read once.
	postgres *ledger.Ledger
}

// Run calls reportStart once the reaper no longer needs its parent or its working directory, or
// with the error that prevents its start. It returns immediately if another reaper holds the lock.
func (r *Reaper) Run(ctx context.Context, reportStart func(error)) {
	r.lock, r.status = flock.New(r.Files.lockPath()), Status{PID: os.Getpid(), StartedAt: time.Now()}
	defer func() { _ = r.lock.Close() }() // also released at exit
	r.refiller = &Refiller{Open: r.openEngine, Select: r.coversPool, Report: r.logOutcome}
	if r.Source.IsShared() {
		r.postgres = ledger.New(r.Source, ledger.Options{NoCreate: true})
		defer func() { _ = r.postgres.Close() }() // every commit is durable already
	}
	if _, _, err := r.listLeases(ctx); err != nil {
		reportStart(err)
		return
	}
	acquired, err := r.acquireReaperLock(ctx)
	reportStart(err)
	for acquired && err == nil {
		r.Engine.Log.Info("started", "pid", r.status.PID, "ledger", r.Source.String(), "scope", r.Scope)
		reason := r.watchLedger(ctx)
		r.Engine.Log.Info("exiting", "reason", reason)
		if !errors.Is(reason, errNoWork) || r.lock.Unlock() != nil {
			return
		}
		// A run may have committed a lease or a pool and found the lock held since the last read.
		if leases, _, err := r.listLeases(ctx); err == nil && len(leases) == 0 && !r.hasPoolToFill(ctx) {
			return
		}
		acquired, err = r.acquireReaperLock(ctx)
	}
}

func (r *Reaper) acquireReaperLock(ctx context.Context) (bool, error) {
	acquired, err := acquireLock(ctx, r.lock, lockTimeout)
	if acquired {
		r.status.Error = ""
		err = r.Files.writeStatus(r.status)
	}
	return acquired, err
}

// watchLedger polls the ledger and starts a round for the leases that are due, until an exit condition
// is met. Rounds run concurrently, so that a slow deletion delays no other deadline.
func (r *Reaper) watchLedger(ctx context.Context) (reason error) {
	var rounds sync.WaitGroup
	defer rounds.Wait()
	defer r.refiller.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var tasks schedule
	for lastReadAt := time.Now(); r.holdsLock(); {
		readStartedAt := time.Now()
		leases, now, err := r.listLeases(ctx)
		var poolCount int
		if err == nil {
			poolCount, err = r.refiller.Poll(ctx)
		}
		delay := min(max(pollDelayFactor*time.Since(readStartedAt), minPollDelay), maxPollDelay)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, ledger.ErrNewerFormat), err != nil && time.Since(lastReadAt) > failureTimeout:
			return err
		case err == nil && len(leases)+poolCount == 0:
			return errNoWork
		case err == nil:
			lastReadAt = time.Now()
			if due := tasks.claimDueTasks(leases, now); len(due) > 0 {
				rounds.Go(func() { tasks.finishTasks(due, r.reapLeases(ctx, due)) })
			}
			if tasks.haveAllFailedFor(failureTimeout) && r.refiller.haveAllFailedFor(failureTimeout) {
				return fmt.Errorf("every lease and pool has failed for %s", failureTimeout)
			}
			delay, err = min(delay, getTimeUntilNextEvent(leases, now)), cmp.Or(tasks.getError(), r.refiller.getError())
		}
		r.recordError(err)
		select {
		case <-ctx.Done():
		case <-time.After(delay):
		}
	}
	return errLockRemoved
}

// holdsLock is false once the lock file has been removed, after which another reaper can start.
func (r *Reaper) holdsLock() bool {
	lockedFile, _ := r.lock.Stat()
	currentFile, _ := os.Stat(r.lock.Path())
	return os.SameFile(lockedFile, currentFile)
}

func (r *Reaper) recordError(err error) {
	var message string
	if err != nil {
		message = err.Error()
	}
	if message == r.status.Error {
		return
	}
	if r.status.Error = message; err != nil {
		r.Engine.Log.Error("failing", "error", err)
	}
	if err := r.Files.writeStatus(r.status); err != nil {
		r.Engine.Log.Error("writing the status", "error", err)
	}
}

// openLedger opens a SQLite file for each use, so that it detects a deleted or restored file, and
// does not hold the write-ahead log open.
func (r *Reaper) openLedger() (_ *ledger.Ledger, closeLedger func()) {
	if r.postgres != nil {
		return r.postgres, func() {}
	}
	opened := ledger.New(r.Source, ledger.Options{NoCreate: true})
	return opened, func() { _ = opened.Close() } // every commit is durable already
}

// openEngine never fails, since it does no I/O.
func (r *Reaper) openEngine() (_ *engine.Engine, _ *ledger.Ledger, closeLedger func(), _ error) {
	config := r.Engine
	openedLedger, closeLedger := r.openLedger()
	config.Ledger = openedLedger
	return engine.New(config), openedLedger, closeLedger, nil
}

func (r *Reaper) logOutcome(o engine.Outcome) {
	r.Engine.Log.Info(string(o.Result), "lease_id", o.ID, "backend", o.Kind, "address", o.Address, "detail", o.Detail)
}

func (r *Reaper) coversPool(pool lease.Pool) bool { return pool.Scope == r.Scope }

// hasPoolToFill is also true if the ledger cannot be read.
func (r *Reaper) hasPoolToFill(ctx context.Context) bool {
	openedLedger, closeLedger := r.openLedger()
	defer closeLedger()
	pools, err := openedLedger.ListPools(ctx)
	return err != nil || slices.ContainsFunc(pools, func(pool lease.Pool) bool { return r.coversPool(pool) && pool.Size > 0 })
}

// listLeases returns the leases that the reaper covers, and the ledger's time.
func (r *Reaper) listLeases(ctx context.Context) ([]lease.Lease, time.Time, error) {
	openedLedger, closeLedger := r.openLedger()
	defer closeLedger()
	if err := openedLedger.CheckFormat(ctx); err != nil {
		return nil, time.Time{}, err
	}
	leases, err := openedLedger.List(ctx, engine.OpenLeases)
	if err != nil {
		return nil, time.Time{}, err
	}
	now, err := openedLedger.Now(ctx)
	return slices.DeleteFunc(leases, func(l lease.Lease) bool { return !CoversLease(l) || l.Scope != r.Scope }), now, err
}

// reapLeases runs one round, and returns the error of each lease that failed.
func (r *Reaper) reapLeases(ctx context.Context, due map[lease.ID]*task) map[lease.ID]error {
	failures := map[lease.ID]error{}
	e, _, closeLedger, _ := r.openEngine()
	defer closeLedger()
	err := e.Reap(ctx, engine.ReapOptions{
		Select:      func(l lease.Lease) bool { return due[l.ID] != nil && CoversLease(l) },
		Concurrency: concurrency, Timeout: leaseTimeout,
		Report: func(o engine.Outcome) {
			r.logOutcome(o)
			if o.Err != nil || o.Warning != "" {
				failures[o.ID] = fmt.Errorf("%s: %s", o.ID, o.Detail)
			}
		},
	})
	for id := range due {
		failures[id] = cmp.Or(failures[id], err)
	}
	return failures
}
