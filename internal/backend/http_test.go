package backend_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// postCreate sends a create as a backend does, and reads the whole response.
func postCreate(ctx context.Context, client *http.Client, url string) (status int, err error) {
	err = backend.SendOnce(ctx, func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader("{}"))
		if err != nil {
			return err
		}
		response, err := client.Do(req)
		if err != nil {
			return backend.ClassifyNoResponse(err)
		}
		defer response.Body.Close()
		status = response.StatusCode
		if _, err := io.Copy(io.Discard, response.Body); err != nil {
			return backend.ClassifyNoResponse(err)
		}
		return nil
	})
	return status, err
}

func hasErrorType[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func TestSendOnce_NeverResends(t *testing.T) {
	var createCount atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if createCount.Add(1); r.URL.Path == "/disconnect" {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Location", "/redirect-target")
		w.WriteHeader(http.StatusTemporaryRedirect)
	}))
	defer server.Close()
	client := backend.NewHTTPClient(nil)

	if status, err := postCreate(t.Context(), client, server.URL); status != http.StatusTemporaryRedirect || err != nil || createCount.Load() != 1 {
		t.Errorf("a redirect: status %d, %v, after %d creates", status, err, createCount.Load())
	}
	// The connection is now reused, the case in which net/http is most likely to resend.
	_, err := postCreate(t.Context(), client, server.URL+"/disconnect")
	if hasErrorType[*lease.CreateFailure](err) || !hasErrorType[*engine.TransientError](err) || createCount.Load() != 2 {
		t.Errorf("a lost response: %#v, after %d creates", err, createCount.Load())
	}
}

func TestSendOnce_UnsentCreateIsFailure(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the server received the create") }))
	defer server.Close()
	client := backend.NewHTTPClient(&tls.Config{RootCAs: x509.NewCertPool()})

	if _, err := postCreate(t.Context(), client, server.URL); !hasErrorType[*lease.CreateFailure](err) || hasErrorType[*engine.TransientError](err) {
		t.Errorf("an untrusted certificate: %#v", err)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := postCreate(cancelled, client, server.URL); !hasErrorType[*lease.CreateFailure](err) {
		t.Errorf("a cancelled run: %#v", err)
	}
}

type zeroReader struct{}

func (zeroReader) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestClient_RefusesUnboundedResponse(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, zeroReader{}) }))
	defer server.Close()
	_, err := postCreate(t.Context(), backend.NewHTTPClient(nil), server.URL)
	if err == nil || !strings.Contains(err.Error(), "limit of 16 MiB") || hasErrorType[*engine.TransientError](err) || hasErrorType[*lease.CreateFailure](err) {
		t.Errorf("error = %#v", err)
	}
}

func TestSendOnce_CancelsAfterSendWindow(t *testing.T) {
	client := &http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		<-t.Context().Done()
		return nil, t.Context().Err()
	}}}
	err := backend.SendOnce(engine.WithSendWindow(t.Context(), time.Millisecond), func(ctx context.Context) error {
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://127.0.0.1/", nil)
		response, err := client.Do(request)
		if err == nil {
			err = response.Body.Close()
		}
		return err
	})
	if _, rejected := errors.AsType[*lease.CreateFailure](err); !rejected {
		t.Errorf("error = %v, expected a CreateFailure", err)
	}
}
