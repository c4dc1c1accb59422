// Package app assembles a ledger, the backends and the state machine from a user's settings. The
// provider and the operator commands share it.
package app

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/probe"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reaper"
)

// Name is the program's name.
const Name = diagnostic.Program

// ProjectVar selects the project.
const ProjectVar = "CRABBOX_PROJECT"

const (
	settleTimeVar = "CRABBOX_SETTLE_TIME"
	maxSettleTime = 24 * time.Hour
)

// Settings are specified explicitly, and override the environment.
type Settings struct {
	// Ledger is nil if it is not set. A blank value is an error.
	Ledger     *string
	SettleTime string
	// Owner is the principal. Blank means CRABBOX_OWNER, then the default.
	Owner string
	// Project is the namespace of names and selectors. Blank means CRABBOX_PROJECT, then the default.
	Project string
	// Comment is stored in the history of each change.
	Comment string
	// Reaper is a [ReaperMode]. Blank means CRABBOX_REAPER, then [ReaperBackground].
	Reaper string
	// Blocks contain each backend's connection settings, by [backend.Driver] Block.
	Blocks map[string]json.RawMessage
	// ReadOnly writes nothing to the ledger or to a backend.
	ReadOnly bool
	// NoNewLedger reads a ledger that does not exist as empty, and does not create it.
	NoNewLedger bool
	// NoProviderBlock prevents an error from suggesting an attribute that would not be read.
	NoProviderBlock bool
}

// An App is one run's engine and its dependencies.
type App struct {
	Engine     *engine.Engine
	Ledger     *ledger.Ledger
	Source     ledger.Source
	ReaperMode ReaperMode
	diagnostic.Advisor

	build       Build
	settings    Settings
	owner       func() lease.Owner
	connections map[lease.Kind]func() (backend.Connection, error)

	reaperMutex  sync.Mutex
	reaperErrors map[reaper.Files]error
}

// Open checks the settings. It does no I/O: the ledger and each backend are opened on first use.
func (b Build) Open(s Settings) (*App, error) {
	source, err := b.parseLedger(s.Ledger)
	if err != nil {
		return nil, newSettingError("ledger", ledger.EnvVar, err)
	}
	settleTime, err := ParseSettleTime(cmp.Or(strings.TrimSpace(s.SettleTime), b.Env.GetFirst(settleTimeVar)))
	if err != nil {
		return nil, newSettingError("settle_time", settleTimeVar, err)
	}
	reaperMode, err := ParseReaperMode(cmp.Or(strings.TrimSpace(s.Reaper), b.Env.GetFirst(reaperVar)))
	if err != nil {
		return nil, newSettingError("reaper", reaperVar, err)
	}
	project, err := b.parseProject(s.Project)
	if err != nil {
		return nil, newSettingError("project", ProjectVar, err)
	}

	a := &App{
		Source: source, Ledger: ledger.New(source, ledger.Options{ReadOnly: s.ReadOnly, NoCreate: s.NoNewLedger}),
		Advisor: b.Advisor, ReaperMode: reaperMode, reaperErrors: map[reaper.Files]error{},
		build: b, settings: s, connections: map[lease.Kind]func() (backend.Connection, error){},
	}
	a.Advisor.Source = source.String()
	a.owner = sync.OnceValue(a.findOwner)
	if s.Ledger != nil {
		a.Advisor.Ledger = source.String()
	}
	if project != lease.DefaultProject || b.Env.GetFirst(ProjectVar) != "" {
		a.Project = project.String()
	}
	for _, driver := range b.Drivers {
		a.connections[driver.Kind] = sync.OnceValues(func() (backend.Connection, error) { return a.openConnection(driver, false) })
	}
	a.Engine = engine.New(engine.Config{
		Ledger:     reaperStartingLedger{a.Ledger, a},
		Backends:   func(kind lease.Kind) (engine.Backend, error) { return a.Connection(kind) },
		SettleTime: settleTime,
		ParseSpec:  b.parseSpec,
		WaitFor:    a.waitForProbe,
		Project:    project,
		Comment:    s.Comment,
		Actor:      newActor(b.Env),
		Log:        b.Log,
		DryRun:     s.ReadOnly,
	})
	return a, nil
}

