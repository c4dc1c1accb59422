//go:build unix

package ssh

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/adrg/xdg"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestHost_RejectsOptionAndPathSyntax(t *testing.T) {
	xdg.StateHome = t.TempDir()
	for _, text := range []string{"-oProxyCommand=false", "a b", "a\nProxyCommand false", "$(false)", "%h", "a'b", "*", "ssh://a"} {
		for _, h := range []Host{{Address: text}, {Address: "host", User: text}, {Address: "host", User: text, UserIsSecret: true}} {
			h.KeyName = "key"
			if args, _, err := h.buildArguments(backend.Process{}); err == nil {
				t.Errorf("%+v produced the arguments %q", h, args)
			}
		}
	}
	if actual, expected := filepath.Dir(Host{KeyName: "a-/../../b"}.keyFile()), filepath.Dir(Host{KeyName: "a"}.keyFile()); actual != expected {
		t.Errorf("a key is pinned in %s, expected %s", actual, expected)
	}
}

// ssh -G prints the settings that it would connect with, and connects to nothing.
func TestWriteConfig_ScopesSecretUserToHost(t *testing.T) {
	program := env.RequireTool(t, "ssh")
	xdg.Home = t.TempDir()
	env.Check(t, os.Mkdir(filepath.Join(xdg.Home, ".ssh"), 0o700))
	env.Check(t, os.WriteFile(filepath.Join(xdg.Home, ".ssh", "config"), []byte("User ann\nPort 2200\n"), 0o600))
	config, err := Host{Address: "gateway.invalid", User: "secret"}.writeConfig()
	env.Check(t, err)
	defer func() { _ = os.Remove(config) }()
	for host, user := range map[string]string{"gateway.invalid": "secret", "jump.invalid": "ann"} {
		settings, err := exec.Command(program, "-G", "-F", config, host).Output()
		env.Check(t, err)
		if !strings.Contains(string(settings), "user "+user+"\n") || !strings.Contains(string(settings), "port 2200\n") {
			t.Errorf("the settings for %s:\n%s", host, settings)
		}
	}
}

func FuzzCommandLine(f *testing.F) {
	f.Add(`it's \ "$HOME"`, "\n\xff*")
	f.Fuzz(func(t *testing.T, firstArg, secondArg string) {
		if strings.ContainsRune(firstArg+secondArg, 0) || len(firstArg+secondArg) > 10_000 {
			t.Skip()
		}
		line := buildCommandLine([]string{"printf", "%s|%s", firstArg, secondArg})
		cmd := exec.Command("sh", "-c", line)
		cmd.Dir = t.TempDir()
		if actual, err := cmd.Output(); string(actual) != firstArg+"|"+secondArg {
			t.Errorf("%s printed %q: %v", line, actual, err)
		}
	})
}
