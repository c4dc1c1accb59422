//go:build linux

package e2e

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func (f execFixture) formatRemotePath(path string) string { return string(f.lease.ID) + ":" + path }

func (f execFixture) mustCopy(args ...string) {
	f.Helper()
	if actual := runCommand(f.newCommand(append([]string{"cp"}, args...)...), nil); actual != (execResult{}) {
		f.Fatalf("cp %q returned %v", args, actual)
	}
}

func (f execFixture) assertCopyFails(expected string, args ...string) {
	f.Helper()
	if actual := runCommand(f.newCommand(append([]string{"cp"}, args...)...), nil); actual.exitCode == 0 || !strings.Contains(actual.stderr, expected) {
		f.Errorf("cp %q returned %v, expected %q", args, actual, expected)
	}
}

// describeTree returns each file's mode, and its link target or its time and content.
func describeTree(t *testing.T, root string) map[string]string {
	files := map[string]string{}
	env.Must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		env.Must(t, err)
		info, err := entry.Info()
		env.Must(t, err)
		detail, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			content, err := os.ReadFile(path)
			env.Must(t, err)
			detail = fmt.Sprintf("%d %q", info.ModTime().Unix(), content)
		}
		files[strings.TrimPrefix(path, root)] = info.Mode().String() + " " + detail
		return nil
	}))
	return files
}

func copyRoundTrip(f execFixture) {
	const treeName = `-it's a \t $tree *`
	source, destination := filepath.Join(f.TempDir(), treeName), f.TempDir()
	env.Must(f, os.MkdirAll(filepath.Join(source, "sub", "empty"), 0o750))
	for index, name := range []string{"with space", "new\nline", "-rf", `back\nslash`, "é✓", "\xff", "a:b", "sub/" + strings.Repeat("long", 60)} {
		path := filepath.Join(source, name)
		env.Must(f, os.WriteFile(path, []byte(name), 0o600))
		env.Must(f, os.Chmod(path, []fs.FileMode{0o400, 0o666, 0o755}[index%3]))
		env.Must(f, os.Chtimes(path, time.Time{}, time.Date(2020, 1, 1, index, 0, 0, 0, time.UTC)))
	}
	env.Must(f, os.Symlink("../with space", filepath.Join(source, "sub", "relative")))
	env.Must(f, os.Symlink("/no/such/file", filepath.Join(source, "dangling")))
	f.mustCopy(source, f.formatRemotePath(""))
	f.mustCopy(f.formatRemotePath(treeName), destination)
	if diff := cmp.Diff(describeTree(f.T, source), describeTree(f.T, filepath.Join(destination, treeName))); diff != "" {
		f.Errorf("files (-expected +actual):\n%s", diff)
	}
	f.mustCopy(f.formatRemotePath(treeName+`/back\nslash`), filepath.Join(destination, "single"))
	if content, _ := os.ReadFile(filepath.Join(destination, "single")); string(content) != `back\nslash` {
		f.Errorf("the single file contains %q", content)
	}
}

func copyToDestinations(f execFixture) {
	localDirectory := f.TempDir()
	formatLocalPath := func(name string) string { return localDirectory + "/" + name }
	env.Must(f, os.Mkdir(formatLocalPath("dir"), 0o755))
	env.Must(f, os.WriteFile(formatLocalPath("dir/file"), []byte("content"), 0o600))
	env.Must(f, os.Symlink("dir/file", formatLocalPath("link")))
	f.assertResult(execResult{}, "sh", "-c", "mkdir -p up/existing; ln -s existing up/alias; echo old >up/old; ln up/old up/hard; ln -s old up/link")

	f.mustCopy(formatLocalPath("dir"), f.formatRemotePath("up/renamed"))
	f.mustCopy(formatLocalPath("dir/."), f.formatRemotePath("up/alias"))
	f.mustCopy("-L", formatLocalPath("link"), f.formatRemotePath("up"+"/followed"))
	f.assertCopyFails("not a directory", formatLocalPath("dir"), f.formatRemotePath("up/old"))
	f.assertCopyFails("does not exist", formatLocalPath("dir/file"), f.formatRemotePath("up/missing/"))
	f.assertCopyFails("copy_failed", formatLocalPath("dir/file"), f.formatRemotePath("up/missing/file"))
	f.assertCopyFails("does not exist", f.formatRemotePath("up/missing"), localDirectory)

	f.mustCopy(f.formatRemotePath("up/."), formatLocalPath("dir"))
	f.mustCopy("-L", f.formatRemotePath("up/link"), formatLocalPath("dir/file"))
	for name, expected := range map[string]string{"renamed/file": "content", "existing/file": "content", "followed": "content", "hard": "old\n", "file": "old\n"} {
		if actual, err := os.ReadFile(formatLocalPath("dir/" + name)); string(actual) != expected {
			f.Errorf("%s contains %q, expected %q: %v", name, actual, expected, err)
		}
	}
}

