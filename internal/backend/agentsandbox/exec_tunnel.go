package agentsandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
)

const maxStreamErrorBytes = 4096

// OpenTunnel implements [backend.TunnelOpener]. It connects once, to report a missing permission.
func (c *connection) OpenTunnel(ctx context.Context, login backend.Login, port uint16) (backend.Tunnel, error) {
	t := podTunnel{connection: c, login: login, port: port}
	upgraded, err := t.upgrade(ctx)
	if errors.Is(err, diagnostic.ErrDenied) {
		err = fmt.Errorf("%w: %w", backend.ErrTunnelDenied, err)
	}
	if err != nil {
		return nil, err
	}
	return t, upgraded.Close()
}

// A podTunnel opens a separate API server connection for each TCP connection. On a shared connection,
// a stream that is not being read would block all the others.
type podTunnel struct {
	connection *connection
	login      backend.Login
	port       uint16
}

func (t podTunnel) upgrade(ctx context.Context) (httpstream.Connection, error) {
	c := t.connection
	pod, err := c.findRunningPod(ctx, t.login)
	if err != nil {
		return nil, err
	}
	target, urlErr := c.buildPodURL(pod, "portforward")
	transport, upgrader, transportErr := spdy.RoundTripperFor(c.config)
	if err := errors.Join(urlErr, transportErr); err != nil {
		return nil, err
	}
	overWebSocket, err := portforward.NewSPDYOverWebsocketDialerForStreamingWithLogger(klog.Logger{}, target, c.config)
	if err != nil {
		return nil, err
	}
	overSPDY := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, target)
	dialer := portforward.NewFallbackDialerForStreaming(overSPDY, overWebSocket, func(error) bool { return true })

	// The dialers accept no context.
	connected, failed := make(chan httpstream.Connection), make(chan error, 1)
	go func() {
		upgraded, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
		if err != nil {
			failed <- err
			return
		}
		select {
		case connected <- upgraded:
		case <-ctx.Done():
			_ = upgraded.Close()
		}
	}()
	select {
	case upgraded := <-connected:
		return upgraded, nil
	case err := <-failed:
		return nil, c.classifyStreamError(pod, "portforward", err)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (t podTunnel) Dial(ctx context.Context) (backend.Conn, error) {
	upgraded, err := t.upgrade(ctx)
	if err != nil {
		return nil, err
	}
	createStream := func(streamType string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, streamType)
		headers.Set(corev1.PortHeader, strconv.Itoa(int(t.port)))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return upgraded.CreateStream(headers)
	}
	errorStream, err := createStream(corev1.StreamTypeError)
	var data httpstream.Stream
	if err == nil {
		data, err = createStream(corev1.StreamTypeData)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("opening a stream to the port %d: %w", t.port, err), upgraded.Close())
	}
	waitForResult := sync.OnceValue(func() error {
		if message, _ := io.ReadAll(io.LimitReader(errorStream, maxStreamErrorBytes)); len(message) > 0 {
			return errors.New(t.connection.quote(string(message), nil))
		}
		return io.EOF
	})
	go waitForResult() //nolint:errcheck // an unread stream would block the other
	return podConn{upgraded: upgraded, data: data, address: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(t.port)}, waitForResult: waitForResult}, nil
}

func (podTunnel) Close() error { return nil }

// A podConn is a [backend.Conn].
type podConn struct {
	upgraded httpstream.Connection
	data     httpstream.Stream
	// address is the address that the kubelet connects to, inside the pod.
	address net.Addr
	// waitForResult returns the kubelet's error, or io.EOF.
	waitForResult func() error
}

func (c podConn) Read(p []byte) (int, error) {
	n, err := c.data.Read(p)
	if errors.Is(err, io.EOF) {
		err = c.waitForResult()
	}
	return n, err
}

func (c podConn) Write(p []byte) (int, error)    { return c.data.Write(p) }
func (c podConn) CloseWrite() error              { return c.data.Close() }
func (c podConn) Close() error                   { return c.upgraded.Close() }
func (podConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (c podConn) RemoteAddr() net.Addr           { return c.address }
func (podConn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (podConn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (podConn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
