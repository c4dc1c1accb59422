package proxmox_test

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/proxmox"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

type variables = map[string]string

const token = proxmoxsim.TokenID + "=" + proxmoxsim.TokenSecret

func (f *fixture) setSettings(settings attrs) {
	object, err := json.Marshal(settings)
	env.Must(f, err)
	f.Settings = object
}

func TestSettings_SourcePrecedence(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	url := f.sim.URL()
	for name, testCase := range map[string]struct {
		settings  attrs
		variables variables
		caller    string
	}{
		"bpg's token":              {nil, variables{"PROXMOX_VE_ENDPOINT": url + "/", "PROXMOX_VE_API_TOKEN": token + "\n"}, proxmoxsim.TokenID},
		"bpg's password":           {nil, variables{"PM_VE_ENDPOINT": url + "/#v1:0:18", "PM_VE_USERNAME": proxmoxsim.RootUser, "PM_VE_PASSWORD": proxmoxsim.RootPassword + "\r\n"}, proxmoxsim.RootUser},
		"Telmate's token":          {nil, variables{"PM_API_URL": url + "/api2/json/", "PM_API_TOKEN_ID": proxmoxsim.TokenID, "PM_API_TOKEN_SECRET": proxmoxsim.TokenSecret}, proxmoxsim.TokenID},
		"a pasted header":          {attrs{"endpoint": url, "api_token": "PVEAPIToken=" + token}, nil, proxmoxsim.TokenID},
		"settings have precedence": {attrs{"username": proxmoxsim.RootUser, "password": proxmoxsim.RootPassword}, f.sim.Env(), proxmoxsim.RootUser},
		"Crabbox's variables override other tools' variables": {nil, variables{
			"CRABBOX_PROXMOX_API_URL": url, "CRABBOX_PROXMOX_USERNAME": proxmoxsim.RootUser, "CRABBOX_PROXMOX_PASSWORD": proxmoxsim.RootPassword,
			"CRABBOX_PROXMOX_USER": "guest-login", "PROXMOX_VE_ENDPOINT": "not a URL", "PROXMOX_VE_API_TOKEN": token,
		}, proxmoxsim.RootUser},
	} {
		f.Env = testCase.variables
		f.setSettings(testCase.settings)
		connection, err := f.Connect()
		env.Must(f, err)
		_, err = connection.Scope(t.Context(), "")
		env.Must(f, err)
		requests := f.sim.Requests()
		assertEqual(f, name, requests[len(requests)-1].User, testCase.caller)
	}
}

func TestSettings_ErrorsOmitValues(t *testing.T) {
	t.Parallel()
	const secret = "s3cr3t"
	openDriver := func(settings string, variables variables) error {
		_, err := proxmox.VMDriver.Open(backend.Options{Settings: json.RawMessage(settings), Env: func(name string) string { return variables[name] }})
		return err
	}
	if err := openDriver("", variables{"PROXMOX_VE_API_TOKEN": token}); !errors.Is(err, engine.ErrNotConfigured) {
		t.Errorf("with no endpoint: %v", err)
	}
	for _, testCase := range []struct {
		settings  string
		variables variables
		text      string
	}{
		{`{"endpoint": "http://pve.invalid"}`, nil, "needs https"},
		{`{"endpoint": "https://root:s3cr3t@pve.invalid"}`, nil, "must not contain"},
		{``, variables{"PM_API_TOKEN_ID": "", "PM_API_TOKEN_SECRET": ""}, "no credential"},
		{`{"api_token": "s3cr3t"}`, nil, "USER@REALM!NAME=SECRET"},
		{`{"api_token": "a@pve!b=s3cr3t\nX: y"}`, nil, "USER@REALM!NAME=SECRET"},
		{``, variables{"CRABBOX_PROXMOX_TOKEN_SECRET": secret}, "CRABBOX_PROXMOX_TOKEN_ID with"},
		{`{"username": "root@pam"}`, variables{"PM_PASS": secret}, "must be set together"},
		{`{"username": "root", "password": "s3cr3t"}`, nil, "with a realm"},
		{`{"ca_certificate": "s3cr3t"}`, nil, "no PEM certificate"},
		{`{"ca_certificate": "  -----BEGIN CERTIFICATE-----\n  s3cr3t\n  -----END CERTIFICATE-----"}`, nil, "indented"},
		{`{"ca_certificate": "-\u0000-\u0000-\u0000-\u0000-\u0000B\u0000"}`, nil, "UTF-16"},
		{`{"ca_certificate": "s3cr3t", "insecure": true}`, nil, "set one of them"},
		{``, variables{"CRABBOX_PROXMOX_CA_FILE": filepath.Join(t.TempDir(), "none")}, "CRABBOX_PROXMOX_CA_FILE"},
		{``, variables{"PM_TLS_INSECURE": "maybe"}, "use true or false"},
		{`{"max_parallel_clones": 0}`, nil, "from 1 to"},
		{``, variables{"CRABBOX_PROXMOX_MAX_PARALLEL_CLONES": "many"}, "from 1 to"},
	} {
		variables := variables{"PM_API_URL": "https://pve.invalid", "PM_API_TOKEN_ID": proxmoxsim.TokenID, "PM_API_TOKEN_SECRET": secret}
		maps.Copy(variables, testCase.variables)
		err := openDriver(testCase.settings, variables)
		if assertErrorContains(t, err, testCase.text); strings.Contains(err.Error(), secret) {
			t.Errorf("%q quotes a secret", err)
		}
	}
}

