package backend_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

func TestLogRequests_OmitsSecrets(t *testing.T) {
	const secret, id = "sentinel-secret", "cbx_0123456789ab"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/dropped" {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Set-Cookie", secret)
		http.Error(w, secret, http.StatusForbidden)
	}))
	defer server.Close()

	for path, status := range map[string]string{"/denied": "403", "/dropped": "no response"} {
		var log strings.Builder
		logger := hclog.New(&hclog.LoggerOptions{Output: &log, Level: hclog.Debug, JSONFormat: true})
		ctx := hclog.WithContext(t.Context(), logger, "lease_id", id)
		url := strings.Replace(server.URL, "//", "//user:"+secret+"@", 1) + path + "?token=" + secret
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(secret))
		if err != nil {
			t.Fatal(err)
		}
		request.Header.Set("Authorization", "Bearer "+secret)
		if response, err := backend.NewHTTPClient(nil).Do(request); err == nil {
			_ = response.Body.Close()
		}

		var actual map[string]string
		if err := json.Unmarshal([]byte(log.String()), &actual); err != nil {
			t.Fatalf("expected one JSON line, got %q: %v", log.String(), err)
		}
		expected := []string{"debug", "POST", path, status, id}
		if diff := cmp.Diff(expected, []string{actual["@level"], actual["method"], actual["path"], actual["status"], actual["lease_id"]}); diff != "" {
			t.Errorf("log line (-expected +actual):\n%s", diff)
		}
		if actual["duration"] == "" || strings.Contains(log.String(), secret) {
			t.Errorf("expected a duration and no secret, got %s", log.String())
		}
	}
}
