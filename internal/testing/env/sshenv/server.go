// Package sshenv runs a real OpenSSH server on 127.0.0.1, with separate users, keys and home directory.
package sshenv

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// uid is the user ID of every user, inside the server's namespace.
const uid = 1000

// users differ only in name.
var users = []string{"crabbox", "daytona", "other", "root"}

const serverConfig = `ListenAddress 127.0.0.1:%s
HostKey "%[2]s/host_key"
AuthorizedKeysFile "%[2]s/authorized_keys"
PasswordAuthentication no
KbdInteractiveAuthentication no
# The default key exchange and cipher are several times slower.
KexAlgorithms curve25519-sha256
Ciphers aes128-gcm@openssh.com
StrictModes no
PrintMotd no
PidFile none
Subsystem sftp internal-sftp
`

const startScript = `for file in passwd group shadow nsswitch.conf; do "$1" mount --bind $file /etc/$file || exit; done
exec "$0" -D -e -f sshd_config`

// A Server is an sshd that is not listening until Start is called.
type Server struct {
	// Home is the initial working directory of sessions.
	Home string
	// Key is the path of an authorized private key.
	Key string

	tb               testing.TB
	dir, port        string
	userKey, hostKey ssh.Signer
	daemon           *env.Daemon
}

// New prepares a server for one test.
func New(tb testing.TB) *Server {
	tb.Helper()
	port, err := env.FindFreePort()
	env.Check(tb, err)
	s := &Server{tb: tb, dir: tb.TempDir(), Home: tb.TempDir(), port: port}
	s.userKey, s.hostKey = s.writeKey("user_key"), s.writeKey("host_key")
	s.Key = filepath.Join(s.dir, "user_key")

	var passwd strings.Builder
	for _, user := range users {
		fmt.Fprintf(&passwd, "%s:*:%d:%[2]d::%s:/bin/sh\n", user, uid, s.Home)
	}
	s.writeFile("passwd", passwd.String())
	s.writeFile("group", fmt.Sprintf("users:x:%d:\n", uid))
	s.writeFile("shadow", "")
	s.writeFile("nsswitch.conf", "passwd: files\ngroup: files\nshadow: files\n") // systemd's module would lock root
	s.Authorize("")
	s.writeFile("sshd_config", fmt.Sprintf(serverConfig, port, s.dir))
	tb.Cleanup(func() {
		if s.Stop(); tb.Failed() && s.daemon != nil {
			tb.Log(s.daemon.Logs())
		}
	})
	return s
}

func (s *Server) writeFile(name, content string) {
	s.tb.Helper()
	env.Check(s.tb, os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o700))
}

func (s *Server) writeKey(name string) ssh.Signer {
	s.tb.Helper()
	_, key, generateErr := ed25519.GenerateKey(nil)
	block, marshalErr := ssh.MarshalPrivateKey(key, "")
	signer, signerErr := ssh.NewSignerFromKey(key)
	env.Check(s.tb, errors.Join(generateErr, marshalErr, signerErr))
	s.writeFile(name, string(pem.EncodeToMemory(block)))
	return signer
}

// Start runs the server, and waits until a login succeeds.
func (s *Server) Start() *Server {
	s.tb.Helper()
	namespaces, err := newNamespaces()
	env.Check(s.tb, err)
	// The system's mount may reject an unprivileged user who has the capability.
	busybox := env.RequireTool(s.tb, "busybox-static")
	cmd := exec.CommandContext(context.Background(), "sh", "-c", startScript, env.RequireTool(s.tb, "sshd"), busybox)
	cmd.SysProcAttr = namespaces
	if s.daemon, err = env.StartDaemon("sshd", s.dir, cmd, syscall.SIGKILL); err != nil {
		env.Check(s.tb, fmt.Errorf("a private sshd is %w without user namespaces: %w", env.ErrUnavailable, err))
	}
	env.Check(s.tb, s.daemon.WaitUntil(func(context.Context) error {
		client, err := s.Login(users[0])
		if err != nil {
			return err
		}
		return client.Close()
	}))
	return s
}

// Authorize authorizes more keys, given as lines of an authorized_keys file.
func (s *Server) Authorize(keys string) {
	s.writeFile("authorized_keys", string(ssh.MarshalAuthorizedKey(s.userKey.PublicKey()))+keys)
}

// Stop terminates the server and all of its sessions.
func (s *Server) Stop() {
	if s.daemon != nil {
		s.daemon.Stop()
	}
}

// RestartWithNewHostKey restarts the server with a new host key, as if another machine had reused its address.
func (s *Server) RestartWithNewHostKey() {
	s.tb.Helper()
	s.Stop()
	s.hostKey = s.writeKey("host_key")
	s.Start()
}

// Port is the port on 127.0.0.1.
func (s *Server) Port() string { return s.port }

// HostKey returns the content of the host key's .pub file.
func (s *Server) HostKey() string { return string(ssh.MarshalAuthorizedKey(s.hostKey.PublicKey())) }

// Login connects from this process.
func (s *Server) Login(user string) (*ssh.Client, error) {
	return ssh.Dial("tcp", "127.0.0.1:"+s.port, &ssh.ClientConfig{
		User: user, Auth: []ssh.AuthMethod{ssh.PublicKeys(s.userKey)}, HostKeyCallback: ssh.FixedHostKey(s.hostKey.PublicKey()),
	})
}
