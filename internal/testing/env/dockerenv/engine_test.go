package dockerenv

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

var shared = env.NewShared(Start)

func TestMain(m *testing.M) { env.Main(m, shared) }

// engineInfo contains the fields that these tests read from the engine's information or a container's.
type engineInfo struct {
	ID, Driver string
	State      struct{ Running bool }
}

func getInfo(t *testing.T, e *Engine, path string) (info engineInfo) {
	t.Helper()
	content, err := e.sendRequest(t.Context(), http.MethodGet, path, nil)
	env.Check(t, err)
	env.Check(t, json.Unmarshal(content, &info))
	return info
}

// assertPublishedPort runs a container that prints hello on a published port, and reads it.
func assertPublishedPort(t *testing.T, e *Engine) {
	t.Helper()
	spec := fmt.Sprintf(`{"Image": %q, "Cmd": ["nc", "-ll", "-p", "80", "-e", "echo", "hello"], "ExposedPorts": {"80/tcp": {}},
		"HostConfig": {"PortBindings": {"80/tcp": [{"HostIp": "127.0.0.1", "HostPort": "8080"}]}}}`, Image)
	_, err := e.sendRequest(t.Context(), http.MethodPost, "/containers/create?name=echo-server", strings.NewReader(spec))
	env.Check(t, err)
	_, err = e.sendRequest(t.Context(), http.MethodPost, "/containers/echo-server/start", nil)
	env.Check(t, err)
	env.Check(t, env.WaitUntil(func(ctx context.Context) error {
		conn, err := e.Dial(ctx, "127.0.0.1:8080")
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		if output, _ := io.ReadAll(conn); string(output) != "hello\n" {
			return fmt.Errorf("the container sent %q", output)
		}
		return nil
	}))
}

func TestRestart_PreservesIDAndContainers(t *testing.T) {
	t.Parallel()
	e := New(t)
	before := getInfo(t, e, "/info")
	t.Log("storage driver:", before.Driver)
	assertPublishedPort(t, e)
	env.Check(t, e.Restart())
	if after := getInfo(t, e, "/info"); after.ID != before.ID {
		t.Errorf("the ID changed from %s to %s", before.ID, after.ID)
	}
	if getInfo(t, e, "/containers/echo-server/json").State.Running {
		t.Error("the container is still running")
	}
	if getInfo(t, shared.Get(t), "/info").ID == before.ID {
		t.Error("two engines have the same ID")
	}
}

func TestListen_ServesPulls(t *testing.T) {
	t.Parallel()
	e := shared.Get(t)
	listener, err := e.Listen()
	env.Check(t, err)
	var requested atomic.Bool
	registry := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requested.Store(true)
		http.NotFound(w, r)
	})}}
	registry.Start()
	defer registry.Close()
	_, err = e.sendRequest(t.Context(), http.MethodPost, "/images/create?tag=1&fromImage="+listener.Addr().String()+"/app", nil)
	if !requested.Load() {
		t.Errorf("the pull never reached the registry: %v", err)
	}
}

func TestStop_RemovesAllResources(t *testing.T) {
	t.Parallel()
	e := New(t)
	assertPublishedPort(t, e)
	env.Check(t, e.Stop())
	for _, path := range []string{e.dir, fmt.Sprint("/proc/", e.daemon.PID())} {
		if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("%s remains: %v", path, err)
		}
	}
}
