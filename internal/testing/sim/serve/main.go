// Serve runs a simulator on a free loopback port until it is interrupted.
//
//	go run ./internal/testing/sim/serve proxmox [-dialect 8|9|9.3] [-clone-time 3s] [-boot-time 1s]
//	go run ./internal/testing/sim/serve daytona [-profile hosted|old]
//	go run ./internal/testing/sim/serve daytona-v2 [-search-lag 3s] [-queue-time 5s]
//
// Its only output on stdout is one line of JSON: the CRABBOX_* variables that
// configure the provider for it. The Proxmox simulator also serves its recorded state,
// without authentication, at /sim/status and /sim/status.json.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonav2sim"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

type simulator interface {
	Env() map[string]string
	Close()
}

// A starter declares a simulator's flags, and returns a function that starts it once they are parsed.
type starter func(*flag.FlagSet) func() (simulator, error)

var starters = map[string]starter{"proxmox": declareProxmoxFlags, "daytona": declareDaytonaFlags, "daytona-v2": declareDaytonaV2Flags}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "serve:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	if len(args) == 0 || starters[args[0]] == nil {
		return errors.New("specify a simulator: serve proxmox|daytona|daytona-v2 [flags]")
	}
	flags := flag.NewFlagSet("serve "+args[0], flag.ContinueOnError)
	flags.SetOutput(stderr)
	start := starters[args[0]](flags)
	if err := flags.Parse(args[1:]); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	sim, err := start()
	if err != nil {
		return err
	}
	defer sim.Close()
	log.New(stderr, "", 0).Printf("This is a simulator of %s: it creates no real machines. Interrupt it to stop.", args[0])
	if err := json.NewEncoder(stdout).Encode(sim.Env()); err != nil {
		return fmt.Errorf("write the environment variables to stdout: %w", err)
	}
	<-ctx.Done()
	return nil
}

func declareProxmoxFlags(flags *flag.FlagSet) func() (simulator, error) {
	var opts proxmoxsim.Options
	dialect := flags.String("dialect", string(proxmoxsim.PVE93), "the `release` to simulate: 8, 9 or 9.3")
	flags.DurationVar(&opts.CloneTime, "clone-time", 0, "the duration of a clone (default 2ms)")
	flags.DurationVar(&opts.BootTime, "boot-time", 0, "the delay before a guest reports an address")
	return func() (simulator, error) {
		opts.Dialect = proxmoxsim.Dialect(*dialect)
		return proxmoxsim.New(opts)
	}
}

func declareDaytonaFlags(flags *flag.FlagSet) func() (simulator, error) {
	name := flags.String("profile", "hosted", "the `generation` of server to simulate: hosted or old")
	return func() (simulator, error) {
		profile, found := map[string]daytonasim.Profile{"hosted": daytonasim.Hosted, "old": daytonasim.Legacy}[*name]
		if !found {
			return nil, fmt.Errorf("unknown profile %q: expected hosted or old", *name)
		}
		return daytonasim.New(daytonasim.Options{Profile: profile})
	}
}

func declareDaytonaV2Flags(flags *flag.FlagSet) func() (simulator, error) {
	var opts daytonav2sim.Options
	flags.DurationVar(&opts.SearchLag, "search-lag", 0, "the delay before a change is visible in the search index")
	flags.DurationVar(&opts.QueueTime, "queue-time", 0, "the time that a create or a start waits for capacity")
	return func() (simulator, error) { return daytonav2sim.New(opts) }
}