// parseLedger rejects a value that is set but blank, as with a missing CI secret: the default
// ledger contains none of the expected leases.
func (b Build) parseLedger(setting *string) (ledger.Source, error) {
	text, isSet := b.Env.GetFirst(ledger.EnvVar), b.isSet(ledger.EnvVar)
	if setting != nil {
		text, isSet = strings.TrimSpace(*setting), true
	}
	if isSet && text == "" {
		return ledger.Source{}, errors.New("is set but empty; specify a path or a postgres:// URL, or unset it to use the default ledger")
	}
	return ledger.ParseSource(text)
}

// parseProject rejects a blank variable as parseLedger does: the default project has other leases and limits.
func (b Build) parseProject(setting string) (lease.Project, error) {
	switch text := cmp.Or(strings.TrimSpace(setting), b.Env.GetFirst(ProjectVar)); {
	case text != "":
		return lease.ParseProject(text)
	case b.isSet(ProjectVar):
		return "", errors.New("is set but empty; specify a project's name, or unset it to use the default project")
	}
	return lease.DefaultProject, nil
}

// isSet reports whether the environment has a variable, even an empty one.
func (b Build) isSet(variable string) bool {
	return slices.ContainsFunc(b.Environ, func(entry string) bool { return strings.HasPrefix(entry, variable+"=") })
}

// ParseSettleTime parses the settle time. Blank means the default.
func ParseSettleTime(text string) (time.Duration, error) {
	if text == "" {
		return engine.DefaultSettleTime, nil
	}
	settleTime, err := lease.ParseDuration(text)
	if err == nil && settleTime > maxSettleTime {
		err = fmt.Errorf("%q is more than the limit of %s", text, lease.FormatDuration(maxSettleTime))
	}
	return settleTime, err
}

func newSettingError(setting, variable string, err error) error {
	return &diagnostic.Error{Code: diagnostic.CodeInvalid, Err: fmt.Errorf("%s (or %s): %w", setting, variable, err)}
}

func (b Build) parseSpec(kind lease.Kind, object json.RawMessage) (lease.Spec, error) {
	driver, found := b.FindDriver(kind)
	if !found {
		return nil, fmt.Errorf("this release has no backend %.40q", kind)
	}
	return driver.ParseSpec(object)
}

func (a *App) waitForProbe(ctx context.Context, target lease.Probe, result engine.Result) (engine.Result, error) {
	return a.waitWithEngine(ctx, a.Engine, target, result)
}

func (a *App) waitWithEngine(ctx context.Context, e *engine.Engine, target lease.Probe, result engine.Result) (engine.Result, error) {
	connection, err := a.Connection(result.Kind)
	if err != nil || target.IsZero() {
		return result, err
	}
	return probe.Wait(ctx, e, connection, target, result)
}

// Close closes the ledger's connections.
func (a *App) Close() error { return a.Ledger.Close() }

// Connection returns a backend, opening it once.
func (a *App) Connection(kind lease.Kind) (backend.Connection, error) {
	connect, ok := a.connections[kind]
	if !ok {
		return nil, fmt.Errorf("this release has no backend %.40q; it has %s", kind, strings.Join(a.build.ListKinds(), ", "))
	}
	return connect()
}

func (a *App) openConnection(driver backend.Driver, namedOnly bool) (backend.Connection, error) {
	connection, err := driver.Open(backend.Options{
		Settings: a.settings.Blocks[driver.Block], Env: a.build.Env, NamedOnly: namedOnly, UserAgent: Name + "/" + a.build.Version,
	})
	if unset, ok := errors.AsType[*backend.UnsetError](err); ok && a.settings.NoProviderBlock {
		err = unset.WithoutAttributes()
	}
	if err != nil {
		return nil, fmt.Errorf("%s settings: %w", driver.Block, err)
	}
	return connection, nil
}

// ListConfiguredSites returns the backends that settings or variables specify. A default socket or kubeconfig
// is excluded, so that a search never connects to it unintentionally.
func (a *App) ListConfiguredSites() []lease.Site {
	var sites []lease.Site
	for _, driver := range a.build.Drivers {
		if _, err := a.openConnection(driver, true); !errors.Is(err, engine.ErrNotConfigured) {
			sites = append(sites, lease.Site{Kind: driver.Kind})
		}
	}
	return sites
}

// ListSitesForImport returns the sites in which an import searches for a marker.
func (a *App) ListSitesForImport(ref lease.Ref) []lease.Site {
	if ref.Kind != "" {
		return []lease.Site{ref.Site}
	}
	return a.ListConfiguredSites()
}
