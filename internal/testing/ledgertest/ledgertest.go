// Package ledgertest creates SQLite ledgers for tests.
package ledgertest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// CreateFile writes an empty ledger into directory and returns its path. It copies a template,
// because running the migrations uses more CPU time than most tests.
func CreateFile(tb testing.TB, directory string) string {
	tb.Helper()
	content, err := readTemplate()
	env.Must(tb, err)
	path := filepath.Join(directory, "ledger.db")
	env.Must(tb, os.WriteFile(path, content, 0o600))
	return path
}

var readTemplate = sync.OnceValues(func() ([]byte, error) {
	directory, err := os.MkdirTemp("", "crabbox-ledger-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(directory) }()
	path := filepath.Join(directory, "ledger.db")
	source, err := ledger.ParseSource(path)
	if err != nil {
		return nil, err
	}
	template := ledger.New(source, ledger.Options{})
	if err := errors.Join(template.Check(context.Background()), template.Close()); err != nil {
		return nil, err
	}
	return os.ReadFile(path)
})

// SavePolicy stores a policy, which must have an owner.
func SavePolicy(tb testing.TB, l *ledger.Ledger, policy lease.Policy) {
	tb.Helper()
	_, err := l.UpdatePolicy(context.Background(), policy.Project, func(stored *lease.Policy) error { *stored = policy; return nil })
	env.Must(tb, err)
}
