package probe

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
)

func startListener(t *testing.T, serve func(net.Conn)) net.Listener {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			serve(conn)
			_ = conn.Close()
		}
	}()
	return listener
}

func dialListener(t *testing.T, listener net.Listener) net.Conn {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestPort_RequiresOpenConnection(t *testing.T) {
	for name, c := range map[string]struct {
		serve    func(net.Conn)
		succeeds bool
	}{
		"a server that sends a banner":      {func(conn net.Conn) { _, _ = conn.Write([]byte("SSH-2.0-test\r\n")) }, true},
		"a server that waits for a request": {func(conn net.Conn) { _, _ = conn.Read(make([]byte, 1)) }, true},
		"a proxy that disconnects":          {func(net.Conn) {}, false},
	} {
		if err := CheckPort(t.Context(), dialListener(t, startListener(t, c.serve))); (err == nil) != c.succeeds {
			t.Errorf("%s: error = %v", name, err)
		}
	}
}

func TestHTTP_AcceptsSuccessAndRedirect(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(strings.TrimPrefix(r.URL.Path, "/"))
		w.Header().Set("Location", "/500")
		w.WriteHeader(status)
	}))
	defer server.Close()
	for text, succeeds := range map[string]bool{"/200": true, "\t204?a=b\n": true, "/302": true, "/404": false, "/503": false} {
		path, err := ParsePath(text)
		if err != nil {
			t.Fatal(err)
		}
		if err := CheckHTTP(t.Context(), dialListener(t, server.Listener), path); (err == nil) != succeeds {
			t.Errorf("%q: error = %v", text, err)
		}
	}
}

func TestHTTP_ErrorOmitsQuery(t *testing.T) {
	path, _ := ParsePath("/?token=test-secret")
	if err := CheckHTTP(t.Context(), dialListener(t, startListener(t, func(net.Conn) {})), path); err == nil || strings.Contains(err.Error(), "test-secret") {
		t.Errorf("error = %v", err)
	}
}

func TestParsePath_RejectsNonPaths(t *testing.T) {
	for _, text := range []string{"", " ", "http://host.invalid/a", "//host.invalid/a", ":80/a", "/a\nb", "/%zz", "/?a b", strings.Repeat("a", 3000)} {
		if _, err := ParsePath(text); err == nil {
			t.Errorf("%.40q was accepted", text)
		}
	}
}

// No path may send the request to another host. This builds the request and never sends it.
func FuzzParsePath(f *testing.F) {
	for _, seed := range []string{"/healthz", "a?b=c#d", "@host.invalid", "///host.invalid", "../a b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		path, err := ParsePath(text)
		if err != nil {
			return
		}
		path.url.Scheme, path.url.Host = "http", "machine.invalid:80"
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, path.url.String(), nil)
		if err != nil || request.URL.Host != path.url.Host {
			t.Errorf("path %q: request = %v, error = %v", text, request, err)
		}
	})
}
