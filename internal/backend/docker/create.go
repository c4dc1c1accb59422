package docker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// maxProcessStringBytes is the longest argument or NAME=value that Linux passes to a new process.
const maxProcessStringBytes = 128<<10 - 1

// checkCreate refuses a container that the engine would create, but with other settings or unable to start.
func checkCreate(intent lease.Intent) error {
	const prefix = string(kind) + "."
	spec, _ := intent.Spec.(Spec)
	for name, value := range intent.Env() {
		attribute := lease.FieldEnv
		if _, writeOnly := intent.WriteOnlyEnv[name]; writeOnly {
			attribute = lease.FieldWriteOnlyEnv
		}
		if size := len(name) + len("=") + len(value); size > maxProcessStringBytes {
			return lease.NewAttributeError(prefix+attribute, "has %d bytes in %.80q, with its name; Linux allows %d", size, name, maxProcessStringBytes)
		}
	}
	for attribute, arguments := range map[string][]string{"command": spec.Command, "entrypoint": spec.Entrypoint} {
		if slices.ContainsFunc(arguments, func(argument string) bool { return len(argument) > maxProcessStringBytes }) {
			return lease.NewAttributeError(prefix+attribute, "has an argument that is too long; Linux allows %d bytes", maxProcessStringBytes)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(intent.Labels)) {
		if value, duplicate := spec.Labels[key]; duplicate && value != intent.Labels[key] {
			return lease.NewAttributeError(prefix+lease.FieldLabels, "has the key %q, which labels has with another value: remove one", key)
		}
	}
	return nil
}

// checkIntent runs the checks that Prepare and Precheck share, and returns the intent's spec.
func (c *connection) checkIntent(ctx context.Context, intent lease.Intent) (Spec, error) {
	spec, ok := intent.Spec.(Spec)
	if !ok {
		return spec, fmt.Errorf("expected a %s spec, received %s", kind, intent.Spec.Kind())
	}
	if err := checkCreate(intent); err != nil {
		return spec, err
	}
	if err := c.checkEngine(ctx); err != nil || spec.Network == "" {
		return spec, err
	}
	// The engine accepts a create with a missing network, and fails only the start.
	key := fmt.Sprintf("network %s, with ports: %t", spec.Network, len(spec.Ports) > 0)
	return spec, c.checks.Do(ctx, key, func() error { return c.checkNetwork(ctx, spec) })
}

// Prepare implements [engine.Backend].
func (c *connection) Prepare(ctx context.Context, intent lease.Intent) (engine.PreparedCreate, error) {
	spec, err := c.checkIntent(ctx, intent)
	if err != nil {
		return engine.PreparedCreate{}, err
	}
	if err := c.ensureImage(ctx, spec); err != nil {
		return engine.PreparedCreate{}, err
	}
	return engine.PreparedCreate{Send: func(ctx context.Context, metadata lease.CreateMetadata) (lease.OperationID, error) {
		return "", c.createContainer(ctx, spec.buildCreateOptions(metadata, intent), intent.Env())
	}}, nil
}

func (c *connection) checkNetwork(ctx context.Context, spec Spec) error {
	response, err := c.inspectNetwork(ctx, spec.Network)
	switch {
	case hasStatus(err, http.StatusNotFound):
		return fmt.Errorf("%w; create it, or select one from `docker network ls`", err)
	case response.Network.Internal && len(spec.Ports) > 0:
		return fmt.Errorf("network %q is internal and cannot publish ports: remove docker.ports, or use another network", spec.Network)
	}
	return err
}

func (c *connection) createContainer(ctx context.Context, options client.ContainerCreateOptions, env lease.Secrets) error {
	r := request{operation: "creating container " + options.Name, secrets: env}
	var created client.ContainerCreateResult
	err := backend.SendOnce(ctx, func(ctx context.Context) error {
		return r.run(ctx, func(ctx context.Context) (err error) {
			created, err = c.api.ContainerCreate(ctx, options)
			return err
		})
	})
	if len(created.Warnings) > 0 {
		c.warnings.Store(created.ID, []lease.Warning{{Code: "docker_warning", Message: "Docker: " + r.quoteRedacted(strings.Join(created.Warnings, " "))}})
	}
	// The engine removes a container whose create failed before it responds, so its status 500 is final.
	if response, ok := errors.AsType[*responseError](err); ok && backend.IsFinalResponse(response.status, response.fromEngine) {
		return &lease.CreateErrorResponse{Err: err, Retryable: response.status == http.StatusTooManyRequests, Collided: response.status == http.StatusConflict}
	}
	if unsent, ok := errors.AsType[*lease.CreateFailure](err); ok {
		_, denied := errors.AsType[*engine.DeniedError](err)
		unsent.Retryable = !denied
	}
	return err
}

func (s Spec) buildCreateOptions(metadata lease.CreateMetadata, intent lease.Intent) client.ContainerCreateOptions {
	// A container inherits its image's labels, and an image committed from a lease has that lease's name and pool labels.
	labels := map[string]string{lease.LabelProvider: crabboxProvider, lease.LabelName: "", lease.LabelPool: ""}
	maps.Copy(labels, intent.Labels)
	maps.Copy(labels, s.Labels)
	maps.Copy(labels, metadata.Labels)

	var env []string
	for name, value := range intent.Env() {
		env = append(env, name+"="+value)
	}
	slices.Sort(env)
	entrypoint := s.Entrypoint
	if entrypoint != nil && len(entrypoint) == 0 {
		entrypoint = []string{""}
	}
	exposed, _ := s.buildPortBindings()
	return client.ContainerCreateOptions{
		Name: string(metadata.Address), Platform: s.Platform.toOCI(), NetworkingConfig: s.buildNetworkingConfig(),
		Config: &container.Config{
			Image: s.imageRef(), Cmd: s.Command, Entrypoint: entrypoint, Env: env, User: s.User,
			WorkingDir: s.WorkingDir, ExposedPorts: exposed, Labels: labels,
			Hostname: s.Hostname, Healthcheck: s.Healthcheck.buildConfig(),
			StopSignal: s.StopSignal, StopTimeout: s.getStopTimeoutSeconds(),
		},
		HostConfig: s.buildHostConfig(),
	}
}

func (s Spec) buildHostConfig() *container.HostConfig {
	_, bindings := s.buildPortBindings()
	config := &container.HostConfig{
		NetworkMode: container.NetworkMode(s.Network), PortBindings: bindings, ExtraHosts: s.buildExtraHosts(),
		Resources:     container.Resources{NanoCPUs: s.nanoCPUs(), Memory: s.MemoryMB << 20, Devices: s.buildDevices()},
		RestartPolicy: s.restartPolicy(), Privileged: s.Privileged, CapAdd: s.CapAdd, CapDrop: s.CapDrop,
		ReadonlyRootfs: s.ReadOnly, Runtime: s.Runtime, ShmSize: s.ShmSizeMB << 20,
	}
	// A nil Init or PidsLimit selects the engine's default.
	if s.Init {
		config.Init = &s.Init
	}
	if s.PIDsLimit != 0 {
		config.PidsLimit = &s.PIDsLimit
	}
	s.applyMounts(config)
	s.applySecurityOpts(config)
	return config
}
