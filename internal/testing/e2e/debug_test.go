package e2e

import (
	"bufio"
	"bytes"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
)

func TestProvider_ServesApplyInDebugMode(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		sys := daytonatest.New(t)
		// Only the provider process receives the backend's address.
		stack := NewFixture(t, cli, nil)
		provider := exec.CommandContext(t.Context(), Provider.Get(t).Binary(), "-debug")
		provider.Env = []string{"HOME=" + stack.Home, "CRABBOX_LEDGER=" + stack.Env["CRABBOX_LEDGER"]}
		for name, value := range sys.Env() {
			provider.Env = append(provider.Env, name+"="+value)
		}
		var log bytes.Buffer
		provider.Dir, provider.Stderr = stack.Dir, &log
		stdout, err := provider.StdoutPipe()
		stack.Must(err)
		stack.Must(provider.Start())
		for lines := bufio.NewScanner(stdout); stack.Env["TF_REATTACH_PROVIDERS"] == "" && lines.Scan(); {
			_, value, _ := strings.Cut(lines.Text(), "TF_REATTACH_PROVIDERS=")
			stack.Env["TF_REATTACH_PROVIDERS"] = strings.Trim(value, "'")
		}

		stack.Configure(FormatFixedLease("a", idA, `daytona = {}`))
		stack.Apply().AssertOK()
		stack.Must(provider.Process.Signal(syscall.SIGTERM))
		stack.Must(provider.Wait())
		if len(sys.ListMachines(t, idA)) != 1 || !strings.Contains(log.String(), idA) {
			t.Errorf("the backend has %v, and the provider logged:\n%s", sys.ListMachines(t, idA), &log)
		}
	})
}
