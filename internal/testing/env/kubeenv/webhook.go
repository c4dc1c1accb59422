package kubeenv

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

var webhookConfigurations = schema.GroupVersionResource{
	Group: "admissionregistration.k8s.io", Version: "v1", Resource: "validatingwebhookconfigurations",
}

// A Webhook is an admission webhook that the API server calls for each new claim in one namespace.
type Webhook struct {
	server    *httptest.Server
	namespace *Namespace
	message   string
	denied    atomic.Bool
}

// DenyNextClaim adds a webhook that denies one claim with the message, and admits the rest. It is
// active when this returns, and until the test ends.
func (n *Namespace) DenyNextClaim(tb testing.TB, message string) *Webhook {
	tb.Helper()
	w := &Webhook{namespace: n, message: message}
	w.server = httptest.NewTLSServer(http.HandlerFunc(w.serveReview))
	tb.Cleanup(w.Stop)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: w.server.Certificate().Raw})
	env.Check(tb, createObject(n.cluster.Admin.Resource(webhookConfigurations), fmt.Sprintf(`{apiVersion: %s,
  kind: ValidatingWebhookConfiguration, metadata: {name: %s}, webhooks: [{name: policy.example.com,
    admissionReviewVersions: [v1], sideEffects: None, failurePolicy: Fail, timeoutSeconds: 30,
    clientConfig: {url: %q, caBundle: %q}, namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[2]s}},
    rules: [{operations: [CREATE], apiGroups: [%[5]s], apiVersions: ["*"], resources: [%[6]s]}]}]}`,
		webhookConfigurations.GroupVersion(), n.Name, w.server.URL, base64.StdEncoding.EncodeToString(ca),
		Claims.Group, Claims.Resource)))
	env.Check(tb, env.WaitUntil(func(ctx context.Context) error {
		if err := n.dryRunClaim(ctx); err == nil || !strings.Contains(err.Error(), message) {
			return fmt.Errorf("the webhook is not active: a dry run returned %w", err)
		}
		return nil
	}))
	return w
}

// Stop stops the webhook's server. The API server continues to call it.
func (w *Webhook) Stop() { w.server.Close() }

// Remove returns once the API server no longer calls the webhook.
func (w *Webhook) Remove() error {
	n := w.namespace
	err := n.cluster.Admin.Resource(webhookConfigurations).Delete(context.Background(), n.Name, metav1.DeleteOptions{})
	if err != nil {
		return err
	}
	return env.WaitUntil(n.dryRunClaim)
}

// serveReview denies every dry run, so that a caller can detect that the webhook is active.
func (w *Webhook) serveReview(response http.ResponseWriter, r *http.Request) {
	var review struct {
		Request struct {
			UID    string `json:"uid"`
			DryRun bool   `json:"dryRun"`
		} `json:"request"`
	}
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(response, err.Error(), http.StatusBadRequest)
		return
	}
	allowed := !review.Request.DryRun && w.denied.Swap(true)
	response.Header().Set("Content-Type", "application/json")
	_, _ = fmt.Fprintf(response, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview",
		"response":{"uid":%q,"allowed":%t,"status":{"message":%q}}}`, review.Request.UID, allowed, w.message)
}

func (n *Namespace) dryRunClaim(ctx context.Context) error {
	claim := &unstructured.Unstructured{Object: map[string]any{
		"spec": map[string]any{"warmPoolRef": map[string]any{"name": WarmPool}},
	}}
	claim.SetGroupVersionKind(extensions.WithKind("SandboxClaim"))
	claim.SetName("dry-run")
	_, err := n.Admin(Claims).Create(ctx, claim, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}
