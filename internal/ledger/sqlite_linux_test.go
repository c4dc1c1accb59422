package ledger

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// runInChildProcess reruns the test in a child process, and reports whether this is that child.
func runInChildProcess(t *testing.T, attributes *syscall.SysProcAttr) bool {
	t.Helper()
	if os.Getenv(childArgumentEnvVar) != "" {
		return true
	}
	t.Parallel()
	var output strings.Builder
	cmd := newChildCommand(t, "isolated")
	cmd.SysProcAttr, cmd.Stdout, cmd.Stderr = attributes, &output, &output
	if err := cmd.Start(); err != nil {
		env.Check(t, fmt.Errorf("%w: allow user namespaces: %w", env.ErrUnavailable, err))
	}
	if err := cmd.Wait(); err != nil {
		t.Errorf("%v:\n%s", err, &output)
	}
	return false
}

func TestOpen_RefusesReadOnlyFile(t *testing.T) {
	if !runInChildProcess(t, nil) {
		return
	}
	if os.Geteuid() == 0 { // root bypasses file permissions
		t.Setenv("TMPDIR", "/tmp")
		t.Setenv("GOTMPDIR", "")
		env.Must(t, syscall.Setuid(65534))
	}
	path, id := createPopulatedLedger(t), newLease(1).ID
	directory := filepath.Dir(path)
	for _, readOnlyPath := range []string{path, directory} {
		env.Must(t, os.Chmod(readOnlyPath, 0o500))
		reader := openLedgerWithOptions(t, path, Options{ReadOnly: true})
		readLease(t, reader, id)
		assertPermanentError(t, reader.CheckWritable(t.Context()), readOnlyPath+" cannot be written")
		env.Must(t, reader.Close())
		_, err := openLedger(t, path).Get(t.Context(), id)
		assertPermanentError(t, err, readOnlyPath+" cannot be written")

		env.Must(t, os.Chmod(readOnlyPath, 0o700))
		l := openLedger(t, path)
		commitLease(t, l, readLease(t, l, id))
		env.Must(t, l.Close())
	}

	link := filepath.Join(directory, "link.db")
	env.Must(t, os.Symlink(createPopulatedLedger(t), link))
	env.Must(t, os.Chmod(directory, 0o500))
	commitLease(t, openLedger(t, link), newLease(99))
	notCreated := openLedger(t, filepath.Join(directory, "nested", "ledger.db"))
	assertPermanentError(t, notCreated.CheckWritable(t.Context()), directory+" cannot be written")
	assertPermanentError(t, notCreated.Check(t.Context()), "permission denied")
	env.Must(t, os.Chmod(directory, 0o700))
}

func TestCommit_FailsOnFullDiskWithoutDataLoss(t *testing.T) {
	if !runInChildProcess(t, &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}) {
		return
	}
	disk := t.TempDir()
	env.Must(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=1m"))
	t.Cleanup(func() { env.Must(t, syscall.Unmount(disk, 0)) })
	path, paddingFile := filepath.Join(disk, "ledger.db"), filepath.Join(disk, "padding")
	fillDisk := func() { assertErrorIs(t, os.WriteFile(paddingFile, make([]byte, 2<<20), 0o600), syscall.ENOSPC) }

	l := openLedger(t, path)
	fillDisk()
	assertPermanentError(t, l.Check(t.Context()), "full")
	env.Must(t, os.Remove(paddingFile))

	committed := commitLease(t, l, newLease(1))
	fillDisk()
	assertPermanentError(t, tryCommitLease(t, l, newLease(2)), "full")
	env.Must(t, os.Remove(paddingFile))
	env.Must(t, l.Close())

	fillDisk()
	assertPermanentError(t, tryCommitLease(t, l, newLease(2)), "full")
	env.Must(t, os.Remove(paddingFile))

	_, err := l.Get(t.Context(), newLease(2).ID)
	assertErrorIs(t, err, lease.ErrNoRecord)
	commitLease(t, l, committed)
}
