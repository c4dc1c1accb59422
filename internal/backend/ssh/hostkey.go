package ssh

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/adrg/xdg"
	"github.com/moby/sys/atomicwriter"
	"golang.org/x/crypto/ssh"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A PublicKey is a host key.
type PublicKey = ssh.PublicKey

// ErrKeyMismatch is wrapped if a host presents a key other than the pinned one.
var ErrKeyMismatch = errors.New("the host key is not the one that was pinned")

// FormatKeyName returns the [Host] KeyName of a lease's own machine.
func FormatKeyName(l lease.Lease) string { return fmt.Sprintf("%s-%s", l.ID, l.Nonce) }

// ParsePublicKey returns the key in a .pub file, or nil.
func ParsePublicKey(content string) PublicKey {
	key, _, _, _, _ := ssh.ParseAuthorizedKey([]byte(content)) //nolint:dogsled // the key is nil on an error
	return key
}

// ScanKey returns the key of the server behind a tunnel, without logging in.
func ScanKey(ctx context.Context, tunnel backend.Tunnel) (key PublicKey, _ error) {
	conn, err := tunnel.Dial(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	keys := make(chan PublicKey, 1)
	_, _, _, err = ssh.NewClientConn(conn, "", &ssh.ClientConfig{HostKeyCallback: func(_ string, _ net.Addr, key PublicKey) error { //nolint:dogsled // it always fails
		keys <- key
		return errors.New("no login is needed")
	}})
	if len(keys) == 0 {
		return nil, errors.New(backend.Quote(err.Error()))
	}
	return <-keys, nil
}

func (h Host) keyAlias() string { return url.QueryEscape(h.KeyName) }

func (h Host) keyFile() string {
	return filepath.Join(xdg.StateHome, diagnostic.Program, "known_hosts", h.keyAlias())
}

// HasPinnedKey reports whether any key is pinned for the host.
func (h Host) HasPinnedKey() bool {
	info, err := os.Stat(h.keyFile())
	return err == nil && info.Size() > 0
}

// IsPinned reports whether key is pinned for the host.
func (h Host) IsPinned(key PublicKey) bool {
	content, _ := os.ReadFile(h.keyFile()) // a missing file pins nothing
	return bytes.Contains(content, ssh.MarshalAuthorizedKey(key))
}

// PinKey replaces the host's pinned key.
func (h Host) PinKey(key PublicKey) error {
	if err := h.createKeyFile(); err != nil {
		return err
	}
	return atomicwriter.WriteFile(h.keyFile(), fmt.Appendf(nil, "%s %s", h.keyAlias(), ssh.MarshalAuthorizedKey(key)), 0o600)
}

// NewKeyMismatchError wraps [ErrKeyMismatch], and names the file to delete.
func (h Host) NewKeyMismatchError() error {
	return fmt.Errorf("%w, so another machine may be responding as %s. If the key was changed intentionally, delete %s",
		ErrKeyMismatch, h.Address, h.keyFile())
}

// createKeyFile must run before ssh, which continues without pinning if it cannot write the file.
func (h Host) createKeyFile() error {
	err := os.MkdirAll(filepath.Dir(h.keyFile()), 0o700)
	if err == nil {
		var file *os.File
		if file, err = os.OpenFile(h.keyFile(), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
			return file.Close()
		}
	}
	return fmt.Errorf("the host key cannot be pinned; set XDG_STATE_HOME to a writable directory: %w", err)
}

func (h Host) listPinningOptions(strictChecking string) []string {
	return []string{
		"StrictHostKeyChecking=" + strictChecking, "HostKeyAlias=" + h.keyAlias(), "CheckHostIP=no", "UpdateHostKeys=no",
		"UserKnownHostsFile=" + quotePath(strings.ReplaceAll(h.keyFile(), "%", "%%")), "GlobalKnownHostsFile=" + os.DevNull,
	}
}
