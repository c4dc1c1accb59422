package ledger

import (
	"bytes"
	"database/sql"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// createPopulatedLedger returns the path of a closed ledger that contains 20 leases.
func createPopulatedLedger(t *testing.T) string {
	path := newLedgerPath(t)
	l := openLedger(t, path)
	for n := range 20 {
		commitLease(t, l, newLease(n))
	}
	env.Must(t, l.Close())
	return path
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	env.Must(t, err)
	return data
}

func TestCreate_UsesExactPathAndPrivateMode(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("Windows supports neither Unix file modes nor these file names")
	}
	for _, name := range []string{"ledger.db", "my state/a b.db", "what?mode=memory/#1.db", "100%/%41%zz.db", "é'\"&=;:.db"} {
		root := t.TempDir()
		path := filepath.Join(root, "new", name)
		commitLease(t, openLedger(t, path), newLease(1))
		env.Must(t, filepath.Walk(filepath.Join(root, "new"), func(file string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode().Perm() != map[bool]fs.FileMode{true: 0o700, false: 0o600}[info.IsDir()] {
				t.Errorf("%s has the mode %s", file, info.Mode())
			}
			return err
		}))
		if wal, err := os.Stat(path + "-wal"); err != nil || wal.Size() == 0 {
			t.Errorf("the commit is not in the write-ahead log of %s: %v", path, err)
		}
		readLease(t, openLedger(t, path), newLease(1).ID)
	}
}

func TestOpen_SetsSynchronousFull(t *testing.T) {
	t.Parallel()
	var level int
	env.Must(t, getDB(t, openLedger(t, newLedgerPath(t))).QueryRowContext(t.Context(), "PRAGMA synchronous").Scan(&level))
	if level != 2 {
		t.Errorf("synchronous = %d, expected 2 (FULL)", level)
	}
}

func TestOpen_RefusesInvalidFileWithoutChangingIt(t *testing.T) {
	t.Parallel()
	newTruncator := func(percent int) func(*testing.T, string) {
		return func(t *testing.T, path string) {
			env.Must(t, os.Truncate(path, int64(len(readFile(t, path))*percent/100)))
		}
	}
	for name, testCase := range map[string]struct {
		corruptFile func(t *testing.T, path string)
		text        string
	}{
		"truncated to zero bytes":    {newTruncator(0), "the file is empty"},
		"truncated to half":          {newTruncator(50), "corrupt"},
		"truncated in the last page": {newTruncator(99), "corrupt"},
		"a text file":                {func(t *testing.T, path string) { env.Must(t, os.WriteFile(path, []byte("{}\n"), 0o600)) }, "not a ledger"},
		"another program's database": {func(t *testing.T, path string) {
			env.Must(t, os.Remove(path))
			db, err := sql.Open("sqlite", path)
			env.Must(t, err)
			_, err = db.ExecContext(t.Context(), "CREATE TABLE bookmarks (url TEXT)")
			env.Must(t, err)
			env.Must(t, db.Close())
		}, "not a ledger"},
		"a newer format": {func(t *testing.T, path string) {
			l := openLedger(t, path)
			executeSQL(t, l, "UPDATE crabbox_format SET version = 99; PRAGMA journal_mode = DELETE")
			env.Must(t, l.Close())
		}, "it has format 99"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := createPopulatedLedger(t)
			testCase.corruptFile(t, path)
			before := readFile(t, path)
			assertLedgerRefused(t, path, testCase.text)
			if !bytes.Equal(before, readFile(t, path)) {
				t.Error("the file was changed")
			}
		})
	}
}

func TestOpen_RefusesInvalidPath(t *testing.T) {
	t.Parallel()
	assertLedgerRefused(t, t.TempDir(), "it is a directory")
	if runtime.GOOS == "windows" {
		return
	}
	assertLedgerRefused(t, filepath.Join(createPopulatedLedger(t), "ledger.db"), "not a directory")
	link := newLedgerPath(t)
	env.Must(t, os.Symlink(filepath.Join(t.TempDir(), "unmounted", "ledger.db"), link))
	assertLedgerRefused(t, link, "link")
}

func TestCreate_IgnoresStaleWriteAheadLog(t *testing.T) {
	t.Parallel()
	previousPath, path := newLedgerPath(t), newLedgerPath(t)
	commitLease(t, openLedger(t, previousPath), newLease(1))
	for _, suffix := range []string{"-wal", ".new"} {
		env.Must(t, os.WriteFile(path+suffix, readFile(t, previousPath+"-wal"), 0o600))
	}
	l := openLedger(t, path)
	_, err := l.Get(t.Context(), newLease(1).ID)
	assertErrorIs(t, err, lease.ErrNoRecord)
	commitLease(t, l, newLease(1))
}

func TestBackup_RestoresWhileInUse(t *testing.T) {
	t.Parallel()
	l, backup := openLedger(t, newLedgerPath(t)), newLedgerPath(t)
	record := commitLease(t, l, newLease(1))
	executeSQL(t, l, "VACUUM INTO '"+backup+"'")
	commitLease(t, openLedger(t, backup), record)
	if _, err := os.Stat(backup + "-wal"); err != nil {
		t.Errorf("the restored ledger is not in WAL mode: %v", err)
	}
}
