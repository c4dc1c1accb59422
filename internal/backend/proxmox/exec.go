package proxmox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/hashicorp/go-hclog"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/ssh"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

var _ ssh.HostFinder = (*cluster)(nil)

// Exec implements [backend.Executor]. The API cannot stream to a guest, so it connects to the guest's
// address, where the pinned host key distinguishes the lease's guest from a later guest at that address.
func (c *cluster) Exec(ctx context.Context, login backend.Login, p backend.Process) (int, error) {
	host, err := c.FindSSHHost(ctx, login)
	if err != nil {
		return 0, err
	}
	code, err := host.Run(ctx, p)
	return code, c.handleLoginError(ctx, login, host, err)
}

// ExecTraits implements [backend.Executor].
func (*cluster) ExecTraits() backend.ExecTraits { return backend.ExecTraits{} }

// OpenTunnel implements [backend.TunnelOpener].
func (c *cluster) OpenTunnel(ctx context.Context, login backend.Login, port uint16) (backend.Tunnel, error) {
	host, err := c.FindSSHHost(ctx, login)
	if err != nil {
		return nil, err
	}
	tunnel, err := host.OpenTunnel(ctx, fmt.Sprintf("localhost:%d", port))
	return tunnel, c.handleLoginError(ctx, login, host, err)
}

// FindSSHHost implements [ssh.HostFinder]. It pins the key that the guest agent reads, if none is pinned yet.
func (c *cluster) FindSSHHost(ctx context.Context, login backend.Login) (ssh.Host, error) {
	l, m := login.Lease, login.Lease.Machine
	if m.IPAddress == "" {
		if m.Stopped || m.Terminal {
			return ssh.Host{}, fmt.Errorf("the %s cannot be reached: %s", c.kind.noun, m.NotReadyReason)
		}
		return ssh.Host{}, engine.NewBusyError("the %s has no address: %s", c.kind.noun, m.NotReadyReason)
	}
	var user string
	_ = json.Unmarshal(m.Outputs[OutputSSHUser], &user) // if user is empty, ssh's configuration selects the user
	host := ssh.Host{Address: m.IPAddress, User: cmp.Or(login.User, user), Options: login.SSHOptions, KeyName: ssh.FormatKeyName(l.Lease)}
	if !host.HasPinnedKey() {
		if key := c.readHostKey(ctx, *m); key != nil {
			return host, host.PinKey(key)
		}
	}
	return host, nil
}

func (c *cluster) handleLoginError(ctx context.Context, login backend.Login, host ssh.Host, err error) error {
	if errors.Is(err, diagnostic.ErrDenied) {
		return fmt.Errorf("%w Check --user, and that the guest has a key of your ssh agent or of --ssh-option IdentityFile=PATH", err)
	}
	if errors.Is(err, ssh.ErrKeyMismatch) {
		// The agent is authoritative, and cloud-init replaces a template's key after the agent has started.
		if key := c.readHostKey(ctx, *login.Lease.Machine); key != nil && !host.IsPinned(key) {
			return cmp.Or(host.PinKey(key), engine.NewBusyError("the guest agent reports a new host key"))
		}
	}
	return err
}

// readHostKey returns nil unless the guest is a VM whose agent runs, and the credential may read its files.
func (c *cluster) readHostKey(ctx context.Context, m lease.Machine) ssh.PublicKey {
	vmid, err := strconv.Atoi(m.NativeID)
	if c.kind != qemu || err != nil {
		return nil
	}
	vm := &guest{guestRef: guestRef{kind: c.kind, node: string(m.Location), vmid: number(vmid)}, api: c.api}
	file, err := queryAgent[struct {
		Content string `json:"content"`
	}](ctx, vm, "reading the SSH host key of "+vm.String(), "/agent/file-read?file=%2Fetc%2Fssh%2Fssh_host_ed25519_key.pub")
	if err != nil {
		hclog.FromContext(ctx).Debug("the guest agent did not provide the host key", "error", err.Error())
		return nil
	}
	return ssh.ParsePublicKey(file.Content)
}
