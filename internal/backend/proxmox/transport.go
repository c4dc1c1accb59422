package proxmox

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

// maxErrorBytes far exceeds the size of a Proxmox error.
const maxErrorBytes = 64 << 10

type errorOriginKey struct{}

// trackErrorOrigin sets fromProxmox if the request that is sent with the context gets an error response that originated
// from Proxmox. The library's errors retain neither the headers nor the body.
func trackErrorOrigin(ctx context.Context, fromProxmox *bool) context.Context {
	return context.WithValue(ctx, errorOriginKey{}, fromProxmox)
}

func newHTTPClient(a access) *http.Client {
	client := backend.NewHTTPClient(a.tls)
	next := client.Transport
	client.Transport = backend.RoundTripperFunc(func(r *http.Request) (*http.Response, error) {
		r = r.Clone(r.Context())
		maps.Copy(r.Header, a.headers)
		response, err := next.RoundTrip(r)
		if err != nil || response.StatusCode < http.StatusBadRequest {
			return response, err
		}
		body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // the status is usable without it
		_ = response.Body.Close()
		response.Body = io.NopCloser(bytes.NewReader(body))
		if fromProxmox, tracked := r.Context().Value(errorOriginKey{}).(*bool); tracked {
			*fromProxmox = isProxmoxError(response.Header, body)
		}
		return response, nil
	})
	return client
}

// isProxmoxError needs only one of Proxmox's two indicators, because a proxy may replace the Server header.
func isProxmoxError(header http.Header, body []byte) bool {
	var envelope map[string]json.RawMessage
	return strings.HasPrefix(header.Get("Server"), "pve-api-daemon/") ||
		json.Unmarshal(body, &envelope) == nil && envelope["data"] != nil
}
