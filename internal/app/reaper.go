package app

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reaper"
)

const (
	reaperVar = "CRABBOX_REAPER"
	// nativeExpiryTolerance is the maximum duration by which a backend's expiry may exceed the lease's deadline.
	nativeExpiryTolerance = 2 * time.Minute
)

// A ReaperMode selects what enforces the deadlines that a backend does not.
type ReaperMode string

// The modes.
const (
	// ReaperBackground starts a detached process when one is needed.
	ReaperBackground ReaperMode = "background"
	// ReaperExternal delegates deadlines to a scheduled reap command.
	ReaperExternal ReaperMode = "external"
)

// ParseReaperMode parses a mode in any letter case. Blank means [ReaperBackground].
func ParseReaperMode(text string) (ReaperMode, error) {
	mode := cmp.Or(ReaperMode(strings.ToLower(strings.TrimSpace(text))), ReaperBackground)
	if mode != ReaperBackground && mode != ReaperExternal {
		return "", fmt.Errorf("%.40q is not %q or %q", text, ReaperBackground, ReaperExternal)
	}
	return mode, nil
}

// reaperInput is the JSON document that a run writes to the background reaper's standard input.
type reaperInput struct {
	Settings Settings
	Files    reaper.Files
	Kind     lease.Kind
	Scope    lease.Scope
}

// ReaperFiles locates the background reaper of a scope.
func (a *App) ReaperFiles(scope lease.Scope) reaper.Files {
	return reaper.NewFiles(a.build.StateDirectory, a.Source, scope)
}

// NeedsReaper reports whether a lease has a deadline that its backend will not enforce.
func (a *App) NeedsReaper(result engine.Result) bool {
	driver, ok := a.build.FindDriver(result.Kind)
	if !ok || !reaper.CoversLease(result.Lease) {
		return false
	}
	machine := result.Machine
	return !driver.Capabilities.NativeExpiry ||
		machine != nil && (machine.Deadline.IsZero() || machine.DeadlineMayLapse || machine.Deadline.Sub(result.Deadline) > nativeExpiryTolerance)
}

// EnsureReaper starts the background reaper if the lease needs one and none is running. It returns
// a warning if that fails, and does not retry in this run.
func (a *App) EnsureReaper(result engine.Result) []lease.Warning {
	// After a conflict, this run's settings may select a scope other than the lease's.
	needsRefill := result.Pool != "" && result.Name != "" && result.Phase.IsOpen()
	if result.Status == lease.StatusConflict || !a.NeedsReaper(result) && !needsRefill {
		return nil
	}
	return a.ensureReaper(result.Kind, result.Scope)
}

// EnsurePoolReaper is [App.EnsureReaper] for a pool.
func (a *App) EnsurePoolReaper(pool lease.Pool) []lease.Warning {
	if !pool.Exists() {
		return nil
	}
	return a.ensureReaper(pool.Kind, pool.Scope)
}

func (a *App) ensureReaper(kind lease.Kind, scope lease.Scope) []lease.Warning {
	if a.ReaperMode != ReaperBackground || a.settings.ReadOnly || a.build.Executable == "" {
		return nil
	}
	files := a.ReaperFiles(scope)
	if files.IsHealthy() {
		return nil
	}
	a.reaperMutex.Lock()
	defer a.reaperMutex.Unlock()
	if a.reaperErrors[files] == nil {
		a.reaperErrors[files] = a.startReaper(reaperInput{Settings: a.settings, Files: files, Kind: kind, Scope: scope})
	}
	if err := a.reaperErrors[files]; err != nil {
		return []lease.Warning{diagnostic.NewReaperNotStartedWarning(err)}
	}
	return nil
}

func (a *App) startReaper(input reaperInput) error {
	driver, _ := a.build.FindDriver(input.Kind)
	input.Settings.Blocks = nil
	if block := a.settings.Blocks[driver.Block]; block != nil {
		input.Settings.Blocks = map[string]json.RawMessage{driver.Block: block}
	}
	encoded, err := json.Marshal(input)
	if err != nil {
		return err
	}
	// The CLI's own variables, such as TF_VAR_password, are not needed by the reaper.
	environ := slices.DeleteFunc(slices.Clone(a.build.Environ), func(entry string) bool { return strings.HasPrefix(entry, "TF_") })
	return input.Files.Start(reaper.Command{Executable: a.build.Executable, Environ: environ, Input: bytes.NewReader(encoded)})
}

// A reaperStartingLedger starts the reaper as soon as a deadline is committed, so that a run that is killed
// during a create has already started one.
type reaperStartingLedger struct {
	*ledger.Ledger
	app *App
}

func (l reaperStartingLedger) Commit(ctx context.Context, change engine.Change) error {
	err := l.Ledger.Commit(ctx, change)
	if err == nil && change.Lease.Phase != lease.Releasing && !slices.Contains([]lease.Cause{lease.CauseExpiry, lease.CauseReap, lease.CauseMerge}, change.Cause) {
		l.app.EnsureReaper(engine.Result{Lease: change.Lease}) // the operation's caller reports the warning
	}
	return err
}

// RunReaper is the process that [App.EnsureReaper] starts. It reports a failure to start on output.
func (b Build) RunReaper(ctx context.Context, input io.Reader, output io.Writer) {
	r, err := b.newReaper(input)
	if err != nil {
		reaper.ReportStart(output, err)
		return
	}
	r.Run(ctx, func(err error) {
		// Every relative path has been read by now, and a working directory in use cannot be unmounted.
		reaper.ReportStart(output, cmp.Or(err, os.Chdir(filepath.VolumeName(string(r.Files))+"/")))
	})
}

func (b Build) newReaper(encoded io.Reader) (*reaper.Reaper, error) {
	var input reaperInput
	if err := json.NewDecoder(encoded).Decode(&input); err != nil {
		return nil, fmt.Errorf("reading the settings from standard input: %w", err)
	}
	b.Log = input.Files.NewLogger()
	a, err := b.Open(input.Settings)
	if err != nil {
		return nil, err
	}
	// Kinds that share their settings share a scope. Each reads its files now.
	driver, _ := b.FindDriver(input.Kind)
	for _, other := range b.Drivers {
		if other.Block != driver.Block {
			continue
		}
		if _, err := a.Connection(other.Kind); err != nil {
			return nil, err
		}
	}
	config := a.Engine.Config
	config.Actor.RunURL, config.Actor.CIUser, config.Comment = "", "", "background reaper"
	// Like each round, a probe opens the ledger separately, so that the process never creates one or holds one open.
	config.WaitFor = func(ctx context.Context, target lease.Probe, result engine.Result) (engine.Result, error) {
		probeLedger, probeConfig := ledger.New(a.Source, ledger.Options{NoCreate: true}), config
		defer func() { _ = probeLedger.Close() }() // every commit is durable already
		probeConfig.Ledger = probeLedger
		return a.waitWithEngine(ctx, engine.New(probeConfig), target, result)
	}
	return &reaper.Reaper{Files: input.Files, Scope: input.Scope, Source: a.Source, Engine: config}, nil
}
