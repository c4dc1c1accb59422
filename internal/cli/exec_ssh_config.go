package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/remote"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/ssh"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const defaultSSHPort = 22

var sshConfigCommand = command{
	name: "ssh-config", operand: "REF...",
	summary: "Print ssh_config Host blocks for leases",
	description: `Prints one Host block for each lease, under its name and its ID, for ssh, scp, rsync, Ansible and
editors. Each block accepts only the machine's pinned host key. A Proxmox guest is reached at its
address. Any other machine must run sshd, and is reached through port-forward --stdio.` + referenceHelp,
	timeout: defaultConnectTimeout,
	setup:   setupSSHConfig,
}

// aliasSyntaxPattern matches the characters that are invalid in a host name that ssh, scp and rsync all accept.
var aliasSyntaxPattern = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

type sshHostBlock struct {
	LeaseID lease.ID `json:"lease_id"`
	Aliases []string `json:"aliases"`
	Config  string   `json:"config"`
}

type sshConfigReport struct {
	Hosts []sshHostBlock `json:"hosts"`
}

func (r sshConfigReport) write(w io.Writer) {
	for _, block := range r.Hosts {
		fmt.Fprintln(w, block.Config)
	}
}

func setupSSHConfig(cmd *cobra.Command) runFunc {
	var login backend.Login
	cmd.Flags().StringVarP(&login.User, "user", "u", "", "log in as this `USER`")
	cmd.Flags().StringArrayVar(&login.SSHOptions, "ssh-option", nil, "add `NAME=VALUE` to each block; may be repeated")
	port := cmd.Flags().Uint16("port", defaultSSHPort, "the `PORT` of the machine's sshd")
	cmd.Args = cobra.ArbitraryArgs
	return func(ctx context.Context, s *session) error {
		if len(s.args) == 0 || *port == 0 {
			return usagef("ssh-config requires one or more leases, and a --port from 1 to 65535")
		}
		var blocks []sshHostBlock
		for _, reference := range s.args {
			err := s.withTarget(ctx, reference, login, func(t *target) error {
				block, err := retryConnect(ctx, t, func(m machine, timeout time.Duration) (block sshHostBlock, _ error) {
					host, err := t.findSSHHost(ctx, m, *port, timeout)
					if err == nil {
						block = sshHostBlock{LeaseID: t.id, Aliases: listAliases(m.Login.Lease.Lease, blocks)}
						block.Config, err = host.FormatConfig(block.Aliases...)
					}
					return block, err
				})
				blocks = append(blocks, block)
				return t.addErrorCode(ctx, diagnostic.CodeConnectFailed, err)
			})
			if err != nil {
				return err
			}
		}
		return s.printReport(sshConfigReport{Hosts: blocks})
	}
}

// listAliases omits a name that an earlier block has, since ssh would use that block.
func listAliases(l lease.Lease, earlierBlocks []sshHostBlock) []string {
	name := strings.Trim(aliasSyntaxPattern.ReplaceAllString(string(l.Name), "-"), "-.")
	if name == "" || slices.ContainsFunc(earlierBlocks, func(block sshHostBlock) bool { return slices.Contains(block.Aliases, name) }) {
		return []string{string(l.ID)}
	}
	return []string{name, string(l.ID)}
}

// findSSHHost returns a host whose key is pinned.
func (t *target) findSSHHost(ctx context.Context, m machine, port uint16, timeout time.Duration) (ssh.Host, error) {
	finder, ok := m.connection.(ssh.HostFinder)
	if !ok {
		return t.findTunneledHost(ctx, m, port, timeout)
	}
	if port != defaultSSHPort {
		m.Login.SSHOptions = slices.Concat(m.Login.SSHOptions, []string{"Port=" + strconv.Itoa(int(port))})
	}
	// A login pins the key, or checks it, even if the user's key is then rejected.
	if _, err := m.Run(ctx, remote.NewSilentProcess("true"), timeout); err != nil && !errors.Is(err, diagnostic.ErrDenied) {
		return ssh.Host{}, err
	}
	host, err := finder.FindSSHHost(ctx, m.Login)
	if err == nil && !host.HasPinnedKey() {
		err = errors.New("ssh has not pinned the host key: check that --ssh-option neither redirects known hosts nor specifies a jump host that rejects the login")
	}
	return host, err
}

func (t *target) findTunneledHost(ctx context.Context, m machine, port uint16, timeout time.Duration) (ssh.Host, error) {
	host := ssh.Host{
		Address: string(t.id), User: m.Login.User, KeyName: ssh.FormatKeyName(m.Login.Lease.Lease),
		Options: slices.Concat(m.Login.SSHOptions, []string{"ProxyCommand=" + t.formatProxyCommand(port)}),
	}
	m.Login.User, m.Login.SSHOptions = "", nil // User and SSHOptions apply to the machine's sshd, and not to the tunnel
	tunnel, err := m.openTunnel(ctx, port, timeout)
	if err != nil {
		return host, err
	}
	defer func() { _ = tunnel.Close() }()
	scanCtx, cancel := context.WithTimeout(ctx, minAttemptTimeout)
	defer cancel()
	switch key, err := ssh.ScanKey(scanCtx, tunnel); {
	case err != nil:
		return host, fmt.Errorf("no SSH server responds on the machine's port %d: %w", port, err)
	case !host.HasPinnedKey():
		if err := host.PinKey(key); err != nil {
			return host, err
		}
	case !host.IsPinned(key):
		return host, host.NewKeyMismatchError()
	}
	if host.User == "" {
		host.User = m.readUserName(ctx, timeout)
	}
	return host, nil
}

// readUserName returns the user who runs commands on the machine, or "" to use ssh's default.
func (m machine) readUserName(ctx context.Context, timeout time.Duration) string {
	var output backend.Tail
	p := remote.NewSilentProcess("id", "-un")
	p.Out = &output
	if code, err := m.Run(ctx, p, timeout); code != 0 || err != nil {
		return ""
	}
	return output.String()
}

// formatProxyCommand passes --ledger only for a file ledger. A PostgreSQL URL may contain a password, and is read from the environment.
func (t *target) formatProxyCommand(port uint16) string {
	args := []string{cmp.Or(t.session.build.Executable, app.Name), portForwardName, "--stdio", string(t.id), strconv.Itoa(int(port))}
	if ledgerPath := t.app.Source.String(); filepath.IsAbs(ledgerPath) {
		args = append(args, "--ledger", ledgerPath)
	}
	commandLine := shellescape.QuoteCommand(args)
	if runtime.GOOS == "windows" {
		commandLine = `"` + strings.Join(args, `" "`) + `"`
	}
	return strings.ReplaceAll(commandLine, "%", "%%")
}
