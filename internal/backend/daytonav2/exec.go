package daytonav2

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/ssh"
)

// Exec implements [backend.Executor].
func (c *connection) Exec(ctx context.Context, login backend.Login, p backend.Process) (int, error) {
	gateway, err := c.getGateway(ctx, login)
	if err != nil {
		return 0, err
	}
	return common.Run(ctx, gateway, p)
}

// ExecTraits implements [backend.Executor].
func (*connection) ExecTraits() backend.ExecTraits { return backend.ExecTraits{} }

// OpenTunnel implements [backend.TunnelOpener].
func (c *connection) OpenTunnel(ctx context.Context, login backend.Login, port uint16) (backend.Tunnel, error) {
	gateway, err := c.getGateway(ctx, login)
	if err != nil {
		return nil, err
	}
	return common.OpenTunnel(ctx, gateway, port)
}

// getGateway creates a token that allows only SSH to this sandbox. It cannot be revoked.
func (c *connection) getGateway(ctx context.Context, login backend.Login) (ssh.Host, error) {
	if err := common.CheckLogin(login); err != nil {
		return ssh.Host{}, err
	}
	id := login.Lease.Machine.Identity[identityKey]
	s, err := c.getSandbox(ctx, id)
	if s == nil || s.GatewayHost == "" {
		return ssh.Host{}, cmp.Or(err, fmt.Errorf("the sandbox %s has no SSH gateway", id))
	}
	var token struct {
		Value string `json:"access_token"`
	}
	body := map[string]any{"operations": []string{"ssh"}, "ports": []int{}, "ttl_seconds": toSeconds(common.TokenLifetime)}
	if _, err := c.do(ctx, common.Request{Method: http.MethodPost, Path: buildSandboxPath(id) + "/access-token"}, body, &token); err != nil {
		return ssh.Host{}, fmt.Errorf("creating an SSH token: %w", err)
	}
	return common.NewGateway(s.GatewayHost, cmp.Or(s.GatewayPort, 22), id+"#"+token.Value, login), nil
}