func TestSettings_TLS(t *testing.T) {
	withoutProxy := func(run func(*fixture)) func(*fixture) {
		return func(f *fixture) { f.Env = f.sim.Env(); run(f) }
	}
	assertUntrusted := func(f *fixture) {
		f.assertError(f.tryAcquire(nil), diagnostic.CodeRejected, "proxmox.ca_certificate")
		assertEqual(f, "requests", f.sim.Counts().Requests, 0)
	}
	runCases(t, vm, proxmoxsim.Options{TLS: true}, map[string]func(*fixture){
		"an unknown CA is rejected": withoutProxy(assertUntrusted),
		"a custom CA": withoutProxy(func(f *fixture) {
			f.setSettings(attrs{"ca_certificate": strings.ReplaceAll(string(f.sim.CAPEM()), "\n", "\r\n")})
			f.acquireGuest(nil)
			f.MustRelease(f.id)
		}),
		"a CA in a file": withoutProxy(func(f *fixture) {
			f.Env["HOME"], f.Env["CRABBOX_PROXMOX_CA_FILE"] = f.TempDir(), "~/ca.pem"
			env.Must(f, os.WriteFile(filepath.Join(f.Env["HOME"], "ca.pem"), f.sim.CAPEM(), 0o600))
			f.acquireGuest(nil)
		}),
		"insecure by a variable, unless a setting overrides it": withoutProxy(func(f *fixture) {
			f.Env["PROXMOX_VE_INSECURE"] = "true"
			f.setSettings(attrs{"insecure": false})
			assertUntrusted(f)
			f.Settings = nil
			f.acquireGuest(nil)
		}),
	})
}

func TestAPI_PasswordLogin(t *testing.T) {
	runCases(t, vm, proxmoxsim.Options{AuthDelay: 20 * time.Millisecond}, map[string]func(*fixture){
		"logs in once, before any other request": func(f *fixture) {
			f.Settings = rootSettings
			f.acquireLeases(4, 4, nil)
			assertEqual(f, "logins", len(f.listRequests("POST", "/access/ticket")), 1)
			assertEqual(f, "the first request", f.sim.Requests()[0].Path, "/access/ticket")
		},
		"continues after its ticket expires": func(f *fixture) {
			f.Settings = rootSettings
			expireTickets := func(proxmoxsim.Request) { f.sim.ExpireTickets() }
			f.injectCreateFault(proxmoxsim.Fault{Before: expireTickets})
			f.sim.InjectFault(proxmoxsim.Fault{Path: guestURL + "/status/start", Before: expireTickets})
			f.acquireGuest(nil)
			assertEqual(f, "guests created", f.sim.Counts().GuestsCreated, 1)
		},
		"sends an invalid password once": func(f *fixture) {
			f.setSettings(attrs{"username": proxmoxsim.RootUser, "password": "wrong"})
			f.assertError(f.tryAcquire(nil), diagnostic.CodeRejected, "root@pam: 401")
			assertEqual(f, "requests", f.sim.Counts().Requests, 1)
		},
		"accepts a password that occurs in responses": func(f *fixture) {
			f.sim.AddUser(proxmoxsim.RootUser, "exists")
			f.setSettings(attrs{"username": proxmoxsim.RootUser, "password": "exists"})
			f.acquireGuest(nil)
			f.MustRelease(f.id)
		},
	})
}

func TestAPI_RedactsEchoedCredential(t *testing.T) {
	expectRedacted := func(settings json.RawMessage, secret string) func(*fixture) {
		return func(f *fixture) {
			f.Settings = settings
			f.injectCreateFault(proxmoxsim.Fault{Effect: proxmoxsim.RejectRequest(403, "Permission check failed for "+secret)})
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneStub, Fail: "\x1b[31m" + secret + strings.Repeat(" and more", 500)})
			for range 2 {
				err := f.tryAcquire(nil)
				if f.assertError(err, diagnostic.CodeRejected, "(sensitive)"); strings.ContainsRune(err.Error(), '\x1b') || len(err.Error()) > 700 {
					f.Errorf("the error is not sanitized: %q", err)
				}
			}
			files, _ := filepath.Glob(f.LedgerPath + "*")
			for _, file := range files {
				if data, err := os.ReadFile(file); err != nil || strings.Contains(string(data), secret) {
					f.Errorf("%s contains the secret, or is unreadable: %v", file, err)
				}
			}
			assertEqual(f, "redactions in the history", strings.Count(f.GetHistory(f.id), "(sensitive)"), 3) // an error response is recorded twice
		}
	}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){"a token": expectRedacted(nil, proxmoxsim.TokenSecret), "a password": expectRedacted(rootSettings, proxmoxsim.RootPassword)})
}
