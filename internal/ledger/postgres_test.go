package ledger

import (
	"context"
	"errors"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/util/cert"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/pgenv"
)

func replaceCredentials(t *testing.T, database, user, password string) string {
	u, err := url.Parse(database)
	env.Must(t, err)
	u.User = url.UserPassword(user, password)
	return u.String()
}

func getDatabaseName(t *testing.T, database string) string {
	u, err := url.Parse(database)
	env.Must(t, err)
	return strings.TrimPrefix(u.Path, "/")
}

func TestOpen_ReadsPGVariables(t *testing.T) {
	database := newDatabase(t)
	u, err := url.Parse(database)
	env.Must(t, err)
	for name, value := range map[string]string{
		"PGHOST": u.Hostname(), "PGPORT": u.Port(), "PGDATABASE": u.Path[1:], "PGSSLMODE": "disable",
		"PGUSER": pgenv.User, "PGPASSWORD": server.Get(t).Password,
	} {
		t.Setenv(name, value)
	}
	record := commitLease(t, openLedger(t, "postgres://"), newLease(1))
	for _, source := range []string{database, openLedger(t, database).source.String(), "PostgreSQL://" + u.Path + "/\n"} {
		readLease(t, openLedger(t, source), record.ID)
	}
	t.Setenv("PGSSLMODE", "require")
	if err := openLedger(t, "postgres://").Check(t.Context()); err == nil || !strings.Contains(err.Error(), "TLS") {
		t.Errorf("PGSSLMODE=require on a server without TLS: error = %v, expected a TLS error", err)
	}
	t.Setenv("PGSSLMODE", "sometimes")
	assertLedgerRefused(t, "postgres://", "sslmode")
}

func TestOpen_VerifiesServerCertificate(t *testing.T) {
	t.Parallel()
	buildTLSQuery := func(certificate []byte) string {
		path := filepath.Join(t.TempDir(), "root.crt")
		env.Must(t, os.WriteFile(path, certificate, 0o600))
		return "?sslmode=verify-full&sslrootcert=" + url.QueryEscape(path)
	}
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	env.Must(t, err)
	otherCertificate, _, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	env.Must(t, err)
	tlsServer := pgenv.New(t)
	env.Must(t, tlsServer.UseTLS(certificate, key))
	database, _, _ := strings.Cut(tlsServer.NewDatabase(t), "?")

	l := openLedger(t, database+buildTLSQuery(certificate))
	readLease(t, l, commitLease(t, l, newLease(1)).ID)
	var encrypted bool
	env.Must(t, getDB(t, l).QueryRowContext(t.Context(), "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").Scan(&encrypted))
	if !encrypted {
		t.Error("the connection is not encrypted")
	}
	if err := openLedger(t, database+buildTLSQuery(otherCertificate)).Check(t.Context()); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("sslrootcert of another authority: error = %v, expected a certificate error", err)
	}
}

func TestCommit_IsDurableWithAsynchronousDefault(t *testing.T) {
	t.Parallel()
	// An asynchronous commit remains in the server's memory until its WAL writer runs.
	pg := pgenv.New(t, "synchronous_commit=off", "wal_writer_delay=10s")
	l := openLedger(t, pg.NewDatabase(t))
	record := newLease(1)
	for range 5 {
		record = commitLease(t, l, record)
	}
	env.Must(t, pg.Kill())
	if _, err := l.Get(t.Context(), record.ID); !isTransient(err) {
		t.Errorf("Get from a killed server = %v, expected a transient error", err)
	}
	if err := tryCommitLease(t, l, record); !isTransient(err) {
		t.Errorf("Commit on a killed server = %v, expected a transient error", err)
	}
	env.Must(t, pg.Restart())
	env.Must(t, env.WaitUntil(func(ctx context.Context) error { _, err := l.Now(ctx); return err }))
	if actual := readLease(t, l, record.ID).Revision; actual != record.Revision {
		t.Fatalf("revision %d was persisted, but %d was acknowledged", actual, record.Revision)
	}
	commitLease(t, l, record)
}

