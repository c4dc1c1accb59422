package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// nonexistentImageID matches no image, since that would require a preimage of SHA-256.
var nonexistentImageID = "sha256:" + strings.Repeat("0", 64)

// Precheck implements [engine.Backend].
func (c *connection) Precheck(ctx context.Context, request engine.PrecheckRequest) error {
	spec, err := c.checkIntent(ctx, request.Intent)
	if err != nil {
		return err
	}
	if err := c.checkHostConfig(ctx, spec); err != nil {
		return err
	}
	if conflict, err := c.findPortConflict(ctx, spec.Ports, request.Replaces.ID); conflict != "" || err != nil {
		return cmp.Or(err, errors.New(conflict))
	}
	if request.Download {
		return c.ensureImage(ctx, spec)
	}
	return c.checkImage(ctx, spec)
}

// checkHostConfig requests that the engine validate the settings that depend on its host, which may be remote.
// The API has no dry run, but a create is validated before its image is resolved. With an image that
// cannot exist, it therefore creates nothing: status 400 means invalid, and 404 means valid.
func (c *connection) checkHostConfig(ctx context.Context, spec Spec) error {
	hasBind := slices.ContainsFunc(spec.Mounts, func(m Mount) bool { return m.Type == mount.TypeBind })
	if !hasBind && spec.CPUs == 0 && len(spec.CapAdd)+len(spec.CapDrop) == 0 && spec.Runtime == "" {
		return nil
	}
	err := c.call(ctx, request{operation: "validating the container's configuration"}, func(ctx context.Context) error {
		_, err := c.api.ContainerCreate(ctx, client.ContainerCreateOptions{Config: &container.Config{Image: nonexistentImageID}, HostConfig: spec.buildHostConfig()})
		return err
	})
	if response, ok := errors.AsType[*responseError](err); ok && (!response.fromEngine || response.status != http.StatusBadRequest) {
		return nil
	}
	return err
}

// findPortConflict describes a running container, other than the replaced lease's, that publishes one
// of the host ports. It returns "" if there is none.
func (c *connection) findPortConflict(ctx context.Context, ports []Port, replaced lease.ID) (string, error) {
	filters := client.Filters{}
	for _, port := range ports {
		if port.Host != 0 {
			filters.Add("publish", fmt.Sprintf("%d/%s", port.Host, cmp.Or(port.Protocol, network.TCP)))
		}
	}
	if len(filters) == 0 {
		return "", nil
	}
	containers, err := c.listContainers(ctx, client.ContainerListOptions{Filters: filters})
	for _, other := range containers {
		if replaced != "" && other.Labels[lease.LabelLease] == string(replaced) {
			continue
		}
		for _, port := range ports {
			if slices.ContainsFunc(other.Ports, port.conflictsWith) {
				return fmt.Sprintf("host port %d is in use by container %.80q", port.Host, strings.TrimPrefix(getPrimaryName(other), "/")), nil
			}
		}
	}
	return "", err
}

func (p Port) conflictsWith(published container.PortSummary) bool {
	ip := p.getHostIP()
	overlaps := ip == published.IP || ip.Is4() == published.IP.Is4() && (ip.IsUnspecified() || published.IP.IsUnspecified())
	return overlaps && p.Host != 0 && p.Host == int(published.PublicPort) && string(cmp.Or(p.Protocol, network.TCP)) == published.Type
}
