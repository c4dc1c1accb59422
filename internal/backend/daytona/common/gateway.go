package common

import (
	"context"
	"errors"
	"fmt"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/ssh"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// TokenLifetime need only cover the login: the gateway does not check a token again.
const TokenLifetime = 5 * time.Minute

// CheckLogin returns an error if a login to the sandbox is impossible.
func CheckLogin(login backend.Login) error {
	switch m := login.Lease.Machine; {
	case login.User != "":
		return errors.New("--user does not apply to Daytona, which logs in as the sandbox's user")
	case m.Stopped || m.Terminal:
		return errors.New(m.NotReadyReason)
	case !m.Ready:
		return engine.NewBusyError("%s", m.NotReadyReason)
	}
	return nil
}

// NewGateway returns an SSH gateway, whose user is the credential. Its key is pinned once for all leases.
func NewGateway(host string, port uint16, user string, login backend.Login) ssh.Host {
	return ssh.Host{
		Address: host, Port: port, User: user, UserIsSecret: true, KeyName: fmt.Sprintf("daytona-%s-%d", host, port), Options: login.SSHOptions,
	}
}

// Run runs a process through a gateway.
func Run(ctx context.Context, gateway ssh.Host, p backend.Process) (int, error) {
	if p.Terminal != nil {
		return gateway.Run(ctx, p)
	}
	return runWithStderr(ctx, gateway, p)
}

// OpenTunnel forwards to a port of the sandbox's localhost.
func OpenTunnel(ctx context.Context, gateway ssh.Host, port uint16) (backend.Tunnel, error) {
	tunnel, err := gateway.OpenTunnel(ctx, fmt.Sprintf("localhost:%d", port))
	if _, dropped := errors.AsType[*engine.TransientError](err); dropped {
		err = fmt.Errorf("%w: %w", ErrLoginRefused, err)
	}
	return tunnel, err
}
