//go:build unix

package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/shirou/gopsutil/v4/process"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

// newReaperFixture returns a fixture with the background reaper enabled, which is the default.
func newReaperFixture(t *testing.T, system backendtest.System) leaseFixture {
	t.Parallel()
	f := newLeaseFixture(t, env.SelectCLIs()[0], system)
	f.Env[env.ReaperVar] = ""
	t.Cleanup(func() {
		for _, reaper := range f.listReapers() {
			env.Must(t, reaper.Kill())
		}
	})
	return f
}

// listReapers returns the processes whose executable is in the fixture's home directory.
func (f leaseFixture) listReapers() (reapers []*process.Process) {
	processes, err := process.Processes()
	f.Must(err)
	for _, p := range processes {
		if commandLine, _ := p.Cmdline(); strings.HasPrefix(commandLine, f.Home+"/") {
			reapers = append(reapers, p)
		}
	}
	return reapers
}

func (f leaseFixture) requireOneReaper() *process.Process {
	f.Helper()
	reapers := f.listReapers()
	if len(reapers) != 1 {
		f.Fatalf("reapers = %v, expected one; log:\n%s", reapers, f.readReaperLog())
	}
	return reapers[0]
}

// readReaperLog returns every file that the reaper has written to the home directory.
func (f leaseFixture) readReaperLog() (text string) {
	f.Must(filepath.WalkDir(f.Home, func(path string, entry os.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.HasPrefix(entry.Name(), "reaper-") {
			content, _ := os.ReadFile(path)
			text += string(content)
		}
		return err
	}))
	return text
}

func (f leaseFixture) waitUntil(description string, condition func() bool) {
	f.Helper()
	if err := env.WaitUntil(func(context.Context) error {
		if !condition() {
			return errors.New(description)
		}
		return nil
	}); err != nil {
		f.Fatalf("%v; log:\n%s", err, f.readReaperLog())
	}
}

func (f leaseFixture) waitForReaperExit() {
	f.Helper()
	f.waitUntil("the reaper has exited", func() bool { return len(f.listReapers()) == 0 })
}

// expireLeaseWithReaperRunning sets a lease's deadline to one second from now. On a slow host the reaper
// releases the lease before extend has returned.
func (f leaseFixture) expireLeaseWithReaperRunning(name string) {
	f.Helper()
	if result := f.RunCommand("extend", name, "--ttl", "1s"); result.ExitCode != 0 {
		result.AssertFails("lease_id_conflict (retired)")
	}
}

// The deadline is set by extend, so that the test does not depend on the duration of an apply.
func TestReaper_EnforcesReadmeExample(t *testing.T) {
	docker := dockertest.New(t)
	f := newReaperFixture(t, docker)
	f.Env["DOCKER_HOST"] = docker.Engine.Host() // the fault proxy cannot forward exec
	readme, err := os.ReadFile(filepath.Join(env.Root(), "README.md"))
	env.Must(t, err)
	name := backendtest.NewID().MachineName()
	example := regexp.MustCompile(`(?ms)^resource "crabbox_lease" "dev" \{.*?^\}`).FindString(string(readme))
	example = strings.NewReplacer("dev-box", name, "debian:13", dockerenv.Image).Replace(example)
	f.Configure(example)
	f.Apply().AssertOK()
	id, reaper := lease.ID(f.ReadState()["dev"].LeaseID), f.requireOneReaper()
	f.RunCommand("doctor").AssertOK(fmt.Sprint("process ", reaper.Pid))
	f.RunCommand("exec", name, "--", "sh", "-c", "echo kept > /work.txt").AssertOK()

	f.RunCommand("extend", name, "--ttl", "1s").AssertOK()
	f.waitUntil("the container has stopped", func() bool { return !docker.GetCondition(t, id).Running })
	f.Apply().AssertOK()
	f.RunCommand("exec", name, "--", "cat", "/work.txt").AssertOK("kept")

	f.Configure(strings.Replace(example, "{", "{\n  grace_period = \"3s\"", 1))
	f.Apply().AssertOK()
	if f.requireOneReaper().Pid != reaper.Pid {
		t.Error("the reaper that the first apply started has been replaced")
	}
	f.expireLeaseWithReaperRunning(name)
	f.waitForReaperExit()
	if machines := docker.ListMachines(t, id); len(machines) > 0 {
		t.Errorf("after the grace period the engine has %v; log:\n%s", machines, f.readReaperLog())
	}
}

