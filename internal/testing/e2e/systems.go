//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/agentsandboxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonav2test"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/pgenv"
)

// Systems open each backend: the real server where it runs, and otherwise its simulator.
var Systems = map[lease.Kind]func(testing.TB) backendtest.System{
	"proxmox_vm":    func(tb testing.TB) backendtest.System { return proxmoxtest.NewVM(tb) },
	"proxmox_lxc":   func(tb testing.TB) backendtest.System { return proxmoxtest.NewLXC(tb) },
	"agent_sandbox": func(tb testing.TB) backendtest.System { return agentsandboxtest.New(tb) },
	"daytona":       func(tb testing.TB) backendtest.System { return daytonatest.New(tb) },
	"daytona_v2":    func(tb testing.TB) backendtest.System { return daytonav2test.New(tb) },
	"docker":        func(tb testing.TB) backendtest.System { return dockertest.New(tb) },
}

// Postgres is a server for the tests that do not crash it.
var Postgres = env.NewShared(func() (*pgenv.Server, error) { return pgenv.Start() })

// Main is the TestMain of a package that uses fixtures and systems.
func Main(m *testing.M) {
	env.Main(m, Provider, Postgres, dockertest.Shared, agentsandboxtest.Shared)
}

// FormatFixedLease formats a fixed lease's block. id is a literal ID or an expression.
func FormatFixedLease[ID ~string](name string, id ID, lines ...string) string {
	expression := string(id)
	if strings.HasPrefix(expression, "cbx_") {
		expression = fmt.Sprintf("%q", id)
	}
	return fmt.Sprintf("resource \"crabbox_fixed_lease\" %q {\n  lease_id = %s\n  %s\n}\n", name, expression, joinLines(lines))
}

// FormatNamedLease formats the block of a crabbox_lease.
func FormatNamedLease(label, name string, lines ...string) string {
	return fmt.Sprintf("resource \"crabbox_lease\" %q {\n  name = %q\n  %s\n}\n", label, name, joinLines(lines))
}

// defaultTTLLinePattern matches the ttl that FormatSpec adds. An explicit ttl overrides it.
var defaultTTLLinePattern = regexp.MustCompile(`\n  ttl = "\w+" # default`)

func joinLines(lines []string) string {
	text := "\n  " + strings.Join(lines, "\n  ")
	if stripped := defaultTTLLinePattern.ReplaceAllString(text, ""); strings.Contains(stripped, "\n  ttl ") {
		text = stripped
	}
	return strings.TrimSpace(text)
}

// FormatPlainSpec formats the attribute that requests a system's simplest machine.
func FormatPlainSpec(sys backendtest.System) string { return FormatSpec(sys, sys.Specs().Plain) }

// FormatSpec formats the system's backend attribute, and a ttl if the backend requires one.
func FormatSpec(sys backendtest.System, spec json.RawMessage) string {
	text := fmt.Sprintf("%s = %s", sys.Driver().Kind, spec)
	if ttl := sys.Specs().RequiredTTL; ttl > 0 {
		text += fmt.Sprintf("\n  ttl = %q # default", lease.FormatDuration(ttl))
	}
	return text
}
