package kubeenv

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

const (
	nodeName = "fake-node"
)

// EnableExec binds the namespace's pods to the fake kubelet's node, so that pods/exec reaches them.
func (n *Namespace) EnableExec() error {
	if n.cluster.mode == RealKubelet {
		return nil
	}
	return n.updatePodPolicy(func(p *podPolicy) { p.runCommands = true })
}

// ContainerDir is the directory of this machine in which the commands of a pod's container run.
func (n *Namespace) ContainerDir(pod, container string) string {
	return n.cluster.exec.containerDir(n.Name, pod, container)
}

// An execServer is the kubelet's streaming endpoint. As in a container, a command continues after its connection ends.
type execServer struct {
	*httptest.Server
	dir string
}

func (c *Cluster) startExecServer() error {
	clientCertificate, err := os.ReadFile(filepath.Join(c.dir, certificateFile))
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	c.exec = &execServer{Server: httptest.NewUnstartedServer(routes), dir: filepath.Join(c.dir, "pods")}
	routes.HandleFunc("/exec/{namespace}/{pod}/{container}", c.exec.serveExec)
	routes.HandleFunc("/portForward/{namespace}/{pod}", c.servePortForward)
	c.exec.TLS = &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
	c.exec.TLS.ClientCAs.AppendCertsFromPEM(clientCertificate)
	c.exec.StartTLS()
	return createObject(c.Admin.Resource(core.WithResource("nodes")), fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: %s},
  status: {addresses: [{type: InternalIP, address: 127.0.0.1}], daemonEndpoints: {kubeletEndpoint: {Port: %d}}}}`,
		nodeName, netip.MustParseAddrPort(c.exec.Listener.Addr().String()).Port()))
}

func (s *execServer) containerDir(namespace, pod, container string) string {
	return filepath.Join(s.dir, namespace, pod, container)
}

// execStreams are keyed by stream type: error, stdin, stdout, stderr and resize.
type execStreams map[string]httpstream.Stream

// serveStreams upgrades the connection, calls handle with the client's first streamCount streams, and closes them.
func serveStreams(w http.ResponseWriter, r *http.Request, protocol string, streamCount int, handle func(execStreams)) {
	if _, err := httpstream.Handshake(r, w, []string{protocol}); err != nil {
		return
	}
	type openedStream struct {
		stream       httpstream.Stream
		acknowledged <-chan struct{}
	}
	opened := make(chan openedStream, streamCount)
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, acknowledged <-chan struct{}) error {
		opened <- openedStream{stream, acknowledged}
		return nil
	})
	if conn == nil {
		return
	}
	defer func() { _ = conn.Close() }()
	streams := execStreams{}
	for len(streams) < streamCount {
		select {
		case next := <-opened:
			<-next.acknowledged
			streams[next.stream.Headers().Get("streamType")] = next.stream
		case <-conn.CloseChan():
			return
		}
	}
	handle(streams)
	for _, stream := range streams {
		_ = stream.Close()
	}
	<-conn.CloseChan()
}

func (s *execServer) serveExec(w http.ResponseWriter, r *http.Request) {
	// The error stream is always opened, and each of these flags requests one more.
	query, streamCount := r.URL.Query(), 1
	for _, flag := range []string{"input", "output", "error", "tty"} {
		if query.Get(flag) == "1" {
			streamCount++
		}
	}
	serveStreams(w, r, remotecommand.StreamProtocolV4Name, streamCount, func(streams execStreams) {
		cmd := exec.CommandContext(context.Background(), query.Get("command"), query["command"][1:]...)
		cmd.Dir = s.containerDir(r.PathValue("namespace"), r.PathValue("pod"), r.PathValue("container"))
		cmd.Env = env.Environ(cmd.Dir)
		err := os.MkdirAll(cmd.Dir, 0o700)
		if err == nil {
			err = streams.run(cmd)
		}
		_ = json.NewEncoder(streams["error"]).Encode(newExecStatus(err))
	})
}

// copyInput copies the input without blocking the exit of a command that does not read it.
func (s execStreams) copyInput(destination io.WriteCloser) {
	if stdin := s["stdin"]; stdin != nil {
		_, _ = io.Copy(destination, stdin)
		_ = destination.Close()
		_, _ = io.Copy(io.Discard, stdin)
	}
}

func newExecStatus(err error) metav1.Status {
	if err == nil {
		return metav1.Status{Status: metav1.StatusSuccess}
	}
	status := metav1.Status{Status: metav1.StatusFailure, Message: err.Error()}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status.Reason = remotecommand.NonZeroExitCodeReason
		status.Details = &metav1.StatusDetails{
			Causes: []metav1.StatusCause{{Type: remotecommand.ExitCodeCauseType, Message: strconv.Itoa(getExitCode(exit))}},
		}
	}
	return status
}
