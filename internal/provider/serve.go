package provider

import (
	"errors"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6/tf6server"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

// shutdownTimeout limits the time, after the CLI has exited, to record the result of a create.
const shutdownTimeout = 2 * time.Second

// Serve runs the plugin until its CLI stops it, or exits.
func Serve(build app.Build) error {
	// A log line to an exited CLI must not terminate the process during a create.
	signal.Ignore(syscall.SIGPIPE)
	// A CI runner sends SIGTERM to the whole process group. The CLI also receives it, cancels each call and
	// saves its result. signal.Ignore is unsuitable: child processes, such as ssh, would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM)
	tuneRuntime(build.Env)
	p := New(build)
	serveResult := make(chan error, 2)
	waitForParent := watchParent()
	go func() { waitForParent(); serveResult <- nil }()
	go func() {
		serveResult <- tf6server.Serve(Address, func() tfprotov6.ProviderServer { return newProtocolServer(p) })
	}()
	err := <-serveResult

	closeResult := make(chan error, 1)
	go func() { closeResult <- p.Close() }()
	select {
	case closeErr := <-closeResult:
		return errors.Join(err, closeErr)
	case <-time.After(shutdownTimeout):
		return err
	}
}

// ServeDebug runs the plugin standalone until it is interrupted, and prints the TF_REATTACH_PROVIDERS
// value with which a CLI attaches to it.
func ServeDebug(build app.Build) error {
	p := New(build)
	err := tf6server.Serve(Address, func() tfprotov6.ProviderServer { return newProtocolServer(p) },
		tf6server.WithManagedDebug(), tf6server.WithManagedDebugStopSignals([]os.Signal{os.Interrupt, syscall.SIGTERM}))
	return errors.Join(err, p.Close())
}

// tuneRuntime reduces the CPU time of the plugin libraries, which is most of a plan.
func tuneRuntime(env backend.Env) {
	// They trace every attribute of every call, for a CLI that discards the lines.
	if env.GetFirst("TF_LOG", "TF_LOG_PROVIDER", "TF_LOG_SDK") == "" {
		_ = os.Setenv("TF_LOG_SDK", "error") // the name is valid
	}
	// They also allocate heavily, and the heap is only a few megabytes.
	if env.GetFirst("GOGC") == "" {
		debug.SetGCPercent(400)
	}
}
