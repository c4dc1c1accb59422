package proxmox

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// shutdownTimeout is how long Proxmox waits for a graceful shutdown before it forces the stop.
const shutdownTimeout = time.Minute

// onBootNote is appended to the description while Stop has onboot disabled. It has no "=", so it is not a label.
const onBootNote = "\n\nStart at boot is off until this lease is renewed."

// A powerState is a guest's current status.
type powerState struct {
	// running means that the guest has a process, even if that is paused.
	running bool
	// qmpStatus is QEMU's run state. A container has none.
	qmpStatus    string
	agentEnabled bool
	uptime       time.Duration
}

func (p powerState) isPaused() bool {
	return p.running && slices.Contains([]string{"paused", "suspended", "prelaunch", "io-error"}, p.qmpStatus)
}

func (p powerState) hasCrashed() bool {
	return p.running && (p.qmpStatus == "internal-error" || p.qmpStatus == "guest-panicked")
}

// isHibernated reports whether the guest has the "suspended" lock, which no task holds and a start removes.
func (g *guest) isHibernated() bool { return g.config["lock"] == "suspended" }

func (g *guest) readPowerState(ctx context.Context) (powerState, error) {
	operation := "reading the status of " + g.String()
	current, err := getJSON[struct {
		Status    string `json:"status"`
		QMPStatus string `json:"qmpstatus"`
		Agent     number `json:"agent"`
		Uptime    number `json:"uptime"`
	}](ctx, g.api, operation, g.formatPath("/status/current"))
	if err == nil && current.Status != "running" && current.Status != "stopped" {
		err = newBadResponseError(operation)
	}
	return powerState{
		running: current.Status == "running", qmpStatus: current.QMPStatus,
		agentEnabled: current.Agent == 1, uptime: time.Duration(current.Uptime) * time.Second,
	}, retryIfMoved(err)
}

// Start implements [engine.Handle]. It also resumes a paused or hibernated VM.
func (g *guest) Start(ctx context.Context) error {
	if before, after, found := strings.Cut(g.config["description"], onBootNote); found && !g.isHibernated() {
		if err := g.writeConfig(ctx, "restoring onboot of", params{"onboot": "1", "description": before + after}); err != nil {
			return err
		}
		return engine.NewBusyError("%s has onboot restored; its start is pending", g.guestRef)
	}
	if g.isPaused() {
		_, err := g.runTask(ctx, request{operation: "resuming", method: http.MethodPost, path: "/status/resume", params: params{}})
		return err
	}
	return g.changePowerState(ctx, "starting", "/status/start", params{})
}

// Stop implements [engine.Handle]. It first disables onboot, which would start the guest with its node.
// Under HA, the shutdown sets the requested state, so the guest remains stopped.
func (g *guest) Stop(ctx context.Context) error {
	description := strings.TrimRight(g.config["description"], "\n") + onBootNote
	if g.config.isEnabled("onboot") && len(description) <= maxDescriptionBytes {
		err := g.writeConfig(ctx, "disabling onboot of", params{"onboot": "0", "description": description})
		if !isForbidden(err) { // VM.PowerMgmt alone still stops it
			return err
		}
	}
	timeout := strconv.Itoa(int(shutdownTimeout.Seconds()))
	return g.changePowerState(ctx, "shutting down", "/status/shutdown", params{"timeout": timeout, "forceStop": "1"})
}

func (g *guest) changePowerState(ctx context.Context, operation, path string, p params) error {
	task, err := g.runTask(ctx, request{operation: operation, method: http.MethodPost, path: path, params: p})
	if err != nil || !strings.HasPrefix(task.taskType(), "ha") {
		return err
	}
	// Under HA the task only queues a request; the guest starts or stops later.
	return pollUntilDone(ctx, operation+" "+g.String()+" through HA", func() (bool, error) {
		current, err := g.readPowerState(ctx)
		return current.running != g.running, err
	})
}
