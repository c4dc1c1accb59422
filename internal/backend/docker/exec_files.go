package docker

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

const archiveBufferBytes = 256 << 10

var _ backend.FileSystemOpener = (*connection)(nil)

var (
	rootUserPattern    = regexp.MustCompile(`^(root|0)?(:(root|0))?$`)
	virtualPathPattern = regexp.MustCompile(`^/(dev|proc|sys)(/|$)`)
	homePathPattern    = regexp.MustCompile(`^~(/|$)`)
)

// OpenFileSystem implements [backend.FileSystemOpener]. The archive API acts as root, and reads and
// writes the directory that a tmpfs hides, which any symlink may target.
func (c *connection) OpenFileSystem(ctx context.Context, login backend.Login, name string) (backend.FileSystem, bool, error) {
	inspected, err := c.inspectForAccess(ctx, login.Lease.Machine.Identity[identityKey])
	if err != nil {
		return nil, false, err
	}
	files := &archiveAPI{containerID: inspected.ID, workingDir: inspected.Config.WorkingDir}
	hasTmpfs := len(inspected.HostConfig.Tmpfs) > 0 || slices.ContainsFunc(inspected.Mounts, func(m container.MountPoint) bool { return m.Type == mount.TypeTmpfs })
	if hasTmpfs || len(login.SSHOptions) > 0 || !rootUserPattern.MatchString(cmp.Or(login.User, inspected.Config.User)) ||
		homePathPattern.MatchString(name) || virtualPathPattern.MatchString(files.resolvePath(name)) {
		return nil, false, nil
	}
	files.api, err = c.newStreamingClient()
	return files, true, err
}

// archiveAPI is the [backend.FileSystem] that `docker cp` uses.
type archiveAPI struct {
	api                     *client.Client
	containerID, workingDir string
}

func (a *archiveAPI) resolvePath(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return path.Join("/", a.workingDir, name)
}

func (a *archiveAPI) Stat(ctx context.Context, name string, follow bool) (backend.FileInfo, error) {
	name = a.resolvePath(name)
	result, err := a.api.ContainerStatPath(ctx, a.containerID, client.ContainerStatPathOptions{Path: name})
	switch {
	case errdefs.IsNotFound(err):
		return backend.FileInfo{Path: name}, nil
	case err != nil:
		return backend.FileInfo{}, wrapArchiveError("reading", name, err)
	case follow && result.Stat.Mode&fs.ModeSymlink != 0:
		return a.Stat(ctx, result.Stat.LinkTarget, false) // the engine has resolved every link
	}
	return backend.FileInfo{Path: name, Exists: true, IsDir: result.Stat.Mode.IsDir()}, nil
}

func (a *archiveAPI) Archive(ctx context.Context, file backend.FileInfo, archive io.Writer) error {
	result, err := a.api.CopyFromContainer(ctx, a.containerID, client.CopyFromContainerOptions{SourcePath: file.Path})
	if err == nil {
		defer func() { _ = result.Content.Close() }()
		// The engine sends small chunks, and each write to archive waits for its reader.
		buffered := bufio.NewWriterSize(archive, archiveBufferBytes)
		_, err = buffered.ReadFrom(result.Content)
		err = cmp.Or(err, buffered.Flush())
	}
	return wrapArchiveError("reading", file.Path, err)
}

func (a *archiveAPI) Extract(ctx context.Context, directory string, archive io.Reader) error {
	_, err := a.api.CopyToContainer(ctx, a.containerID, client.CopyToContainerOptions{DestinationPath: directory, Content: io.NopCloser(archive)})
	return wrapArchiveError("writing to", directory, err)
}

func wrapArchiveError(operation, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %q in the container: %s", operation, name, backend.Quote(err.Error()))
}
