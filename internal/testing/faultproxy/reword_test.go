package faultproxy_test

import (
	"io"
	"net/http"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func TestRewordErrors_ChangesOnlyErrorText(t *testing.T) {
	for name, c := range map[string]struct {
		upstream                     faultproxy.Response
		expectedStatus, expectedBody string
	}{
		"success": {faultproxy.Response{Status: 200, Body: `{"message":"abc"}`}, "200 OK", `{"message":"abc"}`},
		"text":    {faultproxy.Response{Status: 404, Body: "Abz cbx_01"}, "404 Not Found", "Hig cbx_01"},
		"JSON and reason phrase": {
			faultproxy.Response{Status: 500, Reason: "abc 100", Body: `{"errors":{"vmid":"abc"},"message":["abc"],"reason":"abc"}`},
			"500 hij 100", `{"errors":{"vmid":"hij"},"message":["hij"],"reason":"abc"}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			server := faultproxy.New(t, faultproxy.Options{Upstream: faultproxy.Upstream{URL: "unix://" + t.TempDir() + "/unused"}})
			server.AddRule(faultproxy.Rule{Response: &c.upstream})
			proxy := faultproxy.New(t, faultproxy.Options{Upstream: faultproxy.Upstream{URL: server.URL()}})
			proxy.RewordErrors()

			response, err := http.Get(proxy.URL())
			env.Must(t, err)
			defer response.Body.Close()
			body, err := io.ReadAll(response.Body)
			if env.Must(t, err); response.Status != c.expectedStatus || string(body) != c.expectedBody {
				t.Errorf("response = %s %s, expected %s %s", response.Status, body, c.expectedStatus, c.expectedBody)
			}
		})
	}
}
