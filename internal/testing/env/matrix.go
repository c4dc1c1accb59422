package env

import (
	"os"
	"testing"
)

// IsFullMatrix reports whether every variant of each test runs, as under `make test-all`.
func IsFullMatrix() bool { return os.Getenv("CRABBOX_TEST_MATRIX") == "full" }

// RequireFullMatrix skips a slow test, or a further variant of one, outside the full matrix.
func RequireFullMatrix(tb testing.TB) {
	tb.Helper()
	if !IsFullMatrix() {
		tb.Skip("runs under `make test-all`, which sets CRABBOX_TEST_MATRIX=full")
	}
}

// SelectVariants returns all variants in the full matrix, and otherwise the first.
func SelectVariants[T any](variants ...T) []T {
	if IsFullMatrix() {
		return variants
	}
	return variants[:1]
}

// SelectCLIs returns both CLIs in the full matrix, and otherwise one.
func SelectCLIs() []string { return SelectVariants("tofu", "terraform") }
