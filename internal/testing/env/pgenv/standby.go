package pgenv

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// RequireStandby restarts the server so that each commit waits for a standby that never connects.
func (s *Server) RequireStandby(tb testing.TB) {
	tb.Helper()
	env.Check(tb, executeSQL(tb.Context(), s.formatURL("postgres"), "ALTER SYSTEM SET synchronous_standby_names = 'absent'"))
	env.Check(tb, s.Restart())
	// The setting takes effect shortly after the server accepts connections, when the checkpointer has read it.
	env.Check(tb, executeSQL(tb.Context(), s.formatURL("postgres"), "CHECKPOINT"))
}

// DropStandby unblocks waiting and later commits.
func (s *Server) DropStandby(tb testing.TB) {
	tb.Helper()
	env.Check(tb, executeSQL(tb.Context(), s.formatURL("postgres"), "ALTER SYSTEM RESET synchronous_standby_names"))
	env.Check(tb, executeSQL(tb.Context(), s.formatURL("postgres"), "SELECT pg_reload_conf()"))
}

// AwaitStandbyWait returns the ID of a transaction, other than excludedID, whose commit waits for the standby.
func (s *Server) AwaitStandbyWait(tb testing.TB, excludedID string) (transactionID string) {
	tb.Helper()
	env.Check(tb, env.WaitUntil(func(ctx context.Context) (err error) {
		conn, err := pgx.Connect(ctx, s.formatURL("postgres"))
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, conn.Close(ctx)) }()
		const query = "SELECT backend_xid::text FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND backend_xid::text <> $1"
		return conn.QueryRow(ctx, query, excludedID).Scan(&transactionID)
	}))
	return transactionID
}

// CancelStandbyWait cancels the next commit that waits for the standby, and returns its transaction's ID.
func (s *Server) CancelStandbyWait(tb testing.TB) (transactionID string) {
	tb.Helper()
	transactionID = s.AwaitStandbyWait(tb, "")
	cancelQuery := "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE backend_xid::text = '" + transactionID + "'"
	env.Check(tb, executeSQL(tb.Context(), s.formatURL("postgres"), cancelQuery))
	return transactionID
}
