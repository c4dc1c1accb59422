// Package docker leases containers from a Docker engine.
//
// The scope is the engine's ID, the address is the container's name, and the identity is its full
// ID. The marker is sent as labels in the create request, and labels never change afterwards.
package docker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/moby/moby/client"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	kind lease.Kind = "docker"
	// crabboxProvider is the Crabbox CLI's name for this backend.
	crabboxProvider = "local-container"
	identityKey     = "container_id"
)

// Driver describes the backend.
var Driver = backend.Driver{
	Kind:         kind,
	Block:        "docker",
	Capabilities: backend.Capabilities{Scope: "engine ID", Address: "container name", Identity: []string{identityKey}},
	ParseSpec:    parseSpec,
	CheckCreate:  checkCreate,
	CheckPool:    checkPool,
	Open: func(o backend.Options) (backend.Connection, error) {
		return openConnection(o, client.DefaultDockerHost)
	},
}

// A connection is the client of one engine for the duration of one run.
type connection struct {
	engine.NoReservations
	api      *client.Client
	endpoint endpoint
	home     configHome
	// checks caches the preflight checks that have passed in this run.
	checks cache.OnceOK
	// podman is set once the API version has been negotiated.
	podman atomic.Bool
	// warnings stores the engine's warnings for each create, by container ID.
	warnings sync.Map
	// removedVolumes stores the anonymous volumes of each container that this run removed, by container ID.
	removedVolumes sync.Map
}

func openConnection(o backend.Options, defaultHost string) (backend.Connection, error) {
	home := findConfigHome(o.Env)
	target, err := findEndpoint(o, home, defaultHost)
	if err != nil {
		return nil, err
	}
	api, err := newClient(target, o)
	if err != nil {
		return nil, err
	}
	return &connection{api: api, endpoint: target, home: home}, nil
}

// Scope implements [engine.Backend].
func (c *connection) Scope(ctx context.Context, _ lease.Location) (lease.Installation, error) {
	var response client.SystemInfoResult
	err := c.call(ctx, request{operation: "reading the engine ID"}, func(ctx context.Context) (err error) {
		response, err = c.api.Info(ctx, client.InfoOptions{})
		return err
	})
	if err == nil && response.Info.ID == "" {
		err = errors.New("the response has no engine ID: check that the host is a Docker engine")
	}
	// Hosts created from one image share an ID, and another storage driver or data root hides containers.
	details := lease.ScopeDetails{
		"host_name": response.Info.Name, "storage_driver": response.Info.Driver, "data_root": response.Info.DockerRootDir,
	}
	return lease.Installation{Scope: lease.Scope(response.Info.ID), Details: details}, err
}

// checkEngine refuses an engine on which a lease could be acquired and never released.
func (c *connection) checkEngine(ctx context.Context) error {
	if err := c.negotiateVersion(ctx); err != nil || !c.podman.Load() {
		return err
	}
	return fmt.Errorf("%s is Podman, which is not supported: it reports a new engine ID each time, "+
		"so a lease could never be released; use a Docker engine", c.endpoint.host)
}

// Diagnose implements [backend.Connection].
func (c *connection) Diagnose(ctx context.Context) []backend.Check {
	if err := c.checkEngine(ctx); err != nil {
		return []backend.Check{backend.NewCheck("reach", "", err)}
	}
	installation, scopeErr := c.Scope(ctx, "")
	machines, listErr := c.List(ctx, "")
	checks := []backend.Check{
		backend.NewCheck("reach", fmt.Sprintf("%s, API %s", c.endpoint.host, c.api.ClientVersion()), nil),
		backend.NewCheck("scope", "engine "+string(installation.Scope), scopeErr),
		backend.NewCheck("rights", fmt.Sprintf("can list containers (%d have a lease ID); write permissions cannot be checked", len(machines)), listErr),
	}
	if c.endpoint.isExposed() {
		checks = append(checks, backend.Check{
			Name: "transport", Result: backend.Warn,
			Detail: "the engine's certificate is not verified, so env and registry credentials can be intercepted: set tls_verify or use ssh://",
		})
	}
	return checks
}
