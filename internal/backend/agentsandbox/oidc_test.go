package agentsandbox_test

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/kubeenv"
)

func newIDToken(expires time.Time) string {
	return "e30." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, expires.Unix())) + ".c2ln"
}

// startOIDCGateway is an issuer, and a gateway that grants the bearer of its token access to the namespace.
func (f fixture) startOIDCGateway(token string) *httptest.Server {
	upstream, err := url.Parse(f.ns.Server)
	env.Must(f, err)
	cluster := httputil.NewSingleHostReverseProxy(upstream)
	cluster.Transport, err = rest.TransportFor(&rest.Config{
		BearerToken: f.ns.Token, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(f.ns.CAPEM)},
	})
	env.Must(f, err)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/.well-known/openid-configuration":
			fmt.Fprintf(w, `{"token_endpoint":"https://%s/token"}`, r.Host)
		case r.URL.Path == "/token" && r.FormValue("refresh_token") == "first":
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"access_token":"unused","refresh_token":"second","id_token":%q}`, token)
		case r.Header.Get("Authorization") == "Bearer "+token:
			r.Header.Del("Authorization")
			cluster.ServeHTTP(w, r)
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	f.Cleanup(server.Close)
	return server
}

func TestConnect_SavesRefreshedOIDCToken(t *testing.T) {
	f := newFixture(t)
	refreshedToken := newIDToken(time.Now().Add(time.Hour))
	gateway := f.startOIDCGateway(refreshedToken)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: gateway.Certificate().Raw})
	proxiedNamespace := &kubeenv.Namespace{Name: f.ns.Name, Server: gateway.URL, CAPEM: string(ca)}
	path := writeKubeconfig(t, "c", map[string]*kubeenv.Namespace{"c": proxiedNamespace}, func(user *api.AuthInfo) {
		user.AuthProvider = &api.AuthProviderConfig{Name: "oidc", Config: map[string]string{
			"idp-issuer-url": gateway.URL, "idp-certificate-authority-data": base64.StdEncoding.EncodeToString(ca),
			"client-id": "kubectl", "id-token": newIDToken(time.Now().Add(-time.Hour)), "refresh-token": "first",
		}}
	})
	f.Env = map[string]string{"KUBECONFIG": path}
	f.releaseAndVerify(f.MustAcquire().ID)

	saved, err := clientcmd.LoadFromFile(path)
	env.Must(t, err)
	if actual := saved.AuthInfos["c"].AuthProvider.Config; actual["id-token"] != refreshedToken || actual["refresh-token"] != "second" {
		t.Errorf("the kubeconfig has %v, so kubectl would use an invalidated refresh token", actual)
	}
}

func TestConnect_NamesRemovedAuthProvider(t *testing.T) {
	f := newFixture(t)
	f.Env = map[string]string{"KUBECONFIG": writeKubeconfig(t, "c", map[string]*kubeenv.Namespace{"c": f.ns}, func(user *api.AuthInfo) {
		user.Token, user.AuthProvider = "", &api.AuthProviderConfig{Name: "gcp"}
	})}
	_, err := f.Connect()
	if assertText(t, err, "gcp", "exec plugin"); strings.Contains(err.Error(), "agent_sandbox settings") {
		t.Errorf("%q has the prefix that the caller adds", err)
	}
}