func TestReaper_IsIndependentOfParentAndDoesNotLeakCredentials(t *testing.T) {
	pve := proxmoxtest.New(t, proxmoxtest.VM, proxmoxsim.Options{TLS: true})
	f := newReaperFixture(t, pve)
	const secret = proxmoxsim.TokenSecret
	maps.Copy(f.Env, pve.Sim.Env())
	env.Must(t, f.Write("ca.pem", string(pve.Sim.CAPEM())))
	delete(f.Env, "CRABBOX_PROXMOX_TOKEN_ID")
	delete(f.Env, "CRABBOX_PROXMOX_TOKEN_SECRET")
	f.Env["CRABBOX_PROXMOX_CA_FILE"], f.Env["TF_VAR_secret"] = "ca.pem", proxmoxsim.TokenID+"="+secret
	f.Configure(`variable "secret" {}`, `provider "crabbox" { proxmox = { api_token = var.secret } }`,
		FormatNamedLease("a", "web", FormatPlainSpec(pve), `ttl = "8h"`, `grace_period = "0s"`))

	// cat exits only when no process holds the pipe, as standard output or as descriptor 7.
	f.RunShell(filepath.Base(f.CLI) + " apply -auto-approve 2>&1 7>&1 | cat").AssertOK("Apply complete")
	id, reaper := lease.ID(f.ReadState()["a"].LeaseID), f.requireOneReaper()
	arguments, err := reaper.Cmdline()
	env.Must(t, err)
	environment, _ := reaper.Environ() // not readable on every system

	env.Must(t, os.RemoveAll(f.Dir))
	f.Dir, f.Env[env.ReaperVar] = t.TempDir(), "external"
	maps.Copy(f.Env, pve.Env())
	delete(f.Env, "CRABBOX_PROXMOX_CA_FILE")
	f.expireLeaseWithReaperRunning("web")
	f.waitForReaperExit()
	log := f.readReaperLog()
	if machines := pve.ListMachines(t, id); len(machines) > 0 || !strings.Contains(log, string(id)) {
		t.Errorf("the cluster has %v; log:\n%s", machines, log)
	}
	if visible := fmt.Sprint(arguments, environment, log); strings.Contains(visible, secret) {
		t.Errorf("the token is in %s", visible)
	}
}

func TestReaper_StartsOnceAndIsReplacedAfterKill(t *testing.T) {
	pve := proxmoxtest.NewVM(t)
	f := newReaperFixture(t, pve)
	leases := backendtest.NewFixture(t, pve)
	f.Env["CRABBOX_LEDGER"] = leases.LedgerPath
	acquireNamedLease := func(name lease.Name) lease.ID {
		request := leases.NewRequest("", nil)
		request.Name, request.GracePeriod = name, 0
		acquired, err := leases.Acquire(request)
		env.Must(t, err)
		return acquired.ID
	}
	webID, expiredID := acquireNamedLease("web"), acquireNamedLease("expired")
	binary := filepath.Join(f.Dir, "provider")
	f.Exec("cp", Provider.Get(t).Binary(), binary).AssertOK()

	var variables []string
	for name, value := range f.Env {
		variables = append(variables, name+"="+value)
	}
	var runs sync.WaitGroup
	for range 50 {
		runs.Go(func() {
			cmd := exec.CommandContext(t.Context(), binary, "extend", "web", "--ttl", "8h", "--timeout", "10m")
			cmd.Env = env.Environ(f.Home, variables...)
			if output, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("extend: %v\n%s", err, output)
			}
		})
	}
	runs.Wait()
	if log := f.readReaperLog(); strings.Count(log, `"started"`) != 1 {
		t.Errorf("expected one start in the log:\n%s", log)
	}

	env.Must(t, f.requireOneReaper().Kill())
	f.waitForReaperExit()
	f.Exec("env", env.ReaperVar+"=external", binary, "extend", "expired", "--ttl", "1s").AssertOK()
	if reapers := f.listReapers(); len(reapers) > 0 {
		t.Fatalf("%v started with an external reaper", reapers)
	}
	f.Exec(binary, "extend", "web", "--ttl", "8h").AssertOK()
	env.Must(t, errors.Join(os.Truncate(binary, 0), os.Remove(binary))) // a running executable could not be truncated
	f.waitUntil("the expired VM is deleted", func() bool { return len(pve.ListMachines(t, expiredID)) == 0 })
	leases.AssertMachines(webID, 1)

	f.RunCommand("release", "web", "--yes").AssertOK()
	f.waitForReaperExit()
}
