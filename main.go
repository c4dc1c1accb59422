// Command terraform-provider-crabbox is a Terraform and OpenTofu provider that leases exactly one
// machine per lease ID. Run directly, it provides the operator commands.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/registry"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/cli"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider"
)

// version is set by the linker.
var version = "dev"

func main() { os.Exit(runProgram()) }

func runProgram() int {
	build := app.NewBuild(version, registry.Drivers())
	debug := len(os.Args) == 2 && (os.Args[1] == "-debug" || os.Args[1] == "--debug")
	startedByCLI := len(os.Args) == 1 && os.Getenv("TF_PLUGIN_MAGIC_COOKIE") != ""
	if !debug && !startedByCLI {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		return cli.Run(ctx, build, os.Args[1:], cli.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr})
	}

	// The CLI reads JSON lines from the plugin's stderr, and filters them by TF_LOG. Under -debug the log is plain text.
	build.Log = hclog.New(&hclog.LoggerOptions{Name: "crabbox", Level: hclog.Debug, JSONFormat: !debug, Output: os.Stderr})
	serve := provider.Serve
	if debug {
		serve = provider.ServeDebug
	}
	if err := serve(build); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}
