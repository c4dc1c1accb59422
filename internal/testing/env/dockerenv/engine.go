// Package dockerenv runs a real Docker engine that is isolated from the host's engine.
//
// The engine runs in its own network, mount and PID namespaces, so its bridge, mounts and
// containers are removed when it exits. Starting one requires root on Linux.
package dockerenv

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// supervisorScript is the first process of the namespaces, and preserves them while dockerd restarts.
// The engine's data is in memory, where its many fsyncs are fast, and the directories under /run
// are mounted over so that it does not find the host's containerd.
const supervisorScript = `
busybox=$1 dockerd=$2 dir=$3
"$busybox" mount --make-rprivate /
"$busybox" mount -t proc proc /proc
for directory in "$dir/data" /run/containerd /run/docker; do
	mkdir -p "$directory"
	"$busybox" mount -t tmpfs tmpfs "$directory"
done
"$busybox" ip link set lo up
# Docker 20.10 derives the engine ID from this key, which is otherwise shared by the host.
case $("$dockerd" --version) in
*" 20."*) echo "{\"deprecated-key-path\": \"$dir/key.json\"}" ;;
*) echo {} ;;
esac >daemon.json
while "$dockerd" -H "unix://$dir/docker.sock" --config-file "$dir/daemon.json" --pidfile "$dir/pid" \
	--data-root "$dir/data/root" --exec-root "$dir/data/exec" --exec-opt native.cgroupdriver=cgroupfs \
	--iptables=false --ip-masq=false --ip-forward=false --log-level warn
do
	rm restarting
done
`

// An Engine is a running Docker engine that has Image.
type Engine struct {
	dir    string
	daemon *env.Daemon
	client *http.Client
}

// New starts an engine for one test.
func New(tb testing.TB) *Engine {
	tb.Helper()
	engine, err := Start()
	return env.BindToTest(tb, engine, err)
}

// Start starts an engine with a unique ID.
func Start() (*Engine, error) {
	namespaces, err := newNamespaces()
	if err != nil {
		return nil, err
	}
	dockerd, dockerdErr := env.FindTool("dockerd")
	busybox, busyboxErr := env.FindTool("busybox-static")
	if err := errors.Join(dockerdErr, busyboxErr); err != nil {
		return nil, err
	}
	// TMPDIR may be too long for the sockets that the engine creates.
	dir, err := os.MkdirTemp("/tmp", "cbx-docker-")
	if err != nil {
		return nil, err
	}
	e := &Engine{dir: dir}
	e.client = &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return e.connect(ctx) },
	}}

	cmd := exec.CommandContext(context.Background(), "sh", "-ec", supervisorScript, "supervisor", busybox, dockerd, dir)
	cmd.SysProcAttr = namespaces
	if e.daemon, err = env.StartDaemon("dockerd", dir, cmd, syscall.SIGKILL); err != nil {
		if errors.Is(err, os.ErrPermission) {
			err = fmt.Errorf("a Docker engine is %w without CAP_SYS_ADMIN: %w", env.ErrUnavailable, err)
		}
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	if err = e.daemon.WaitUntil(e.ping); err == nil {
		err = e.importImage()
	}
	if err != nil {
		e.daemon.Stop()
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return e, nil
}

// Host returns the engine's address in the format of DOCKER_HOST.
func (e *Engine) Host() string { return "unix://" + e.socketPath() }

// Logs returns the end of the engine's log.
func (e *Engine) Logs() string { return e.daemon.Logs() }

// Restart restarts dockerd. Its ID, images and containers persist, and no container is left running.
func (e *Engine) Restart() error {
	// A shutdown would wait ten seconds for each container to handle SIGTERM.
	if err := e.sendToEachContainer(http.MethodPost, "/stop?t=0"); err != nil {
		return err
	}
	marker := filepath.Join(e.dir, "restarting")
	if err := os.WriteFile(marker, nil, 0o600); err != nil {
		return err
	}
	if err := e.terminateDockerd(); err != nil {
		return err
	}
	return e.daemon.WaitUntil(func(ctx context.Context) error {
		if _, err := os.Stat(marker); err == nil {
			return errors.New("dockerd is still shutting down")
		}
		return e.ping(ctx)
	})
}

// Stop terminates the engine with its containers and removes its files.
func (e *Engine) Stop() error {
	// Only control groups would persist after the namespaces, and are removed with their containers.
	err := env.WaitUntil(func(context.Context) error {
		err := e.sendToEachContainer(http.MethodDelete, "?force=1")
		if _, isUnreachable := errors.AsType[*net.OpError](err); isUnreachable {
			return nil
		}
		return err
	})
	e.daemon.Stop()
	return errors.Join(err, os.RemoveAll(e.dir))
}

func (e *Engine) socketPath() string { return filepath.Join(e.dir, "docker.sock") }

func (e *Engine) connect(ctx context.Context) (*net.UnixConn, error) {
	return new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Net: "unix", Name: e.socketPath()})
}

func (e *Engine) ping(ctx context.Context) error {
	_, err := e.sendRequest(ctx, http.MethodGet, "/_ping", nil)
	return err
}

// sendToEachContainer sends one request for every running container.
func (e *Engine) sendToEachContainer(method, suffix string) error {
	ctx := context.Background()
	body, err := e.sendRequest(ctx, http.MethodGet, "/containers/json", nil)
	if err != nil {
		return err
	}
	var containers []struct{ ID string }
	if err := json.Unmarshal(body, &containers); err != nil {
		return err
	}
	for _, container := range containers {
		if _, err := e.sendRequest(ctx, method, "/containers/"+container.ID+suffix, nil); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) sendRequest(ctx context.Context, method, path string, body io.Reader) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := e.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	content, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusBadRequest {
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, content)
	}
	return content, err
}
