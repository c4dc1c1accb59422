package pgenv

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// Round robin moves a client between connections, which exposes any reliance on session state.
const bouncerConfig = `[databases]
* = host=127.0.0.1 port=%s

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 4
max_client_conn = 500
server_round_robin = 1
server_login_retry = 1
`

// A Bouncer is PgBouncer in transaction mode, with four connections to each database of a Server.
type Bouncer struct {
	server  *Server
	workDir *workDirectory
	port    string
	daemon  *env.Daemon
}

// NewBouncer starts PgBouncer for one test.
func (s *Server) NewBouncer(tb testing.TB) *Bouncer {
	tb.Helper()
	bouncer, err := s.StartBouncer()
	return env.BindToTest(tb, bouncer, err)
}

// StartBouncer starts PgBouncer as a proxy for the server.
func (s *Server) StartBouncer() (*Bouncer, error) {
	workDir, err := newWorkDirectory()
	if err != nil {
		return nil, err
	}
	b := &Bouncer{server: s, workDir: workDir}
	if err := b.start(); err != nil {
		return nil, errors.Join(err, b.Stop())
	}
	return b, nil
}

func (b *Bouncer) start() (err error) {
	b.port, err = env.FindFreePort()
	err = errors.Join(err,
		b.workDir.writeFile("pgbouncer.ini", fmt.Sprintf(bouncerConfig, b.server.port, b.port)),
		b.workDir.writeFile("users", fmt.Sprintf("%q %q\n", User, b.server.Password)))
	if err != nil {
		return err
	}
	pgbouncer, err := b.workDir.newCommand("pgbouncer", "pgbouncer.ini")
	if err != nil {
		return err
	}
	if b.daemon, err = env.StartDaemon("pgbouncer", b.workDir.dir, pgbouncer, syscall.SIGKILL); err != nil {
		return err
	}
	return b.daemon.WaitUntil(newConnectionCheck(b.URL(b.server.formatURL("postgres"))))
}

// URL converts the URL of one of the server's databases into one that connects through PgBouncer.
func (b *Bouncer) URL(databaseURL string) string {
	return strings.Replace(databaseURL, b.server.Addr(), "127.0.0.1:"+b.port, 1)
}

// Stop terminates PgBouncer and removes its files.
func (b *Bouncer) Stop() error {
	if b.daemon != nil {
		b.daemon.Stop()
	}
	return os.RemoveAll(b.workDir.dir)
}

// Logs returns the end of PgBouncer's log.
func (b *Bouncer) Logs() string { return b.daemon.Logs() }
