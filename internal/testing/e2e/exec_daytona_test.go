//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/crypto/ssh"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// assertRunOnce requires that a command receives its input, runs once, and that exec adds nothing to its output.
func (f execFixture) assertRunOnce(name, logLevel string) {
	actual := f.runExec(strings.NewReader(name), "--timeout", "20s", "--ssh-option", "LogLevel="+logLevel,
		"--", "sh", "-c", `cat >>"$0"; cat "$0"; printf err >&2; exit 7`, name)
	if actual != (execResult{7, name, "err"}) {
		f.Errorf("%s returned %v", name, actual)
	}
}

func TestExec_ConcurrentDaytonaCommandsRunOnce(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "daytona")
	// Neither exec receives its token until both have been created, so one token is revoked before its login.
	const execCount = 2
	var createdCount atomic.Int32
	allCreated := make(chan struct{})
	f.sys.Proxy().AddRule(faultproxy.Rule{Match: faultproxy.MatchRoute(http.MethodPost, "/ssh-access"), Times: execCount, After: func(faultproxy.Request) {
		if createdCount.Add(1) == execCount {
			close(allCreated)
		}
		select {
		case <-allCreated:
		case <-t.Context().Done():
		}
	}})
	var group sync.WaitGroup
	for index := range execCount {
		group.Go(func() { f.assertRunOnce(fmt.Sprint("exec", index), "QUIET") }) // ssh need not report its exit reason
	}
	group.Wait()
	f.assertNoLeakedResources()
}

func TestExec_RetriesRefusedDaytonaLogin(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "daytona")
	sim := f.sys.(*daytonatest.System).Sim //nolint:forcetypeassert // it is the fixture's kind
	var loginCount atomic.Int32
	_, err := sim.StartGateway(func(user string) (*ssh.Client, error) {
		if loginCount.Add(1) == 2 {
			return nil, errors.New("refused")
		}
		return f.sshd.Login(user)
	})
	env.Must(t, err)
	f.assertRunOnce("only", "ERROR")
	if tokens := sim.SSHTokens(); len(tokens) != 2 {
		t.Errorf("exec created %d tokens, expected 2", len(tokens))
	}
	f.assertNoLeakedResources()
}
