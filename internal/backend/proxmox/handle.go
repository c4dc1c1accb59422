package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// mutatingTaskType is the type of a task that set-up or release starts.
var mutatingTaskType = regexp.MustCompile(`^((qm|vz|ha)(start|resume|shutdown|stop|destroy)|resize)$`)

// Verify implements [engine.Handle].
func (g *guest) Verify(spec lease.Spec) error {
	typedSpec, err := asKindSpec(g.kind, spec)
	switch {
	case err != nil:
		return err
	case g.createErr != nil:
		return fmt.Errorf("the guest was created by a task that failed: %w", g.createErr)
	case g.config.findRootDisk() == "":
		return errors.New("the guest has no root disk")
	case g.unbound && g.config.isEnabled("protection"), g.lacksSeed(typedSpec):
		// With protection inherited from the template, a running guest would be treated as configured.
		return cmp.Or(typedSpec.verifyConfig(g.config), g.checkNotStartedEarly(typedSpec))
	}
	return typedSpec.verifyConfig(g.config)
}

// checkNotStartedEarly rejects a guest that runs without its settings, many of which apply only at boot.
func (g *guest) checkNotStartedEarly(typedSpec kindSpec) error {
	missing := diffOptions(typedSpec, g.config)
	delete(missing, "protection")
	names := slices.Sorted(maps.Keys(missing))
	if typedSpec.commonSpec().needsResize(g.config) {
		names = append(names, "disk size")
	}
	if g.lacksSeed(typedSpec) {
		names = append(names, "cloud-init seed")
	}
	if !g.running || len(names) == 0 {
		return nil
	}
	return fmt.Errorf("%s was started before it was set up, and runs without its %s: stop it and apply again (`%s stop %d`)",
		g.guestRef, strings.Join(names, ", "), g.kind.tool, g.vmid)
}

// Configure writes the options, installs the seed, resizes the disk and starts the guest, in that order.
func (g *guest) Configure(ctx context.Context, intent lease.Intent) error {
	typedSpec, err := asKindSpec(g.kind, intent.Spec)
	if err != nil {
		return err
	}
	if err := g.checkNotStartedEarly(typedSpec); err != nil {
		return err
	}
	if g.isHibernated() {
		return g.Start(ctx) // its lock blocks every other write
	}
	s := typedSpec.commonSpec()
	options := diffOptions(typedSpec, g.config)
	maps.Copy(options, g.listUnverifiableOptions(typedSpec))
	vm, isVM := typedSpec.(*vmSpec)
	hasSeed := isVM && (vm.needsSeed() || g.config.findSeedDisk() != "")
	if sent, err := g.writeConfigWithTags(ctx, s, options); sent {
		if err != nil {
			return err
		}
		g.cluster.configuredAttempts.Store(g.marker().Nonce, true)
		if hasSeed || !g.reloadConfig(ctx, typedSpec) {
			return nil
		}
	}
	if hasSeed {
		if finished, err := g.installSeed(ctx, vm); !finished || err != nil || g.running {
			return err
		}
	}
	if s.needsResize(g.config) {
		if err := g.resizeDisk(ctx, *s.DiskGB); err != nil || !g.reloadConfig(ctx, typedSpec) || s.needsResize(g.config) {
			return err
		}
	}
	return g.Start(ctx)
}

// reloadConfig rereads the config after a set-up write, and reports whether set-up may continue: the guest has the same
// identity and marker, is unlocked, and has every option. Otherwise the engine must observe it again.
func (g *guest) reloadConfig(ctx context.Context, spec kindSpec) bool {
	if g.running {
		return false
	}
	reloaded, err := g.cluster.readGuest(ctx, g.guestRef)
	if err != nil {
		return false
	}
	before, after := g.toMachine(), reloaded.toMachine()
	if !maps.Equal(before.Identity, after.Identity) || !maps.Equal(before.Labels, after.Labels) ||
		reloaded.config["lock"] != "" || reloaded.Verify(spec) != nil || len(diffOptions(spec, reloaded.config)) > 0 {
		return false
	}
	g.config, g.isVerified = reloaded.config, true
	return true
}

func (g *guest) resizeDisk(ctx context.Context, sizeGB number) error {
	_, err := g.runTask(ctx, request{
		operation: "resizing the disk of", method: http.MethodPut, path: "/resize",
		params: params{"disk": g.config.findRootDisk(), "size": sizeGB.String() + "G", "digest": g.config["digest"]},
	})
	if errorMatches(err, volumeNotVisible) {
		return engine.MarkTransient(err)
	}
	return err
}

