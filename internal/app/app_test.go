package app

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func newEnv(variables map[string]string) backend.Env {
	return func(name string) string { return variables[name] }
}

func mustOpen(t *testing.T, b Build, s Settings) *App {
	t.Helper()
	a, err := b.Open(s)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func TestOpen_PrefersSettingsAndCreatesNoFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	envPath, explicitPath := filepath.Join(dir, "env.db"), filepath.Join(dir, "named.db")
	b := Build{Env: newEnv(map[string]string{"CRABBOX_LEDGER": envPath + "\r\n", "CRABBOX_SETTLE_TIME": "30S\n"})}
	for _, c := range []struct {
		settings   Settings
		ledger     string
		settleTime time.Duration
	}{
		{Settings{SettleTime: " "}, envPath, 30 * time.Second},
		{Settings{Ledger: &explicitPath, SettleTime: "1h 30m", ReadOnly: true}, explicitPath, 90 * time.Minute},
	} {
		a := mustOpen(t, b, c.settings)
		if a.Source.String() != c.ledger || a.Engine.SettleTime != c.settleTime || a.Engine.DryRun != c.settings.ReadOnly {
			t.Errorf("%+v resulted in %s, %s and dry run %t", c.settings, a.Source, a.Engine.SettleTime, a.Engine.DryRun)
		}
	}
	if files, err := os.ReadDir(dir); err != nil || len(files) > 0 {
		t.Errorf("opening created %v (%v)", files, err)
	}
}

func TestOpen_ReportsInvalidSetting(t *testing.T) {
	t.Parallel()
	for expected, s := range map[string]Settings{
		"ledger (or CRABBOX_LEDGER): the ledger must be an absolute path": {Ledger: new("ledger.db")},
		"URL is malformed": {Ledger: new("postgres://ann:hunter2/@db/x")},
		`settle_time (or CRABBOX_SETTLE_TIME): "120" is not a duration`: {SettleTime: "120"},
		"more than the limit of 24h":                                    {SettleTime: "25h"},
	} {
		_, err := Build{Env: newEnv(nil)}.Open(s)
		if e, ok := errors.AsType[*diagnostic.Error](err); !ok || e.Code != diagnostic.CodeInvalid ||
			!strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("error = %v, expected %q", err, expected)
		}
	}
}

func TestConnection_OpensOnceAndSearchesOnlyConfiguredBackends(t *testing.T) {
	t.Parallel()
	var opened []backend.Options
	newDriver := func(kind lease.Kind, result func(backend.Options) error) backend.Driver {
		return backend.Driver{Kind: kind, Block: "block_" + string(kind), Open: func(o backend.Options) (backend.Connection, error) {
			opened = append(opened, o)
			return nil, result(o)
		}}
	}
	a := mustOpen(t, Build{Version: "1.2.3", Env: newEnv(nil), Drivers: []backend.Driver{
		newDriver("named", func(backend.Options) error { return nil }),
		newDriver("misconfigured", func(backend.Options) error { return errors.New("invalid token") }),
		newDriver("absent", func(backend.Options) error { return engine.ErrNotConfigured }),
		newDriver("defaulted", func(o backend.Options) error { return map[bool]error{true: engine.ErrNotConfigured}[o.NamedOnly] }),
	}}, Settings{Blocks: map[string]json.RawMessage{"block_defaulted": json.RawMessage("{}")}})

	for range 2 {
		if _, err := a.Connection("defaulted"); err != nil {
			t.Fatal(err)
		}
	}
	if len(opened) != 1 || string(opened[0].Settings) != "{}" || opened[0].UserAgent != Name+"/1.2.3" {
		t.Errorf("opened with %+v", opened)
	}
	for kind, expected := range map[lease.Kind]string{
		"misconfigured": "block_misconfigured settings: invalid token",
		"newer":         `this release has no backend "newer"; it has absent, defaulted, misconfigured, named`,
	} {
		if _, err := a.Connection(kind); err == nil || err.Error() != expected {
			t.Errorf("error = %v, expected %s", err, expected)
		}
	}
	site := lease.Site{Kind: "defaulted", Location: "node1"}
	for ref, expected := range map[lease.Ref][]lease.Site{{}: {{Kind: "named"}, {Kind: "misconfigured"}}, {Site: site}: {site}} {
		if diff := cmp.Diff(expected, a.ListSitesForImport(ref)); diff != "" {
			t.Errorf("sites for %q (-expected +actual):\n%s", ref, diff)
		}
	}
}

func TestActor_HasRunURLWithoutToken(t *testing.T) {
	t.Parallel()
	for expected, variables := range map[string]map[string]string{
		"https://github.example/o/r/actions/runs/7": {"GITHUB_SERVER_URL": "https://github.example", "GITHUB_REPOSITORY": "o/r", "GITHUB_RUN_ID": "7"},
		"https://gitlab.example/jobs/8":             {"CI_JOB_URL": "https://gitlab.example/jobs/8\n"},
		"https://ci.example/job/9/":                 {"BUILD_URL": "https://ann:token@ci.example/job/9/?token=x#token"},
		"":                                          {"BUILD_URL": "not a URL"},
	} {
		if actual := mustOpen(t, Build{Env: newEnv(variables)}, Settings{}).Engine.Actor; actual.RunURL != expected || actual.Host == "" {
			t.Errorf("actor = %+v, expected a host and the run %q", actual, expected)
		}
	}
}

func TestActor_HasCIUser(t *testing.T) {
	t.Parallel()
	for _, variable := range []string{"GITHUB_ACTOR", "GITLAB_USER_LOGIN", "BUILDKITE_BUILD_CREATOR", "CIRCLE_USERNAME", "BUILD_USER_ID"} {
		actual := mustOpen(t, Build{Env: newEnv(map[string]string{variable: "ann\x1b1\n"})}, Settings{}).Engine.Actor
		if actual.Person() != "ann 1" || actual.User == actual.CIUser {
			t.Errorf("with %s, actor = %+v", variable, actual)
		}
	}
}

func TestCommand_IncludesExplicitLedgerOnly(t *testing.T) {
	t.Parallel()
	pathWithSpace := filepath.Join(t.TempDir(), "my ledger.db")
	b := Build{Env: newEnv(map[string]string{"CRABBOX_LEDGER": "postgres://ann:hunter2@db/env"})}
	for explicitLedger, expected := range map[string]string{
		"":                                    " doctor",
		pathWithSpace:                         " doctor --ledger '" + pathWithSpace + "'",
		"postgres://ann:hunter2@db/x?a=1&b=2": " doctor --ledger 'postgres://ann@db/x?a=1&b=2'",
	} {
		var settings Settings
		if explicitLedger != "" {
			settings.Ledger = &explicitLedger
		}
		if actual := mustOpen(t, b, settings).FormatCommand("doctor"); !strings.HasSuffix(actual, expected) {
			t.Errorf("command = %q, expected it to end with %q", actual, expected)
		}
	}
}
