package docker

import (
	"testing"
	"time"
)

func TestNewTransport_ClosesIdleConnectionsBeforeGatewayDoes(t *testing.T) {
	for _, host := range []string{"tcp://127.0.0.1:1", "unix:///absent.sock"} {
		_, transport, err := newTransport(endpoint{host: host})
		if err != nil || transport.IdleConnTimeout != 3*time.Second {
			t.Errorf("%s: IdleConnTimeout = %s, error = %v", host, transport.IdleConnTimeout, err)
		}
	}
}
