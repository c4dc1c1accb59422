// Package compat tests every release against the data and commands of earlier ones.
//
// Each directory under testdata contains the fixtures of one ledger format. Generate the newest format's fixtures with:
//
//	go test ./internal/testing/e2e/compat -run TestWriteFixtures -write format-3
//
// When a format is released, add its directory to frozenFormats. It is then never written or edited again.
package compat