// Delete stops the guest, removes its protection and destroys it, in that order.
func (g *guest) Delete(ctx context.Context) (finished bool, err error) {
	check := g.checkUnchanged
	switch {
	case g.config.isEnabled("template"):
		return false, fmt.Errorf("%s has been converted to a template, which other guests may depend on; destroy it manually, then release the lease again", g.guestRef)
	case g.running:
		if err := g.changePowerState(ctx, "stopping", "/status/stop", params{}); err != nil {
			return false, err
		}
		// The stop has checked the tasks, and a protected guest accepts no destroy.
		g.running, check = false, g.checkConfigUnchanged
	case g.isHibernated() && g.config.isEnabled("protection"):
		// The lock blocks the write that removes the protection, and only a start releases it.
		return false, g.changePowerState(ctx, "resuming", "/status/start", params{})
	}
	if g.config.isEnabled("protection") {
		if err := check(ctx); err != nil {
			return false, err
		}
		if err := g.writeConfig(ctx, "removing the protection of", params{"protection": "0"}); err != nil {
			return false, err
		}
		g.isVerified = true // the digest precondition of that write verified the config
	}
	_, err = g.runTask(ctx, request{operation: "destroying", method: http.MethodDelete, path: "?purge=1"})
	return err == nil, err
}

// writeConfig is a compare-and-swap on the config that was checked.
func (g *guest) writeConfig(ctx context.Context, operation string, p params) error {
	p["digest"] = g.config["digest"]
	_, err := g.api.sendAuthenticatedRequest(ctx, request{operation: operation + " " + g.String(), method: http.MethodPut, path: g.formatPath("/config"), params: p})
	return g.classifyWriteError(ctx, err)
}

// runTask sends a request, whose operation and path are relative to the guest, and waits for its task.
// Start, stop and destroy accept no precondition, so the last request before them verifies that the
// config is still the one that was checked.
func (g *guest) runTask(ctx context.Context, r request) (upid, error) {
	r.operation, r.path = r.operation+" "+g.String(), g.formatPath(r.path)
	if !g.isVerified {
		if err := g.checkUnchanged(ctx); err != nil {
			return "", err
		}
	}
	g.isVerified = false
	data, err := g.api.sendAuthenticatedRequest(ctx, r)
	if err != nil {
		return "", g.classifyWriteError(ctx, err)
	}
	task, err := parseUPID(r.operation, data)
	if err != nil {
		return "", engine.MarkTransient(err)
	}
	return task, g.classifyWriteError(ctx, g.api.waitForTask(ctx, r.operation, task))
}

// checkUnchanged fails if a task is changing the guest, or its config differs from the one that was read.
func (g *guest) checkUnchanged(ctx context.Context) error {
	if err := g.checkNoActiveTask(ctx); err != nil {
		return err
	}
	return g.checkConfigUnchanged(ctx)
}

func (g *guest) checkConfigUnchanged(ctx context.Context) error {
	currentConfig, err := g.api.readConfig(ctx, g.guestRef)
	if err == nil && currentConfig["digest"] != g.config["digest"] {
		return engine.NewBusyError("%s has changed since it was read", g.guestRef)
	}
	return retryIfMoved(err)
}

// checkNoActiveTask prevents a second destroy, which would be queued behind one whose response was lost,
// and would reach the next guest with the VMID.
func (g *guest) checkNoActiveTask(ctx context.Context) error {
	activeTasks, err := g.api.listActiveTasks(ctx, g.node, "&vmid="+g.vmid.String())
	for _, t := range activeTasks {
		if mutatingTaskType.MatchString(t.UPID.taskType()) {
			return engine.NewBusyError("task %s is still running on %s", t.UPID, g.guestRef)
		}
	}
	return err
}

// classifyWriteError classifies a failed write as retryable if the guest has changed since it was read.
func (g *guest) classifyWriteError(ctx context.Context, err error) error {
	requestErr, ok := errors.AsType[*requestError](err)
	switch {
	case errorMatches(err, guestChanged) || errorMatches(err, noSuchGuest):
		return engine.NewBusyError("%v", err)
	case errorMatches(err, retryableText):
		return engine.MarkTransient(err)
	case ok && !isTransient(err) && (requestErr.status == 0 || isHandlerError(err)) && g.hasChanged(ctx):
		return engine.NewBusyError("%v", err)
	}
	return err
}

// hasChanged is also true if the config has become unreadable, as after a migration or a deletion.
func (g *guest) hasChanged(ctx context.Context) bool {
	config, err := g.api.readConfig(ctx, g.guestRef)
	if err != nil {
		return isHandlerError(err) || isForbidden(err)
	}
	current, err := g.readPowerState(ctx)
	return config["digest"] != g.config["digest"] || err == nil && current.running != g.running
}
