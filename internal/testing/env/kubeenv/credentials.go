package kubeenv

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

const (
	tokenFile = "tokens.csv"
	// One key pair serves TLS, signs service account tokens and authenticates to the kubelet.
	keyFile         = "apiserver.key"
	certificateFile = "apiserver.crt"
	// The API server reads its tokens once, so every user exists from the start, with no permissions.
	maxUsers = 10000
)

// Every cluster of this process accepts the same tokens, so that a client sent to another cluster
// is not rejected with a 401.
var adminToken, userSecret = rand.Text(), rand.Text()

func formatUserName(user int32) string  { return fmt.Sprint("user-", user) }
func formatUserToken(user int32) string { return fmt.Sprint(userSecret, "-", user) }

// writeCredentials writes the API server's tokens, its certificate and its key.
func (c *Cluster) writeCredentials() error {
	tokens := fmt.Appendf(nil, "%s,admin,admin,system:masters\n", adminToken)
	for user := range int32(maxUsers) {
		tokens = fmt.Appendf(tokens, "%s,%s,%d\n", formatUserToken(user), formatUserName(user), user)
	}
	certificate, key, err := env.NewCertificate("kube-apiserver")
	c.CAPEM = string(certificate)
	return errors.Join(err,
		os.WriteFile(filepath.Join(c.dir, tokenFile), tokens, 0o600),
		os.WriteFile(filepath.Join(c.dir, keyFile), key, 0o600),
		os.WriteFile(filepath.Join(c.dir, certificateFile), certificate, 0o600))
}

func (c *Cluster) newRESTConfig(token string) *rest.Config {
	return &rest.Config{Host: c.Server, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(c.CAPEM)}, QPS: -1}
}

func (c *Cluster) writeKubeconfig(path, token, namespace string) error {
	return clientcmd.WriteToFile(api.Config{
		Clusters:       map[string]*api.Cluster{"test": {Server: c.Server, CertificateAuthorityData: []byte(c.CAPEM)}},
		AuthInfos:      map[string]*api.AuthInfo{"test": {Token: token}},
		Contexts:       map[string]*api.Context{"test": {Cluster: "test", AuthInfo: "test", Namespace: namespace}},
		CurrentContext: "test",
	}, path)
}
