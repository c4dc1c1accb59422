package agentsandbox

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A real API server uses HTTP/2, which the fault proxy does not.
func TestCreate_IsRejectedOverHTTP2OnlyIfUnsent(t *testing.T) {
	t.Parallel()
	var receivedCount atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 2 {
			receivedCount.Add(1)
		}
		panic(http.ErrAbortHandler)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()

	isRejected := func(skipVerify bool) bool {
		c, err := newClient(&rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: skipVerify}})
		if err != nil {
			t.Fatal(err)
		}
		err = (&connection{client: c}).sendCreate(t.Context(), newClaim(spec{WarmPool: "pool"}, lease.Intent{Spec: spec{}}, lease.CreateMetadata{Address: "name"}))
		if err == nil {
			t.Fatal("the create succeeded")
		}
		_, isCreateFailure := errors.AsType[*lease.CreateFailure](err)
		return isCreateFailure
	}
	for _, description := range []string{"a new connection", "a reused connection"} {
		if isRejected(true) {
			t.Errorf("a stream reset on %s was treated as a rejection", description)
		}
	}
	if !isRejected(false) {
		t.Error("a create that failed in the handshake was classified as uncertain")
	}
	if actual := receivedCount.Load(); actual != 2 {
		t.Errorf("the server received %d creates over HTTP/2, expected 2", actual)
	}
}
