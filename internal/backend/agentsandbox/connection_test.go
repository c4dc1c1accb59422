package agentsandbox_test

import (
	"encoding/json"
	"maps"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/agentsandbox"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/agentsandboxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/kubeenv"
)

// writeKubeconfig writes a file with a context for each namespace, and returns its path.
func writeKubeconfig(t *testing.T, current string, contexts map[string]*kubeenv.Namespace, modifiers ...func(*api.AuthInfo)) string {
	t.Helper()
	config := api.NewConfig()
	config.CurrentContext = current
	for name, namespace := range contexts {
		config.Clusters[name] = &api.Cluster{Server: namespace.Server, CertificateAuthorityData: []byte(namespace.CAPEM)}
		config.AuthInfos[name] = &api.AuthInfo{Token: namespace.Token}
		config.Contexts[name] = &api.Context{Cluster: name, AuthInfo: name, Namespace: namespace.Name}
		for _, apply := range modifiers {
			apply(config.AuthInfos[name])
		}
	}
	path := filepath.Join(t.TempDir(), "config")
	env.Must(t, clientcmd.WriteToFile(*config, path))
	return path
}

func TestScope_IgnoresKubeconfigChanges(t *testing.T) {
	f := newFixture(t)
	f.Env = map[string]string{"KUBECONFIG": f.ns.Kubeconfig}
	req := f.newRequest()
	first := f.MustAcquireRequest(req)

	duplicate, err := agentsandboxtest.Shared.Get(t).Other.Get(t).CopyNamespace(f.ns)
	env.Must(t, err)
	f.Env["KUBECONFIG"] = writeKubeconfig(t, "renamed", map[string]*kubeenv.Namespace{"renamed": f.ns, "test": duplicate})
	if replayed := f.MustAcquireRequest(req); !maps.Equal(replayed.Identity, first.Identity) {
		t.Errorf("from a moved kubeconfig the lease is %v, expected %v", replayed.Identity, first.Identity)
	}

	f.Settings = json.RawMessage(`{"context":"test"}`)
	f.assertNoTombstone(req.ID, "scope_changed")
	f.Settings = nil
	f.releaseAndVerify(req.ID)
}

func TestImport_SearchesContextNamespace(t *testing.T) {
	f := newFixture(t)
	result := f.MustAcquire()
	otherLedger := backendtest.NewFixture(t, f.Sys)
	otherLedger.Env = map[string]string{"KUBECONFIG": f.ns.Kubeconfig}
	ctx, eng := otherLedger.NewEngine()
	imported, err := eng.Import(ctx, result.ID, []lease.Site{{Kind: agentsandbox.Kind}})
	if env.Must(t, err); string(imported.Location) != f.ns.Name || imported.Scope != result.Scope {
		t.Errorf("imported %+v, expected %+v", imported.Lease, result.Lease)
	}
}

func TestConnect_UsesExecPlugin(t *testing.T) {
	f := newFixture(t)
	const version = "client.authentication.k8s.io/v1"
	// It prints the token only in non-interactive mode.
	const script = `case $KUBERNETES_EXEC_INFO in *'"interactive":false'*)
		printf '{"apiVersion":"%s","kind":"ExecCredential","status":{"token":"%s"}}' "$0" "$PLUGIN_TOKEN";; esac`
	args := []string{"-c", script, version}
	var err error
	f.Settings, err = json.Marshal(map[string]any{"exec": map[string]any{
		"api_version": version, "command": "sh", "args": args, "env": map[string]string{"PLUGIN_TOKEN": f.ns.Token},
	}})
	env.Must(t, err)
	f.Env["CRABBOX_AGENT_SANDBOX_TOKEN"] = "overridden by the setting"
	id := f.MustAcquire().ID

	useKubeconfig := func(mode api.ExecInteractiveMode) {
		f.Settings, f.Env = nil, map[string]string{"KUBECONFIG": writeKubeconfig(t, "c", map[string]*kubeenv.Namespace{"c": f.ns}, func(user *api.AuthInfo) {
			user.Token, user.Exec = "", &api.ExecConfig{
				APIVersion: version, Command: "sh", Args: args, InteractiveMode: mode, Env: []api.ExecEnvVar{{Name: "PLUGIN_TOKEN", Value: f.ns.Token}},
			}
		})}
	}
	useKubeconfig(api.AlwaysExecInteractiveMode)
	_, err = f.WithRetryLimit(1).Inspect(id)
	assertText(t, err, "cannot support interactive mode")
	useKubeconfig(api.IfAvailableExecInteractiveMode)
	f.releaseAndVerify(id)
}

func TestConnect_UsesServiceAccount(t *testing.T) {
	f := newFixture(t)
	accountDir := t.TempDir()
	for name, text := range map[string]string{"token": f.ns.Token, "ca.crt": f.Sys.Proxy().CAPEM(), "namespace": f.ns.Name + "\n"} {
		env.Must(t, os.WriteFile(filepath.Join(accountDir, name), []byte(text), 0o600))
	}
	host, port, err := net.SplitHostPort(f.Sys.Proxy().Addr())
	env.Must(t, err)
	vars := map[string]string{"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port, "HOME": t.TempDir()}
	connection, err := agentsandbox.OpenWithAccountDir(backend.Options{Env: func(name string) string { return vars[name] }}, accountDir)
	env.Must(t, err)
	scope, err := connection.Scope(t.Context(), "")
	if env.Must(t, err); scope.Scope != f.MustAcquire().Scope {
		t.Errorf("the service account's scope is %s", scope)
	}
}

func TestDiagnose_PassesWithDocumentedRole(t *testing.T) {
	f := newFixture(t)
	if diff := cmp.Diff(map[string]string{
		"scope": "ok", "claims": "ok", "right to acquire": "ok", "right to release": "ok", "right to renew": "ok",
		"right to find leftovers": "ok",
	}, f.runDiagnosis()); diff != "" {
		t.Errorf("diagnosis (-expected +actual):\n%s", diff)
	}
	f.AssertRequestCount(f.Sys.IsWrite, 0)

	delete(f.Env, "CRABBOX_AGENT_SANDBOX_TOKEN")
	if actual := f.runDiagnosis(); actual["scope"] != "failed" {
		t.Errorf("with no token, diagnosis = %v", actual)
	}
}
