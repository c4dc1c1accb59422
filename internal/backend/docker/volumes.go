package docker

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// listAnonymousVolumes returns the volumes that the engine created for the container, and deletes with it.
func listAnonymousVolumes(inspected container.InspectResponse) (names []string) {
	for _, mountPoint := range inspected.Mounts {
		named := slices.ContainsFunc(inspected.HostConfig.Mounts, func(m mount.Mount) bool { return m.Source == mountPoint.Name })
		if mountPoint.Type == mount.TypeVolume && fullIDPattern.MatchString(mountPoint.Name) && !named {
			names = append(names, mountPoint.Name)
		}
	}
	return names
}

// listLeftoverVolumes returns the anonymous volumes that remain after this run removed their container.
// The engine reports success even if it retained one, as it does when another container uses it.
func (c *connection) listLeftoverVolumes(ctx context.Context, containerID string) (leftovers []string, _ error) {
	stored, _ := c.removedVolumes.Load(containerID)
	names, _ := stored.([]string)
	for _, name := range names {
		err := c.call(ctx, request{operation: "inspecting volume " + name}, func(ctx context.Context) error {
			_, err := c.api.VolumeInspect(ctx, name, client.VolumeInspectOptions{})
			return err
		})
		_, transient := errors.AsType[*engine.TransientError](err)
		switch status, _ := getEngineError(err); {
		case transient && status == 0: // the engine's own error may persist, as when a volume plugin is unavailable
			return nil, err
		case err == nil:
			leftovers = append(leftovers, "volume "+name)
		case status != http.StatusNotFound:
			leftovers = append(leftovers, "volume "+name+" (could not be checked)")
		}
	}
	return leftovers, nil
}