func copyLargeFile(f execFixture) {
	size := int64(f.selectSize(3, 200)) * 1_000_000
	source, destination := filepath.Join(f.TempDir(), "large"), filepath.Join(f.TempDir(), "large")
	env.Must(f, os.WriteFile(source, nil, 0o600))
	env.Must(f, os.Truncate(source, size))
	for _, args := range [][]string{{"cp", source, f.formatRemotePath("large")}, {"cp", f.formatRemotePath("large"), destination}} {
		process := f.startCommand(f.newCommand(args...))
		peakKB := 0
		for currentKB := readPeakMemoryKB(process.Process.Pid); currentKB > 0; currentKB = readPeakMemoryKB(process.Process.Pid) {
			peakKB = currentKB
			time.Sleep(20 * time.Millisecond)
		}
		f.Logf("peak memory: %d kB", peakKB)
		if actual := process.waitForExit(); actual != (execResult{}) || peakKB > maxMemoryKB || f.fullScale && peakKB == 0 {
			f.Fatalf("%q used %d kB and returned %v", args, peakKB, actual)
		}
	}
	f.assertResult(execResult{}, "rm", "large")
	if info, err := os.Stat(destination); err != nil || info.Size() != size {
		f.Errorf("the copy is %v: %v", info, err)
	}
}

// The file is sparse, and too large to be copied before the signal.
func interruptCopy(f execFixture) {
	f.assertResult(execResult{}, "truncate", "-s", "100G", "sparse")
	destination := f.TempDir()
	process := f.startCommand(f.newCommand("cp", f.formatRemotePath("sparse"), destination))
	for entries := []os.DirEntry(nil); len(entries) == 0 && readPeakMemoryKB(process.Process.Pid) > 0; entries, _ = os.ReadDir(destination) {
		time.Sleep(5 * time.Millisecond)
	}
	env.Must(f, syscall.Kill(-process.Process.Pid, syscall.SIGINT))
	actual := process.waitForExit()
	if entries, _ := os.ReadDir(destination); actual.exitCode == 0 || !strings.Contains(actual.stderr, "interrupted") || len(entries) > 0 {
		f.Errorf("cp returned %v and did not remove %v", actual, entries)
	}
	f.assertResult(execResult{}, "rm", "sparse")
}

func TestCopy_UsesExecFileSystemOnDocker(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "docker")
	source := filepath.Join(t.TempDir(), "file")
	env.Must(t, os.WriteFile(source, []byte("content"), 0o600))
	f.mustCopy("--user", "1234", source, f.formatRemotePath("/tmp"))
	f.assertResult(execResult{stdout: "1234\n"}, "stat", "-c", "%u", "/tmp/file")
	f.mustCopy(source, f.formatRemotePath("/dev/shm"))
	f.assertResult(execResult{stdout: "content"}, "cat", "/dev/shm/file")

	f.assertResult(execResult{}, "rm", "/bin/sh", "/bin/tar")
	f.assertCopyFails("sh and tar", "--user", "1234", source, f.formatRemotePath("/tmp"))
	f.mustCopy(source, f.formatRemotePath("/without-shell"))
	f.assertResult(execResult{stdout: "content"}, "cat", "/without-shell")

	f.spec = []byte(`{"image": "busybox:local", "command": ["sleep", "1000"], "mounts": [{"type": "tmpfs", "target": "/scratch"}]}`)
	f = f.acquireNewLease()
	f.mustCopy(source, f.formatRemotePath("/scratch"))
	f.assertResult(execResult{stdout: "content"}, "cat", "/scratch/file")
}

func TestCopy_PrintsProgressOnTerminal(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "docker").acquireNamedLease(time.Minute)
	source := filepath.Join(t.TempDir(), "file")
	env.Must(t, os.WriteFile(source, make([]byte, 2000), 0o600))
	cmd := f.newCommand("cp", source, string(f.lease.Name)+":/tmp")
	cmd.SysProcAttr = nil
	terminal, err := pty.Start(cmd)
	env.Must(t, err)
	defer func() { _ = terminal.Close() }()
	output, _ := io.ReadAll(terminal)
	if err := cmd.Wait(); err != nil || !strings.Contains(string(output), "2kB, files: 1") {
		t.Errorf("cp printed %q: %v", output, err)
	}
	env.Must(t, f.checkDeadlineExtended(t.Context()))
}