func TestCommit_ReportsLostAcknowledgementAsTransient(t *testing.T) {
	t.Parallel()
	proxy := server.Get(t).NewCommitProxy(t)
	l, record := openLedger(t, proxy.URL(newDatabase(t))), newLease(1)
	for _, commit := range []string{"migration", "commit"} {
		proxy.DropAck(1)
		if err := tryCommitLease(t, l, record); !isTransient(err) {
			t.Fatalf("the %s's acknowledgement was lost: error = %v, expected a transient error", commit, err)
		}
	}
	assertErrorIs(t, tryCommitLease(t, l, record), engine.ErrStale)
	if _, droppedCount := proxy.CountCommits(); droppedCount != 2 || len(readHistory(t, l, record.ID)) != 1 {
		t.Errorf("%d acknowledgements were dropped and the history is %v, expected 2 and one entry", droppedCount, readHistory(t, l, record.ID))
	}
}

func TestOpen_ReportsErrorsWithoutPassword(t *testing.T) {
	t.Parallel()
	const secret = "s3cr3t/p@ss w0rd"
	database, actualPassword := newDatabase(t), server.Get(t).Password
	closedPort, err := env.FindFreePort()
	env.Must(t, err)
	for name, testCase := range map[string]struct {
		source, text     string
		isTransientError bool
	}{
		"an unreachable server":              {replaceCredentials(t, "postgres://127.0.0.1:"+closedPort+"/db", "ann", secret), "refused", true},
		"an incorrect password":              {replaceCredentials(t, database, pgenv.User, secret), "password authentication failed", false},
		"an incorrect password in the query": {database + "&password=s3cr3t", "password authentication failed", false},
		"a missing database":                 {strings.Replace(database, "/test_", "/absent_", 1), "does not exist", false},
		"an invalid setting":                 {database + "&connect_timeout=soon&sslpassword=s3cr3t", "invalid", false},
	} {
		_, err := openLedger(t, testCase.source).Get(t.Context(), newLease(1).ID)
		if err == nil || !strings.Contains(err.Error(), testCase.text) || isTransient(err) != testCase.isTransientError ||
			strings.Contains(err.Error(), "s3cr3t") || strings.Contains(err.Error(), actualPassword) {
			t.Errorf("%s: error = %v (transient: %t)", name, err, isTransient(err))
		}
	}
}

func TestRole_RequiresOnlyDocumentedPrivileges(t *testing.T) {
	t.Parallel()
	database := newDatabase(t)
	role := "runner_" + getDatabaseName(t, database)
	owner, runner := openLedger(t, database), openLedger(t, replaceCredentials(t, database, role, "p@ss/word"))
	executeSQL(t, openLedger(t, newDatabase(t)), "CREATE ROLE "+role+" LOGIN PASSWORD 'p@ss/word'")
	assertPermanentError(t, runner.CheckWritable(t.Context()), "may not create tables")
	assertPermanentError(t, runner.Check(t.Context()), "permission denied")

	env.Must(t, owner.Check(t.Context()))
	err := runner.Check(t.Context())
	if assertPermanentError(t, err, "permission denied"); strings.Contains(err.Error(), "corrupt") {
		t.Errorf("a missing privilege is reported as corruption: %v", err)
	}
	executeSQL(t, owner, "GRANT SELECT ON crabbox_format, crabbox_leases, crabbox_history TO "+role)
	env.Must(t, runner.Check(t.Context()))
	assertPermanentError(t, runner.CheckWritable(t.Context()), "needs INSERT and UPDATE")

	executeSQL(t, owner, "GRANT INSERT, UPDATE ON crabbox_leases TO "+role+"; GRANT INSERT ON crabbox_history TO "+role)
	assertPermanentError(t, runner.CheckWritable(t.Context()), "migrate")
	_, _, err = owner.Migrate(t.Context())
	env.Must(t, err)
	env.Must(t, runner.CheckWritable(t.Context()))
	commitLease(t, runner, commitLease(t, runner, newLease(1)))
	assertPermanentError(t, openLedger(t, database+"&default_transaction_read_only=on").CheckWritable(t.Context()), "read-only")
}

func TestLookup_ReportsConnectTimeoutAsLedgerError(t *testing.T) {
	t.Parallel()
	unresponsiveListener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	env.Must(t, err)
	defer func() { env.Must(t, unresponsiveListener.Close()) }()
	eng := engine.New(engine.Config{Ledger: openLedger(t, "postgres://ann@"+unresponsiveListener.Addr().String()+"/db?sslmode=disable&connect_timeout=1")})
	_, err = eng.Lookup(t.Context(), newLease(1).ID)
	if failure, ok := errors.AsType[*diagnostic.Error](err); !ok || failure.Code != diagnostic.CodeLedger || !isTransient(err) {
		t.Errorf("error = %v, expected a transient %s", err, diagnostic.CodeLedger)
	}
}
