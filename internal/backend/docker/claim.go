package docker

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/moby/client"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Labels never change, so a claim is recorded in the container's name: crabbox-cbx-0123456789ab.ci_2f42.
const claimedNamePrefix = `^/?crabbox-cbx-[0-9a-f]{12}\.`

var (
	claimedNamePattern = regexp.MustCompile(claimedNamePrefix + `(.+)$`)
	escapedBytePattern = regexp.MustCompile(`[^A-Za-z0-9.-]`)
)

// escapeName is percent-encoding with "_", since a container's name cannot contain "%".
func escapeName(name lease.Name) string {
	return escapedBytePattern.ReplaceAllStringFunc(string(name), func(character string) string {
		return "_" + strings.ReplaceAll(fmt.Sprintf("% x", character), " ", "_")
	})
}

// withClaimLabels returns a pooled container's labels, plus the labels of the lease name that containerName encodes.
func withClaimLabels(labels lease.Labels, containerName string) lease.Labels {
	match := claimedNamePattern.FindStringSubmatch(containerName)
	if match == nil || labels[lease.LabelPool] == "" || labels[lease.LabelName] != "" {
		return labels
	}
	name, _ := url.PathUnescape(strings.ReplaceAll(match[1], "_", "%")) // empty if it is corrupt
	labels = maps.Clone(labels)
	maps.Copy(labels, lease.Name(name).ToLabels(labels.ToLease().Project))
	return labels
}

// RecordClaim implements [engine.ClaimRecorder].
func (h handle) RecordClaim(ctx context.Context, _ lease.Project, name lease.Name, machine *lease.Machine) error {
	containerName := machine.Labels.Marker().ID.MachineName() + "." + escapeName(name)
	err := h.sendChange(ctx, request{operation: "renaming container " + h.id}, func(ctx context.Context) error {
		_, err := h.api.ContainerRename(ctx, h.id, client.ContainerRenameOptions{NewName: containerName})
		return err
	})
	if err != nil {
		if latest, _ := h.tryInspectContainer(ctx, h.id); latest != nil && latest.Name != h.inspected.Name {
			return engine.NewBusyError("container %s has been renamed since it was read", h.id)
		}
		return err
	}
	machine.Name, machine.Address, machine.Labels = containerName, lease.Address(containerName), withClaimLabels(machine.Labels, containerName)
	return nil
}

// findClaimed returns the pooled containers that were claimed for the query's name.
func (c *connection) findClaimed(ctx context.Context, q engine.Query) ([]lease.Machine, error) {
	machines, err := c.listMachines(ctx, client.Filters{}.Add("name", claimedNamePrefix+regexp.QuoteMeta(escapeName(q.Name))+"$"))
	key, value := q.Label()
	return slices.DeleteFunc(machines, func(m lease.Machine) bool { return m.Labels[key] != value }), err
}

// checkPool refuses a fixed host port, which only one container can bind.
func checkPool(spec lease.Spec) error {
	requested, _ := spec.(Spec)
	for _, port := range requested.Ports {
		if port.Host != 0 {
			return lease.NewAttributeError("ports", "has the host port %d, which a pool's containers cannot share: omit host", port.Host)
		}
	}
	return nil
}
