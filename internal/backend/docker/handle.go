package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A handle acts on one container by its full ID, which the engine never reuses.
type handle struct {
	*connection
	engine.NoNativeExpiry
	id        string
	inspected container.InspectResponse
}

// Verify implements [engine.Handle].
func (h handle) Verify(spec lease.Spec) error {
	requested, _ := spec.(Spec)
	switch image := h.inspected.Config.Image; {
	case image != requested.Image && image != requested.imageRef():
		return fmt.Errorf("its image is %.200q, not %q", image, requested.Image)
	case h.inspected.HostConfig.Privileged && !requested.Privileged:
		return errors.New("the container is privileged, but docker.privileged is false")
	}
	return nil
}

// Configure implements [engine.Handle].
func (h handle) Configure(ctx context.Context, _ lease.Intent) error { return h.Start(ctx) }

// Start implements [engine.Handle].
func (h handle) Start(ctx context.Context) error {
	r := request{operation: "starting container " + h.id, secrets: h.listSecrets()}
	err := h.sendChange(ctx, r, func(ctx context.Context) (err error) {
		if h.inspected.State.Status == container.StatePaused {
			_, err = h.api.ContainerUnpause(ctx, h.id, client.ContainerUnpauseOptions{})
		} else {
			_, err = h.api.ContainerStart(ctx, h.id, client.ContainerStartOptions{})
		}
		return err
	})
	if hasStatus(err, http.StatusNotFound, http.StatusInternalServerError) {
		if cause := h.diagnoseStart(ctx); cause != "" {
			return fmt.Errorf("%s (%w)", cause, err)
		}
	}
	return err
}

// Stop implements [engine.Handle]. The engine sends the stop signal, and SIGKILL after the stop timeout.
func (h handle) Stop(ctx context.Context) error {
	if state := h.inspected.State; !state.Running && state.Status != container.StateExited {
		return fmt.Errorf("container %s cannot be stopped in state %.40q", h.id, state.Status)
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout+time.Duration(max(*cmp.Or(h.inspected.Config.StopTimeout, new(0)), 0))*time.Second)
	defer cancel()
	return h.sendChange(ctx, request{operation: "stopping container " + h.id, noTimeout: true}, func(ctx context.Context) error {
		_, err := h.api.ContainerStop(ctx, h.id, client.ContainerStopOptions{})
		return err
	})
}

// Delete implements [engine.Handle]. Anonymous volumes are deleted with the container; named ones remain.
func (h handle) Delete(ctx context.Context) (finished bool, err error) {
	if h.needsGracefulStop() {
		return false, h.Stop(ctx)
	}
	h.removedVolumes.Store(h.id, listAnonymousVolumes(h.inspected))
	err = h.sendChange(ctx, request{operation: "removing container " + h.id}, func(ctx context.Context) error {
		_, err := h.api.ContainerRemove(ctx, h.id, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
		return err
	})
	if hasStatus(err, http.StatusConflict) { // a container's state reports a concurrent removal only once it is killed
		err = engine.NewBusyError("%v", err)
	}
	return err == nil, err
}

// needsGracefulStop reports whether SIGKILL could corrupt data outside the container, or would skip a
// shutdown that it was configured for.
func (h handle) needsGracefulStop() bool {
	writesOutside := slices.ContainsFunc(h.inspected.Mounts, func(m container.MountPoint) bool { return m.RW && m.Type != mount.TypeTmpfs })
	return h.inspected.State.Running && (writesOutside || h.inspected.Config.StopTimeout != nil || h.inspected.Config.StopSignal != "")
}

// sendChange sends a write. If the engine refuses it and the container's state has changed since the
// observation, a concurrent change occurred, and the error is an [engine.BusyError].
func (h handle) sendChange(ctx context.Context, r request, send func(context.Context) error) error {
	err := h.call(ctx, r, send)
	if !hasStatus(err, http.StatusNotFound, http.StatusConflict, http.StatusInternalServerError) {
		return err
	}
	latest, inspectErr := h.tryInspectContainer(ctx, h.id)
	if _, removing := errors.AsType[*engine.BusyError](inspectErr); removing ||
		inspectErr == nil && (latest == nil || latest.State == nil || latest.State.Status != h.inspected.State.Status) {
		return engine.NewBusyError("%v", err)
	}
	return err
}

// listSecrets returns the values in the container's own environment, which may contain write-only values that
// this run never received. Each line is included too, since a program may print a value line by line.
func (h handle) listSecrets() lease.Secrets {
	secrets := lease.Secrets{}
	for _, variable := range h.inspected.Config.Env {
		_, value, _ := strings.Cut(variable, "=")
		secrets[strconv.Itoa(len(secrets))] = value
		for line := range strings.Lines(value) {
			secrets[strconv.Itoa(len(secrets))] = strings.TrimSpace(line)
		}
	}
	return secrets
}
