package ledger

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestOpen_CreatesLedgerFromConcurrentProcesses(t *testing.T) {
	if source := os.Getenv(childArgumentEnvVar); source != "" {
		fmt.Println("ready")
		_, err := io.ReadAll(os.Stdin) // closed for all processes simultaneously
		env.Must(t, err)
		l := openLedger(t, source)
		commitLease(t, l, newLease(os.Getpid()))
		if err := tryCommitLease(t, l, newLease(0)); !errors.Is(err, engine.ErrStale) {
			env.Must(t, err)
			fmt.Println("committed")
		}
		return
	}
	forEachDatabase(t, func(t *testing.T, source string) {
		const processCount = 16
		barrierReader, barrierWriter, err := os.Pipe()
		env.Must(t, err)
		var readyGroup, exitGroup sync.WaitGroup
		outputs := make([]string, processCount)
		for i := range processCount {
			cmd := newChildCommand(t, source)
			cmd.Stdin = barrierReader
			stdout, err := cmd.StdoutPipe()
			env.Must(t, err)
			env.Must(t, cmd.Start())
			readyGroup.Add(1)
			exitGroup.Go(func() {
				lines := bufio.NewReader(stdout)
				_, _ = lines.ReadString('\n')
				readyGroup.Done()
				output, _ := io.ReadAll(lines)
				if outputs[i] = string(output); cmd.Wait() != nil {
					t.Errorf("a process failed:\n%s", output)
				}
			})
		}
		readyGroup.Wait()
		env.Must(t, errors.Join(barrierWriter.Close(), barrierReader.Close()))
		exitGroup.Wait()

		leases, err := openLedger(t, source).List(t.Context(), engine.AllLeases)
		env.Must(t, err)
		if successCount := strings.Count(strings.Join(outputs, ""), "committed"); successCount != 1 || len(leases) != processCount+1 {
			t.Errorf("%d processes committed the shared ID and %d records exist, expected 1 and %d", successCount, len(leases), processCount+1)
		}
	})
}
