package ledger

import (
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestMigrate_CreatesAndUpgrades(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		if _, _, err := openLedgerWithOptions(t, source, Options{ReadOnly: true}).Migrate(t.Context()); err == nil {
			t.Error("a read-only ledger was migrated")
		}
		l := openLedgerWithOptions(t, source, Options{NoCreate: true})
		assertErrorIs(t, l.Verify(t.Context()), ErrNotCreated)
		assertMigratesFrom := func(expected int) {
			t.Helper()
			if from, to, err := l.Migrate(t.Context()); from != expected || to != Format || err != nil || l.IsMissing() {
				t.Fatalf("Migrate = %d, %d, %v; expected %d, %d", from, to, err, expected, Format)
			}
			stored, err := l.ReadStoredFormat(t.Context())
			if err != nil || stored != Format {
				t.Fatalf("ReadStoredFormat = %d, %v; expected %d", stored, err, Format)
			}
		}
		assertMigratesFrom(0)
		assertMigratesFrom(Format)
		executeSQL(t, l, "DROP TABLE crabbox_history; DROP TABLE crabbox_leases; UPDATE crabbox_format SET version = 1;"+format1SQL)
		env.Must(t, openLedgerWithOptions(t, source, Options{ReadOnly: true}).Verify(t.Context()))
		assertMigratesFrom(1)
		commitLease(t, l, newLease(1))
		env.Must(t, l.Verify(t.Context()))
		executeSQL(t, l, "UPDATE crabbox_attempts SET identity = '{'")
		assertPermanentError(t, l.Verify(t.Context()), "corrupt")
	})
}

func TestVerify_DetectsCorruptionThatFailsReads(t *testing.T) {
	t.Parallel()
	path := createPopulatedLedger(t)
	intact, random := readFile(t, path), rand.New(rand.NewPCG(13, 1))
	var unreadableCount, passedCheckCount int
	for n := range 400 {
		data := slices.Clone(intact)
		offset := random.IntN(len(data))
		for data[offset] == 0 { // most of a small ledger is free space
			offset = random.IntN(len(data))
		}
		switch n % 4 {
		case 0:
			clear(data[offset/4096*4096:][:4096])
		case 1:
			for i := offset; i < min(offset+64, len(data)); i++ {
				data[i] = byte(random.UintN(256))
			}
		default:
			data[offset] ^= 1 << random.IntN(8)
		}
		env.Must(t, os.WriteFile(path, data, 0o600))
		l := openLedgerWithOptions(t, path, Options{ReadOnly: true})
		verifyErr := l.Verify(t.Context())
		_, err := l.List(t.Context(), engine.AllLeases)
		for i := 0; i < 20 && err == nil; i++ {
			_, getErr := l.Get(t.Context(), newLease(i).ID)
			_, historyErr := l.ListHistory(t.Context(), newLease(i).ID)
			err = errors.Join(getErr, historyErr)
		}
		if err != nil {
			unreadableCount++
			if l.Check(t.Context()) == nil {
				passedCheckCount++
			}
			if verifyErr == nil {
				t.Errorf("corruption %d, at byte %d, passes Verify, but a read returns: %v", n, offset, err)
			}
		}
		env.Must(t, l.Close())
	}
	t.Logf("%d corruptions caused a read error, and %d of them pass Check", unreadableCount, passedCheckCount)
	if passedCheckCount < 50 {
		t.Errorf("%d corruptions are detected only by Verify, expected at least 50", passedCheckCount)
	}
}
