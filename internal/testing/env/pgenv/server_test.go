package pgenv

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

var shared = env.NewShared(func() (*Server, error) { return Start() })

func TestMain(m *testing.M) { env.Main(m, shared) }

func openConnection(t *testing.T, databaseURL string) *pgconn.PgConn {
	t.Helper()
	conn, err := pgconn.Connect(t.Context(), databaseURL)
	env.Check(t, err)
	t.Cleanup(func() { _ = conn.Close(t.Context()) })
	return conn
}

func queryValue(t *testing.T, conn *pgconn.PgConn, sql string) string {
	t.Helper()
	results, err := conn.Exec(t.Context(), sql).ReadAll()
	env.Check(t, err)
	return string(results[0].Rows[0][0])
}

func TestServer_RequiresPassword(t *testing.T) {
	t.Parallel()
	s := shared.Get(t)
	err := newConnectionCheck(strings.Replace(s.NewDatabase(t), s.Password, "wrong", 1))(t.Context())
	if err == nil || !strings.Contains(err.Error(), "28P01") {
		t.Errorf("an incorrect password returned %v", err)
	}
}

func TestKill_PreservesDurableCommit(t *testing.T) {
	t.Parallel()
	s := New(t, "synchronous_commit=off")
	databaseURL := s.NewDatabase(t)
	conn := openConnection(t, databaseURL)
	if actual := queryValue(t, conn, "SHOW synchronous_commit"); actual != "off" {
		t.Errorf("synchronous_commit is %s", actual)
	}
	env.Check(t, executeSQL(t.Context(), databaseURL, "SET synchronous_commit = on; CREATE TABLE t AS SELECT 7"))
	env.Check(t, s.Kill())
	if conn.Ping(t.Context()) == nil || newConnectionCheck(databaseURL)(t.Context()) == nil {
		t.Error("the server still responds")
	}
	env.Check(t, s.Restart())
	if actual := queryValue(t, openConnection(t, databaseURL), "TABLE t"); actual != "7" || !strings.Contains(s.Logs(), "automatic recovery") {
		t.Errorf("read %s, expected 7 after crash recovery", actual)
	}
}

func TestBouncer_SharesConnection(t *testing.T) {
	t.Parallel()
	s := shared.Get(t)
	databaseURL := s.NewBouncer(t).URL(s.NewDatabase(t))
	backends := map[string]bool{}
	for range 5 {
		backends[queryValue(t, openConnection(t, databaseURL), "SELECT pg_backend_pid()")] = true
	}
	if len(backends) == 5 {
		t.Error("each of five open clients has a separate server connection")
	}
}

func TestCommitProxy_AppliesUnacknowledgedCommit(t *testing.T) {
	t.Parallel()
	s := shared.Get(t)
	databaseURL, proxy := s.NewDatabase(t), s.NewCommitProxy(t)
	env.Check(t, executeSQL(t.Context(), proxy.URL(databaseURL), "BEGIN; CREATE TABLE t (n int); COMMIT"))
	proxy.DropAck(2)
	for i, isAckDropped := range []bool{false, true, false} {
		if err := executeSQL(t.Context(), proxy.URL(databaseURL), "BEGIN; INSERT INTO t VALUES (1); COMMIT"); (err != nil) != isAckDropped {
			t.Errorf("commit %d returned %v", i+1, err)
		}
	}
	commitCount, droppedCount := proxy.CountCommits()
	if rowCount := queryValue(t, openConnection(t, databaseURL), "SELECT count(*) FROM t"); rowCount != "3" || commitCount != 4 || droppedCount != 1 {
		t.Errorf("%s rows, %d commits, %d dropped; expected 3, 4 and 1", rowCount, commitCount, droppedCount)
	}
}
