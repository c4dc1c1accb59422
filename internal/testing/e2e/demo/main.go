//go:build unix

// Command demo demonstrates a lease's recovery from a killed apply and a lost state, under a real CLI.
package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e/workspace"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// A demoBackend is the backend that the demo runs on.
type demoBackend struct {
	description string
	example     string
	// createNoun is the backend's term for a create.
	createNoun string
	env        map[string]string
	// onCreate calls kill once, when the backend has received a create and not responded.
	onCreate func(kill func())
	// getCounts returns the backend's counts of received creates and of existing machines.
	getCounts func() (createCount, machineCount int, err error)
	stop      func() error
}

func main() {
	env.ClearEnv()
	backends := map[string]func() (demoBackend, error){"proxmox": startProxmox, "docker": startDocker}
	if len(os.Args) != 3 || backends[strings.ToLower(os.Args[2])] == nil {
		fmt.Fprintln(os.Stderr, "demo: BACKEND must be proxmox or docker")
		os.Exit(2)
	}
	if err := runDemo(os.Args[1], backends[strings.ToLower(os.Args[2])]); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func runDemo(cli string, startBackend func() (demoBackend, error)) (err error) {
	d := &demo{}
	if d.cli, err = env.FindTool(cli); err != nil {
		return err
	}
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-interrupts
		d.interrupted.Store(true)
		d.Kill()
	}()

	fmt.Println("Building the provider...")
	build, err := workspace.NewBuild()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, build.Stop()) }()
	if d.demoBackend, err = startBackend(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.stop()) }()
	if d.Home, err = os.MkdirTemp("", "crabbox-demo-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(d.Home)) }()

	d.Dir, d.Env = filepath.Join(d.Home, "stack"), build.Env()
	d.Env["TF_VAR_run_id"] = "demo"
	maps.Copy(d.Env, d.env)
	example, err := os.ReadFile(filepath.Join(env.Root(), d.example, "main.tf"))
	if err = errors.Join(err, d.Write("main.tf", string(example)), build.Install(d.Home)); err != nil {
		return err
	}
	fmt.Printf("%s\nThe CLI is %s, and the configuration is %s/main.tf.\n", d.description, d.cli, d.example)
	return d.runSteps()
}

type demo struct {
	demoBackend
	workspace.Workspace
	cli         string
	interrupted atomic.Bool
}

func (d *demo) runSteps() error {
	const killedExitCode = -1
	if result, err := d.Run(d.cli, "init"); err != nil || result.ExitCode != 0 {
		return errors.Join(err, errors.New(result.Output))
	}
	d.onCreate(d.Kill)
	for i, step := range []struct {
		description  string
		before       func() error
		command      string
		exitCode     int
		machineCount int
	}{
		{"Apply, and kill -9 it during the " + d.createNoun + ".", nil, "apply", killedExitCode, 1},
		{"Apply again. The ledger records what was sent, so the same create is resumed.", nil, "apply", 0, 1},
		{"Delete the state and apply again. The machine is adopted.", d.DeleteState, "apply", 0, 1},
		{"Destroy. The machine is deleted, and a tombstone is recorded.", nil, "destroy", 0, 0},
		{"Apply again. The lease ID is retired, so nothing is created.", nil, "apply", 1, 0},
	} {
		if d.interrupted.Load() {
			return errors.New("interrupted")
		}
		fmt.Printf("\n%d. %s\n   $ %s %s\n", i+1, step.description, filepath.Base(d.cli), step.command)
		if step.before != nil {
			if err := step.before(); err != nil {
				return err
			}
		}
		result, err := d.Run(d.cli, step.command, "-auto-approve")
		if err != nil {
			return err
		}
		if result.ExitCode == killedExitCode {
			result.Output += "\nKilled"
		}
		if result.ExitCode != step.exitCode {
			return fmt.Errorf("%s exited with %d, expected %d:\n%s", step.command, result.ExitCode, step.exitCode, result.Output)
		}
		fmt.Print(summarizeOutput(result.Output))
		createCount, machineCount, err := d.getCounts()
		if err != nil {
			return err
		}
		fmt.Printf("   => backend counts: %ss requested %d, existing machines %d\n", d.createNoun, createCount, machineCount)
		if createCount != 1 || machineCount != step.machineCount {
			return fmt.Errorf("the backend has %d creates and %d machines, expected 1 and %d", createCount, machineCount, step.machineCount)
		}
	}
	fmt.Printf("\nFour applies, one %s, nothing orphaned.\n", d.createNoun)
	return nil
}

// summarizeOutput returns the lines of the output that report a step's result.
func summarizeOutput(output string) string {
	var summary strings.Builder
	inOutputs := false
	for line := range strings.Lines(output) {
		line = strings.TrimRight(line, "\n")
		inOutputs = inOutputs || line == "Outputs:"
		if inOutputs && strings.Contains(line, " = ") || strings.HasPrefix(line, "Error:") || line == "Killed" ||
			strings.HasSuffix(line, "Creating...") || strings.Contains(line, " complete! ") {
			fmt.Fprintf(&summary, "   %s\n", line)
		}
	}
	return summary.String()
}
