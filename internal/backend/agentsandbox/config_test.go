package agentsandbox

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// No request is sent. Each kubeconfig and the service account has its own host,
// token and namespace, so the result identifies the source of each part.
func TestLoadConfig_AppliesPrecedence(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	files := map[string]string{"empty/.kube/config": "", "account/namespace": "pod", "malformed": "{]"}
	for path, name := range map[string]string{"home/.kube/config": "home", "home/a": "a", "home/b": "b"} {
		files[path] = strings.ReplaceAll("current-context: N\r\ncontexts: [{name: N, context: {cluster: N, user: N, namespace: N}}]\r\n"+
			"clusters: [{name: N, cluster: {server: 'https://N.test'}}]\r\nusers: [{name: N, user: {token: N}}]\r\n", "N", name)
	}
	for path, text := range files {
		path = filepath.Join(dir, path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	const pem = "-----BEGIN CERTIFICATE-----"
	joinPaths := func(paths ...string) string { return strings.Join(paths, string(filepath.ListSeparator)) }
	type vars = map[string]string
	for name, testCase := range map[string]struct {
		settings  string
		env       vars
		namedOnly bool
		expected  string
	}{
		"the home kubeconfig overrides the pod":         {expected: "https://home.test token=home in home"},
		"the pod has the lowest precedence":             {env: vars{"HOME": dir}, expected: "https://pod.test:443 token= in pod"},
		"no configuration":                              {env: vars{"HOME": dir, "KUBERNETES_SERVICE_HOST": ""}, expected: "not configured"},
		"defaults are not searched with NamedOnly":      {namedOnly: true, expected: "not configured"},
		"a namespace selects the backend":               {namedOnly: true, env: vars{"CRABBOX_AGENT_SANDBOX_NAMESPACE": " Agents\n"}, expected: "https://home.test token=home in agents"},
		"a missing file has no in-cluster fallback":     {env: vars{"KUBECONFIG": "~/missing"}, expected: "does not exist"},
		"an empty file has no in-cluster fallback":      {env: vars{"KUBECONFIG": dir + "/empty/.kube/config"}, expected: "selects no cluster"},
		"an empty home file has no in-cluster fallback": {env: vars{"HOME": dir + "/empty"}, expected: "selects no cluster"},
		"a malformed file has no in-cluster fallback":   {env: vars{"KUBECONFIG": dir + "/malformed"}, expected: "error loading"},
		"a context alone has no in-cluster fallback":    {env: vars{"HOME": dir, "KUBE_CTX": "a"}, expected: "there is no kubeconfig"},
		"a token alone has no in-cluster fallback":      {env: vars{"HOME": dir, "KUBE_TOKEN": "t"}, expected: "not configured"},
		"a list is merged":                              {env: vars{"KUBECONFIG": joinPaths("~/missing", "~/a", "", "~/b"), "KUBE_CTX": "b"}, expected: "https://b.test token=b in b"},
		"an unknown context":                            {settings: `{"context":"unknown-context"}`, expected: "unknown-context"},
		"the Crabbox variable overrides KUBECONFIG":     {env: vars{"KUBECONFIG": "~/a", "CRABBOX_AGENT_SANDBOX_KUBECONFIG": "~/b"}, expected: "https://b.test token=b in b"},
		"a setting overrides a variable's host":         {settings: `{"kubeconfig":"~/a\n"}`, env: vars{"KUBE_HOST": "x.test", "KUBE_TOKEN": "x"}, expected: "https://a.test token=a in a"},
		"a token replaces the kubeconfig's":             {settings: `{"token":"t\n"}`, env: vars{"KUBECONFIG": "~/a"}, expected: "https://a.test token=t in a"},
		"a host uses no kubeconfig's token":             {settings: `{"host":"H.test/"}`, env: vars{"KUBECONFIG": "~/a"}, expected: "https://h.test token= in default"},
		"a host uses a variable's token":                {settings: `{"host":"h.test"}`, env: vars{"KUBE_TOKEN": "t"}, expected: "https://h.test token=t in default"},
		"a host ignores another host's token":           {settings: `{"host":"h.test"}`, env: vars{"KUBE_HOST": "x.test", "KUBE_TOKEN": "x"}, expected: "https://h.test token= in default"},
		"a host with a kubeconfig":                      {settings: `{"host":"h.test","kubeconfig":"~/a"}`, expected: "https://h.test token=a in a"},
		"a certificate and key need one source":         {settings: `{"host":"h.test","client_certificate":"x"}`, env: vars{"KUBE_CLIENT_KEY_DATA": pem}, expected: "must be set together"},
		"a certificate replaces the token":              {settings: fmt.Sprintf(`{"client_certificate":%q,"client_key":%[1]q}`, pem), expected: "token= in home insecure=false ca= key=" + pem},
		"a CA certificate in base64":                    {env: vars{"KUBE_CLUSTER_CA_CERT_DATA": base64.StdEncoding.EncodeToString([]byte(pem))}, expected: "ca=" + pem},
		"a CA certificate that is a path":               {settings: `{"ca_certificate":"ca.crt"}`, expected: "must be PEM"},
		"insecure":                                      {env: vars{"KUBE_INSECURE": "True"}, expected: "insecure=true"},
		"an explicit false overrides a variable":        {settings: `{"insecure":false}`, env: vars{"KUBE_INSECURE": "1"}, expected: "insecure=false"},
		"an invalid boolean":                            {env: vars{"KUBE_INSECURE": "maybe"}, expected: "use true or false"},
		"plain http":                                    {settings: `{"host":"http://h.test"}`, expected: "needs https"},
		"inline kubeconfig content":                     {settings: `{"kubeconfig":"users:\n- token: t"}`, expected: "not its contents"},
		"a token and a plugin":                          {settings: `{"token":"t","exec":{"command":"c"}}`, expected: "not both"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := vars{"HOME": filepath.Join(dir, "home"), "KUBERNETES_SERVICE_HOST": "pod.test", "KUBERNETES_SERVICE_PORT": "443"}
			maps.Copy(env, testCase.env)
			options := backend.Options{Settings: json.RawMessage(testCase.settings), Env: func(name string) string { return env[name] }, NamedOnly: testCase.namedOnly}
			config, namespace, err := loadConfig(options, filepath.Join(dir, "account"))
			actual := fmt.Sprint(err)
			if err == nil {
				actual = fmt.Sprintf("%s token=%s in %s insecure=%t ca=%s key=%s", config.Host, config.BearerToken, namespace, config.Insecure, config.CAData, config.KeyData)
			}
			if !strings.Contains(actual, testCase.expected) || errors.Is(err, engine.ErrNotConfigured) != (testCase.expected == "not configured") {
				t.Errorf("returned %q, expected %q", actual, testCase.expected)
			}
		})
	}
}
