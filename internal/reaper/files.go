// Package reaper is the background process that enforces the deadlines and refills the pools of one
// ledger and backend scope, after the run that set them has exited.
//
// A run commits its lease and then probes the reaper's lock. A reaper releases its lock and then
// reads the ledger again. So either the run finds no reaper and starts one, or the reaper
// finds the lease.
package reaper

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/hashicorp/go-hclog"
	"gopkg.in/natefinch/lumberjack.v2"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
)

const (
	lockRetryDelay = 10 * time.Millisecond
	// lockTimeout exceeds the time for which a status probe holds the lock.
	lockTimeout     = 2 * time.Second
	maxLogMegabytes = 1
)

// Files is the path prefix of one reaper's lock, status and log.
type Files string

// NewFiles locates the reaper of a ledger and scope. Each ledger format has separate files, because a
// reaper exits when its ledger is migrated.
func NewFiles(directory string, source ledger.Source, scope lease.Scope) Files {
	key := sha256.Sum256(fmt.Appendf(nil, "%d\x00%s\x00%s", ledger.Format, source, scope))
	return Files(filepath.Join(directory, fmt.Sprintf("reaper-%x", key[:8])))
}

// LogPath is the current log file. One earlier file is retained in the same directory.
func (f Files) LogPath() string { return string(f) + ".log" }

func (f Files) lockPath() string   { return string(f) + ".lock" }
func (f Files) statusPath() string { return string(f) + ".json" }

// NewLogger returns the logger of the process that holds the lock. It opens the file on first use.
func (f Files) NewLogger() hclog.Logger {
	output := &lumberjack.Logger{Filename: f.LogPath(), MaxSize: maxLogMegabytes, MaxBackups: 1}
	return hclog.New(&hclog.LoggerOptions{Level: hclog.Info, JSONFormat: true, Output: output})
}

// A Status describes a running reaper.
type Status struct {
	PID       int       `json:"pid"`
	StartedAt time.Time `json:"started_at"`
	// Error is set while the ledger cannot be read or a lease cannot be reaped, or a pool refilled.
	Error string `json:"error,omitempty"`
}

// ReadStatus returns nil if no reaper is running. Its lock is shared, so probes never block each other.
func (f Files) ReadStatus() (*Status, error) {
	probe := flock.New(f.lockPath(), flock.SetFlag(os.O_RDONLY))
	switch free, err := probe.TryRLock(); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case free || err != nil:
		return nil, errors.Join(err, probe.Close())
	}
	var status Status
	encoded, _ := os.ReadFile(f.statusPath())
	_ = json.Unmarshal(encoded, &status) // remains zero while the file is being written
	return &status, nil
}

func (f Files) writeStatus(status Status) error {
	encoded, err := json.Marshal(status)
	if err != nil {
		return err
	}
	return os.WriteFile(f.statusPath(), encoded, 0o600)
}

// acquireLock returns false if another process holds the lock until the timeout.
func acquireLock(ctx context.Context, lock *flock.Flock, timeout time.Duration) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	acquired, err := lock.TryLockContext(ctx, lockRetryDelay)
	if errors.Is(err, context.DeadlineExceeded) {
		return false, nil
	}
	return acquired, err
}
