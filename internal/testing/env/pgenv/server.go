// Package pgenv runs a real PostgreSQL server on 127.0.0.1, and two proxies for it:
// PgBouncer, and a proxy that drops the acknowledgement of a commit.
package pgenv

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// User is the server's superuser, and the user in every URL.
const User = "crabbox"

// A Server is a running PostgreSQL. Kill, Restart and Stop must not overlap.
type Server struct {
	// Password is User's. The server accepts no connection without it.
	Password string

	workDir       *workDirectory
	port          string
	settings      []string
	daemon        *env.Daemon
	databaseCount atomic.Int32
}

// New starts a server for one test.
func New(tb testing.TB, settings ...string) *Server {
	tb.Helper()
	server, err := Start(settings...)
	return env.BindToTest(tb, server, err)
}

// Start starts a server with the given settings, such as "synchronous_commit=off".
// By default fsync is off, which loses nothing when only the server is killed.
func Start(settings ...string) (*Server, error) {
	port, err := env.FindFreePort()
	if err != nil {
		return nil, err
	}
	workDir, err := newWorkDirectory()
	if err != nil {
		return nil, err
	}
	s := &Server{Password: rand.Text(), workDir: workDir, port: port, settings: settings}
	if err = s.initialize(); err == nil {
		err = s.Restart()
	}
	if err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	return s, nil
}

func (s *Server) initialize() error {
	if err := s.workDir.writeFile("password", s.Password); err != nil {
		return err
	}
	initdb, err := s.workDir.newCommand("initdb", "--pgdata=data", "--username="+User, "--pwfile=password",
		"--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync")
	if err != nil {
		return err
	}
	initdb.Env = env.Environ(s.workDir.dir, "TZ=GMT")
	if output, err := initdb.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, output)
	}
	return nil
}

// Restart starts the server on the same port and data, after stopping it if it is running.
func (s *Server) Restart() error {
	if s.daemon != nil {
		s.daemon.Stop()
	}
	args := []string{"-D", filepath.Join(s.workDir.dir, "data"), "-h", "127.0.0.1", "-p", s.port, "-k", "", "-F",
		"--max_connections=300", "--dynamic_shared_memory_type=mmap"}
	for _, setting := range s.settings {
		args = append(args, "-c", setting)
	}
	postgres, err := s.workDir.newCommand("postgres", args...)
	if err != nil {
		return err
	}
	daemon, err := env.StartDaemon("postgres", s.workDir.dir, postgres, syscall.SIGINT)
	if err != nil {
		return err
	}
	s.daemon = daemon
	return daemon.WaitUntil(newConnectionCheck(s.formatURL("postgres")))
}

// UseTLS restarts the server with a certificate and its key, both in PEM.
func (s *Server) UseTLS(certificate, key []byte) error {
	s.settings = append(s.settings, "ssl=on")
	if err := errors.Join(s.workDir.writeFile("data/server.crt", string(certificate)), s.workDir.writeFile("data/server.key", string(key))); err != nil {
		return err
	}
	return s.Restart()
}

// Stop terminates the server and removes its files.
func (s *Server) Stop() error {
	if s.daemon != nil {
		s.daemon.Stop()
	}
	return os.RemoveAll(s.workDir.dir)
}

// Logs returns the end of the server's log.
func (s *Server) Logs() string { return s.daemon.Logs() }

// Addr returns 127.0.0.1:PORT.
func (s *Server) Addr() string { return "127.0.0.1:" + s.port }

// NewDatabase is CreateDatabase for a test.
func (s *Server) NewDatabase(tb testing.TB) string {
	tb.Helper()
	databaseURL, err := s.CreateDatabase()
	env.Check(tb, err)
	return databaseURL
}

// CreateDatabase creates an empty database and returns its URL, which contains the password.
func (s *Server) CreateDatabase() (string, error) {
	name := fmt.Sprint("test_", s.databaseCount.Add(1))
	return s.formatURL(name), executeSQL(context.Background(), s.formatURL("postgres"), "CREATE DATABASE "+name)
}

func (s *Server) formatURL(database string) string {
	return fmt.Sprintf("postgres://%s@%s/%s?sslmode=disable", url.UserPassword(User, s.Password), s.Addr(), database)
}

func newConnectionCheck(databaseURL string) func(context.Context) error {
	return func(ctx context.Context) error { return executeSQL(ctx, databaseURL, "SELECT 1") }
}

func executeSQL(ctx context.Context, databaseURL, sql string) error {
	conn, err := pgconn.Connect(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	return conn.Exec(ctx, sql).Close()
}
