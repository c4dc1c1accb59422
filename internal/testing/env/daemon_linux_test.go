package env

import (
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

func TestDaemon_ExitsWithParent(t *testing.T) {
	const variable = "CRABBOX_TEST_DAEMON_DIR"
	if dir := os.Getenv(variable); dir != "" {
		sleep := exec.CommandContext(t.Context(), "sleep", "120")
		sleep.ExtraFiles = []*os.File{os.NewFile(3, "pipe")}
		_, err := StartDaemon("sleep", dir, sleep, syscall.SIGKILL)
		Check(t, err)
		Check(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}

	// The pipe stays open while the daemon is running.
	reader, writer, err := os.Pipe()
	Check(t, err)
	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env, parent.ExtraFiles = append(os.Environ(), variable+"="+t.TempDir()), []*os.File{writer}
	if output, _ := parent.CombinedOutput(); parent.ProcessState.ExitCode() != -1 {
		t.Fatalf("the parent was not killed:\n%s", output)
	}
	Check(t, writer.Close())
	Check(t, reader.SetReadDeadline(time.Now().Add(time.Minute)))
	if _, err := io.ReadAll(reader); err != nil {
		t.Errorf("the daemon still runs after its parent has exited: %v", err)
	}
}
