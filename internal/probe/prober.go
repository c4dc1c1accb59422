package probe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/remote"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/ssh"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const probeConnectTimeout = 30 * time.Second

// A prober checks a wait_for condition. Its errors are [engine.BusyError] or [engine.TransientError] if another attempt may succeed.
type prober struct {
	lease.Probe
	connection backend.Connection
	// tunnel is retained between attempts, since opening one may require a login and a new token.
	tunnel backend.Tunnel
}

func (p *prober) check(ctx context.Context, result engine.Result) error {
	if p.Port != 0 {
		if err := p.checkPort(ctx, result); err != nil {
			return fmt.Errorf("port %d did not respond: %w", p.Port, err)
		}
	}
	if len(p.Command) > 0 {
		if err := p.checkCommand(ctx, result); err != nil {
			return fmt.Errorf("the command did not succeed: %w", err)
		}
	}
	return nil
}

func (p *prober) usesSSHLogin() bool {
	_, found := p.connection.(ssh.HostFinder)
	return found
}

func (p *prober) checkPort(ctx context.Context, result engine.Result) error {
	if _, isDirect := p.tunnel.(backend.DirectTunnel); isDirect || p.tunnel == nil { // an address may have changed
		tunnel, err := p.openTunnel(ctx, result)
		if err != nil {
			return err
		}
		p.tunnel = tunnel
	}
	dialCtx, cancel := context.WithTimeout(ctx, probeConnectTimeout)
	defer cancel()
	conn, err := p.tunnel.Dial(dialCtx)
	if err != nil {
		p.close()
		return engine.MarkTransient(err)
	}
	defer func() { _ = conn.Close() }()
	if err := p.probeConnection(ctx, conn); err != nil {
		return engine.MarkTransient(err)
	}
	return nil
}

func (p *prober) probeConnection(ctx context.Context, conn net.Conn) error {
	if p.HTTPPath == "" {
		return CheckPort(ctx, conn)
	}
	path, err := ParsePath(p.HTTPPath)
	if err != nil {
		return err
	}
	return CheckHTTP(ctx, conn, path)
}

// openTunnel returns port-forward's tunnel, or the machine's own address where that tunnel needs a
// credential that the provider may lack: an SSH key for a guest, or the permission to forward to a pod.
func (p *prober) openTunnel(ctx context.Context, result engine.Result) (backend.Tunnel, error) {
	if !p.usesSSHLogin() {
		ctx, cancel := context.WithTimeout(ctx, probeConnectTimeout)
		defer cancel()
		tunnel, err := p.connection.OpenTunnel(ctx, backend.Login{Lease: result}, uint16(p.Port))
		if err != nil && ctx.Err() != nil {
			return nil, engine.MarkTransient(err)
		}
		if !errors.Is(err, backend.ErrTunnelDenied) {
			return tunnel, err
		}
	}
	if result.Machine.IPAddress == "" {
		return nil, engine.NewBusyError("the machine has no address")
	}
	return backend.DirectTunnel(net.JoinHostPort(result.Machine.IPAddress, strconv.Itoa(p.Port))), nil
}

// checkCommand discards the command's output, which may contain a secret of the machine.
func (p *prober) checkCommand(ctx context.Context, result engine.Result) error {
	machine := remote.Machine{Executor: p.connection, Login: backend.Login{Lease: result}}
	if p.usesSSHLogin() {
		machine.Login.SSHOptions = []string{"BatchMode=yes"}
	}
	code, err := machine.Run(ctx, remote.NewSilentProcess(p.Command...), probeConnectTimeout)
	_, notStarted := errors.AsType[*remote.NotStartedError](err)
	switch {
	case err == nil && code != 0:
		return engine.NewBusyError("it exited with code %d; exec prints its output", code)
	case err == nil:
		return nil
	case !notStarted, p.usesSSHLogin() && errors.Is(err, diagnostic.ErrDenied):
		// A machine that is being set up may reboot, and sshd may start before the keys are installed.
		return engine.MarkTransient(err)
	}
	return err
}

func (p *prober) close() {
	if p.tunnel != nil {
		_ = p.tunnel.Close()
		p.tunnel = nil
	}
}
