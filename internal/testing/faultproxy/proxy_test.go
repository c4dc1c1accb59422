package faultproxy

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

// countingHandler is an upstream that echoes requests and counts them.
type countingHandler struct{ atomic.Int32 }

func (c *countingHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.Add(1)
	body, _ := io.ReadAll(r.Body)
	_, _ = fmt.Fprintf(w, "%s %s", r.RequestURI, body)
}

func startProxy(t *testing.T, handler http.Handler) *Proxy {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return New(t, Options{Upstream: Upstream{URL: server.URL}, TLS: true})
}

func sendRequest(t *testing.T, p *Proxy, path string) (*http.Response, error) {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(p.CAPEM()))
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, p.URL()+path, strings.NewReader("sent"))
	if err != nil {
		t.Fatal(err)
	}
	return client.Do(request)
}

// postAndRead returns the response that the client receives.
func postAndRead(t *testing.T, p *Proxy, path string) string {
	t.Helper()
	response, err := sendRequest(t, p, path)
	if err != nil {
		return "disconnected"
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("%s: %s%s", response.Status, response.Header.Get("Retry-After"), body)
}

func TestProxy_AppliesEachFault(t *testing.T) {
	t.Parallel()
	rateLimited := &Response{Status: 429, Reason: "slow down", Header: http.Header{"Retry-After": {"1"}}, Body: "s"}
	for name, c := range map[string]struct {
		rule                  Rule
		received              string
		upstreamCount, status int
	}{
		"no fault relays in both directions":                 {Rule{}, "200 OK: /a%2Fb?x=1 sent", 1, 200},
		"a dropped request is not forwarded":                 {Rule{Fault: DropRequest}, "disconnected", 0, 0},
		"DropResponse forwards the request":                  {Rule{Fault: DropResponse}, "disconnected", 1, 200},
		"Rule.Response replaces the upstream response":       {Rule{Response: rateLimited}, "429 slow down: 1s", 0, 429},
		"Rule.Response masks a successful upstream response": {Rule{Fault: DropResponse, Response: rateLimited}, "429 slow down: 1s", 1, 200},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var upstream countingHandler
			p := startProxy(t, &upstream)
			p.AddRule(c.rule)
			if received := postAndRead(t, p, "/a%2Fb?x=1"); received != c.received || int(upstream.Load()) != c.upstreamCount {
				t.Errorf("received %q and %d upstream requests, expected %q and %d", received, upstream.Load(), c.received, c.upstreamCount)
			}
			r := p.Requests()[0]
			if r.Path != "/a/b" || r.Query.Get("x") != "1" || string(r.Body) != "sent" || r.Status != c.status ||
				r.Forwarded != (c.upstreamCount == 1) || r.ResponseBytes != int64(15*c.upstreamCount) {
				t.Errorf("recorded %+v", r)
			}
		})
	}
}

func TestDeliver_ForwardsDelayedRequestOnce(t *testing.T) {
	t.Parallel()
	var upstream countingHandler
	p := startProxy(t, &upstream)
	delayed := p.AddRule(Rule{Fault: DelayDelivery})
	if received := postAndRead(t, p, "/"); received != "disconnected" || upstream.Load() != 0 {
		t.Fatalf("received %q and %d upstream requests", received, upstream.Load())
	}
	<-delayed.Fired()
	if r, err := delayed.Deliver(); err != nil || r.Status != 200 || upstream.Load() != 1 {
		t.Fatalf("Deliver = %+v, %v and %d upstream requests", r, err, upstream.Load())
	}
	if _, err := delayed.Deliver(); err == nil {
		t.Error("one request was delivered twice")
	}
}

func TestRule_CallsHooksAroundForward(t *testing.T) {
	t.Parallel()
	var upstream countingHandler
	p := startProxy(t, &upstream)
	observed := make(chan int32, 20)
	recordCount := func(Request) { observed <- upstream.Load() }
	rule := p.AddRule(Rule{Match: MatchRoute("POST", `/vm/\d+`), Nth: 2, Times: 2, Before: recordCount, After: recordCount})
	for _, path := range []string{"/vm/1", "/vm/1/stop", "/vm/2", "/api/vm/3", "/vm/4"} {
		postAndRead(t, p, path)
	}
	var actual []int32
	for len(observed) > 0 {
		actual = append(actual, <-observed)
	}
	if expected := []int32{2, 3, 3, 4}; !slices.Equal(actual, expected) || rule.HitCount() != 2 {
		t.Errorf("%d hits observed the upstream request counts %v, expected 2 and %v", rule.HitCount(), actual, expected)
	}
}

func TestProxy_PreservesReasonPhrase(t *testing.T) {
	t.Parallel()
	p := startProxy(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 500 VM 100 is locked (clone)\r\nContent-Length: 2\r\n\r\n{}")
		_ = conn.Close()
	}))
	if received, expected := postAndRead(t, p, "/"), "500 VM 100 is locked (clone): {}"; received != expected {
		t.Errorf("received %q, expected %q", received, expected)
	}
}

func TestProxy_StreamsUntilClientDisconnects(t *testing.T) {
	t.Parallel()
	handlerDone := make(chan struct{})
	p := startProxy(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(w, r.Body)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		close(handlerDone)
	}))
	response, err := sendRequest(t, p, "/")
	if err != nil {
		t.Fatal(err)
	}
	if prefix, err := bufio.NewReader(response.Body).Peek(4); string(prefix) != "sent" {
		t.Errorf("read %q, %v", prefix, err)
	}
	_ = response.Body.Close()
	<-handlerDone
}

func TestSetUpstream_SwitchesServer(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "proxy")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket, err := new(net.ListenConfig).Listen(t.Context(), "unix", filepath.Join(dir, "s"))
	if err != nil {
		t.Fatal(err)
	}
	var unixHandler, tlsHandler countingHandler
	server := &httptest.Server{Listener: socket, Config: &http.Server{Handler: &unixHandler}}
	server.Start()
	t.Cleanup(server.Close)
	tlsProxy := startProxy(t, &tlsHandler)

	p := New(t, Options{Upstream: Upstream{URL: "unix://" + socket.Addr().String()}})
	postAndRead(t, p, "/")
	if err := p.SetUpstream(Upstream{URL: tlsProxy.URL() + "/", CAPEM: tlsProxy.CAPEM()}); err != nil {
		t.Fatal(err)
	}
	if received := postAndRead(t, p, "/x"); received != "200 OK: /x sent" || unixHandler.Load() != 1 || tlsHandler.Load() != 1 {
		t.Errorf("received %q; %d requests over the socket and %d over TLS", received, unixHandler.Load(), tlsHandler.Load())
	}
}
