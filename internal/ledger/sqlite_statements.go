package ledger

import (
	"context"
	"database/sql/driver"
	"errors"
)

// maxCachedStatements exceeds the number of fixed statements. Searches build additional statements dynamically.
const maxCachedStatements = 64

// A cachingConnector returns connections that parse each statement once. Parsing a lease's query is
// slower than running it, and sql.DB.Prepare would wait for the only connection during a transaction.
type cachingConnector struct{ driver.Connector }

type sqliteConnection interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
	driver.SessionResetter
	driver.Validator
}

type sqliteStatement interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

func (c cachingConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return cachingConnection{conn.(sqliteConnection), map[string]sqliteStatement{}}, nil //nolint:forcetypeassert // every test depends on it
}

// A cachingConnection requires that a query's rows are closed before the same query runs again.
type cachingConnection struct {
	sqliteConnection
	statements map[string]sqliteStatement
}

// getStatement returns nil for a statement that is not cached, such as a migration, which has no parameters.
func (c cachingConnection) getStatement(query string, args []driver.NamedValue) sqliteStatement {
	if c.statements[query] == nil && len(args) > 0 && len(c.statements) < maxCachedStatements {
		if prepared, err := c.Prepare(query); err == nil { // otherwise running it reports the error
			c.statements[query], _ = prepared.(sqliteStatement)
		}
	}
	return c.statements[query]
}

func (c cachingConnection) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if statement := c.getStatement(query, args); statement != nil {
		return statement.ExecContext(ctx, args)
	}
	return c.sqliteConnection.ExecContext(ctx, query, args)
}

func (c cachingConnection) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if statement := c.getStatement(query, args); statement != nil {
		return statement.QueryContext(ctx, args)
	}
	return c.sqliteConnection.QueryContext(ctx, query, args)
}

func (c cachingConnection) Close() (err error) {
	for _, statement := range c.statements {
		err = errors.Join(err, statement.Close())
	}
	return errors.Join(err, c.sqliteConnection.Close())
}
