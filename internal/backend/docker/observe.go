package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// maxInspectAttempts distinguishes a transient failure to inspect a container from a permanent one.
const maxInspectAttempts = 4

var fullIDPattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Observe implements [engine.Backend]. A bound container is read by its ID, which a rename does not change.
// Once it is deleted, a lookup by name finds any container that replaced it.
func (c *connection) Observe(ctx context.Context, target engine.Target) (engine.Observation, error) {
	if id := target.Identity[identityKey]; id != "" {
		if observed, err := c.inspectContainer(ctx, id); observed.Machine != nil || err != nil {
			return observed, err
		}
	}
	return c.inspectContainer(ctx, string(target.Address))
}

// inspectContainer reads the container with exactly that full ID or name, and returns an empty
// observation if there is none.
func (c *connection) inspectContainer(ctx context.Context, ref string) (none engine.Observation, _ error) {
	// The reference may be read from Terraform's state, and is part of a URL.
	if !objectNamePattern.MatchString(ref) {
		return none, fmt.Errorf("%.80q is neither the ID nor the name of a container", ref)
	}
	delays := &backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, Multiplier: 3, MaxInterval: time.Second}
	inspected, err := backoff.Retry(ctx, func() (*container.InspectResponse, error) { return c.tryInspectContainer(ctx, ref) },
		backoff.WithBackOff(delays), backoff.WithMaxTries(maxInspectAttempts))
	switch {
	case inspected == nil:
		return none, err
	case !fullIDPattern.MatchString(inspected.ID) || inspected.State == nil || inspected.Config == nil || inspected.HostConfig == nil:
		return none, fmt.Errorf("inspecting container %s: the response does not describe a container", ref)
	// The engine resolves IDs, names and ID prefixes alike.
	case inspected.ID != ref && (fullIDPattern.MatchString(ref) || inspected.Name != "/"+ref):
		return none, fmt.Errorf("the engine resolved %s to another container, %s, named %.80q: rename that container", ref, inspected.ID, inspected.Name)
	}
	return c.buildObservation(*inspected), nil
}

// tryInspectContainer returns nil if the container does not exist. The engine's list is authoritative after a 404 with an
// unknown message, and after a 500. Only the failure to inspect a listed container is retried here.
func (c *connection) tryInspectContainer(ctx context.Context, ref string) (*container.InspectResponse, error) {
	var response client.ContainerInspectResult
	err := c.call(ctx, request{operation: "inspecting container " + ref}, func(ctx context.Context) (err error) {
		response, err = c.api.ContainerInspect(ctx, ref, client.ContainerInspectOptions{})
		return err
	})
	switch {
	case err == nil:
		return &response.Container, nil
	case isNoSuchContainer(err, ref):
		return nil, nil
	case !hasStatus(err, http.StatusNotFound, http.StatusInternalServerError):
		return nil, backoff.Permanent(err)
	}
	filters := client.Filters{}.Add("name", "^/"+regexp.QuoteMeta(ref)+"$")
	if fullIDPattern.MatchString(ref) {
		filters = client.Filters{}.Add("id", ref)
	}
	listed, listErr := c.listContainers(ctx, client.ContainerListOptions{All: true, Filters: filters})
	switch {
	case listErr != nil:
		return nil, backoff.Permanent(listErr)
	case len(listed) == 0 && hasStatus(err, http.StatusNotFound):
		return nil, nil
	case len(listed) == 0:
		return nil, backoff.Permanent(err)
	case listed[0].State == container.StateRemoving:
		return nil, backoff.Permanent(engine.NewBusyError("container %s is being removed", ref))
	}
	return nil, fmt.Errorf("%s; the engine lists the container, so its files may be corrupt. If restarting Docker does not help, "+
		"delete it with `docker rm --force --volumes %s`, and run again", err.Error(), ref)
}

// Find implements [engine.Backend].
func (c *connection) Find(ctx context.Context, q engine.Query) ([]lease.Machine, error) {
	key, value := q.Label()
	machines, err := c.listMachines(ctx, client.Filters{}.Add("label", key+"="+value))
	if err != nil || q.Name == "" || !q.Pooled {
		return machines, err
	}
	claimed, err := c.findClaimed(ctx, q)
	return append(machines, claimed...), err
}

// List implements [engine.Backend].
func (c *connection) List(ctx context.Context, _ lease.Location) ([]lease.Machine, error) {
	return c.listMachines(ctx, client.Filters{}.Add("label", lease.LabelLease))
}

func (c *connection) listMachines(ctx context.Context, filters client.Filters) ([]lease.Machine, error) {
	items, err := c.listContainers(ctx, client.ContainerListOptions{All: true, Filters: filters})
	if err != nil {
		return nil, err
	}
	machines := make([]lease.Machine, len(items))
	for i, item := range items {
		if !fullIDPattern.MatchString(item.ID) {
			return nil, errors.New("listing containers: an entry has no ID")
		}
		machines[i] = newMachine(item.ID, getPrimaryName(item), item.Labels)
	}
	return machines, nil
}

func (c *connection) listContainers(ctx context.Context, options client.ContainerListOptions) ([]container.Summary, error) {
	var response client.ContainerListResult
	err := c.call(ctx, request{operation: "listing containers"}, func(ctx context.Context) (err error) {
		response, err = c.api.ContainerList(ctx, options)
		return err
	})
	if err == nil && response.Items == nil {
		err = errors.New("listing containers: the response is not a list")
	}
	return response.Items, err
}

// getPrimaryName omits the names, such as "/web/db", that links assign to a container.
func getPrimaryName(item container.Summary) string {
	for _, name := range item.Names {
		if strings.Count(name, "/") == 1 {
			return name
		}
	}
	return item.ID
}

// ProveAbsent implements [engine.Backend]. The engine has one store of containers, so its
// status 404, received after the engine ID was checked, proves absence.
func (c *connection) ProveAbsent(ctx context.Context, target engine.Target, lastObservation engine.Observation) (lease.Proof, error) {
	ref := cmp.Or(target.Identity[identityKey], string(target.Address))
	observed, err := c.inspectContainer(ctx, ref)
	m, lastMachine := observed.Machine, lastObservation.Machine
	switch {
	case err != nil:
		return lease.Proof{}, err
	case m == nil:
		leftovers, err := c.listLeftoverVolumes(ctx, ref)
		return lease.Proof{Evidence: fmt.Sprintf("the engine %s has no container %s", target.Scope, ref), Leftovers: leftovers}, err
	case lastMachine != nil && lastMachine.NativeID == m.NativeID:
		return lease.Proof{Evidence: fmt.Sprintf("in the engine %s the name belongs to the unrelated container %s", target.Scope, m.NativeID)}, nil
	}
	return lease.Proof{}, engine.NewBusyError("container %s was created during the absence check", ref)
}
