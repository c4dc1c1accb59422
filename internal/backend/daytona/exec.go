package daytona

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/go-hclog"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/ssh"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	revokeTimeout = 10 * time.Second
	// A concurrent exec's token revokes this one, so a login is retried after a random delay.
	maxLoginAttempts  = 5
	initialLoginDelay = 250 * time.Millisecond
)

// sshCommandPattern is never run: only the port, the token and the host are parsed from it.
var sshCommandPattern = regexp.MustCompile(`^ssh (?:-p (\d+) )?([^@\s]+)@(\S+)$`)

// sshAccess contains a credential in both of its fields.
type sshAccess struct {
	Token   string `json:"token"`
	Command string `json:"sshCommand"`
}

// Exec implements [backend.Executor].
func (c *connection) Exec(ctx context.Context, login backend.Login, p backend.Process) (int, error) {
	if p.Terminal != nil && len(p.Args) > 0 {
		return 0, errors.New("--tty does not apply to Daytona, which allocates a terminal only for a shell: run exec with no command")
	}
	return withGateway(ctx, c, login, func(gateway ssh.Host) (int, error) { return common.Run(ctx, gateway, p) })
}

// ExecTraits implements [backend.Executor].
func (*connection) ExecTraits() backend.ExecTraits { return backend.ExecTraits{} }

// OpenTunnel implements [backend.TunnelOpener]. The token is revoked as soon as ssh has logged in.
func (c *connection) OpenTunnel(ctx context.Context, login backend.Login, port uint16) (backend.Tunnel, error) {
	return withGateway(ctx, c, login, func(gateway ssh.Host) (backend.Tunnel, error) { return common.OpenTunnel(ctx, gateway, port) })
}

// withGateway calls logIn with a token for the sandbox's UUID, which is valid for no other sandbox.
// It retries with a new token after common.ErrLoginRefused.
func withGateway[T any](ctx context.Context, c *connection, login backend.Login, logIn func(ssh.Host) (T, error)) (zero T, _ error) {
	if err := common.CheckLogin(login); err != nil {
		return zero, err
	}
	path := buildSandboxPath(login.Lease.Machine.Identity[identityKey]) + "/ssh-access"
	delays := &backoff.ExponentialBackOff{InitialInterval: initialLoginDelay, RandomizationFactor: 1, Multiplier: 2, MaxInterval: time.Minute}
	return backoff.Retry(ctx, func() (T, error) {
		access, err := c.createToken(ctx, path)
		if err != nil {
			return zero, backoff.Permanent(fmt.Errorf("creating an SSH token: %w", err))
		}
		defer c.revokeToken(ctx, path, access.Token)
		gateway, err := access.parseGateway(login)
		if err != nil {
			return zero, backoff.Permanent(err)
		}
		result, err := logIn(gateway)
		if !errors.Is(err, common.ErrLoginRefused) {
			err = backoff.Permanent(err)
		}
		return result, err
	}, backoff.WithBackOff(delays), backoff.WithMaxTries(maxLoginAttempts))
}

// createToken continues briefly after ctx ends, since a token whose response is never read cannot be revoked.
func (c *connection) createToken(ctx context.Context, path string) (access sshAccess, err error) {
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(revokeTimeout/2, cancel) })()
	err = c.do(detached, common.Request{Method: http.MethodPost, Path: path, Query: url.Values{"expiresInMinutes": {fmt.Sprint(common.TokenLifetime.Minutes())}}}, &access)
	if err == nil && access.Token == "" { // revoking an empty token would revoke all tokens of the sandbox
		err = errors.New("the response has no token")
	}
	return access, err
}

func (c *connection) revokeToken(ctx context.Context, path, token string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), revokeTimeout)
	defer cancel()
	secrets := lease.Secrets{"token": token}
	err := c.do(ctx, common.Request{Method: http.MethodDelete, Path: path, Query: url.Values{"token": {token}}, Secrets: secrets}, new(struct{}))
	if err != nil && !isNotFound(err) {
		// The error of a request that received no response contains its URL, including the token.
		hclog.FromContext(ctx).Warn("the SSH token was not revoked, and expires within "+lease.FormatDuration(common.TokenLifetime),
			"error", secrets.Redact(err.Error()))
	}
}

func (a sshAccess) parseGateway(login backend.Login) (ssh.Host, error) {
	malformed := errors.New("the SSH command from Daytona is not of the form ssh [-p PORT] TOKEN@HOST")
	parts := sshCommandPattern.FindStringSubmatch(strings.TrimSpace(a.Command))
	if parts == nil || parts[2] != a.Token {
		return ssh.Host{}, malformed
	}
	port, err := strconv.ParseUint(cmp.Or(parts[1], "22"), 10, 16)
	if err != nil {
		return ssh.Host{}, malformed
	}
	return common.NewGateway(parts[3], uint16(port), a.Token, login), nil
}
