package probe

import (
	"context"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/ssh"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A guestConnection panics on any call, such as one that would log in.
type guestConnection struct {
	backend.Connection
	ssh.HostFinder
}

type deniedConnection struct{ backend.Connection }

func (deniedConnection) OpenTunnel(context.Context, backend.Login, uint16) (backend.Tunnel, error) {
	return nil, backend.ErrTunnelDenied
}

func TestOpenTunnel_UsesMachineAddressWithoutCredential(t *testing.T) {
	for _, connection := range []backend.Connection{guestConnection{}, deniedConnection{}} {
		p := &prober{Probe: lease.Probe{Port: 22}, connection: connection}
		for ip, expected := range map[string]backend.Tunnel{
			"192.0.2.7": backend.DirectTunnel("192.0.2.7:22"), "2001:db8::7": backend.DirectTunnel("[2001:db8::7]:22"), "": nil,
		} {
			actual, err := p.openTunnel(t.Context(), engine.Result{Machine: &lease.Machine{IPAddress: ip}})
			if actual != expected || backend.IsTemporary(err) != (ip == "") {
				t.Errorf("%T, %q: tunnel = %v, error = %v", connection, ip, actual, err)
			}
		}
	}
}
