// Package filecopy copies files between this host and a machine by the rules of `docker cp`.
package filecopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

const bufferBytes = 256 << 10

// A Copy is one transfer.
type Copy struct {
	Source, Destination string
	// FollowLink copies the target of a Source that is a symlink.
	FollowLink bool
	// OnSkip is called for each device, socket or named pipe, which are not copied.
	OnSkip func(name string)

	// FileCount and ByteCount are the current progress.
	FileCount, ByteCount atomic.Int64
}

// A pathSpec is a slash-separated path as the user entered it.
type pathSpec string

// selectsContents reports whether the path denotes a directory's contents, as "dir/." does.
func (p pathSpec) selectsContents() bool {
	base := path.Base(string(p))
	return base == "." || base == ".." || base == "/" || path.Clean(string(p)) == "~"
}

func (p pathSpec) requiresDirectory() bool {
	return strings.HasSuffix(string(p), "/") || p.selectsContents()
}

// planPlacement reports whether the source is copied into the destination directory, and under which name.
// Otherwise it is copied to the destination path itself.
func (c *Copy) planPlacement(sourceSpec, destinationSpec pathSpec, source, destination backend.FileInfo) (name string, inside bool, _ error) {
	switch {
	case !source.Exists:
		return "", false, fmt.Errorf("the source %q does not exist", c.Source)
	case !source.IsDir && sourceSpec.requiresDirectory():
		return "", false, fmt.Errorf("the source %q is not a directory", c.Source)
	case destination.IsDir && sourceSpec.selectsContents():
		return ".", true, nil
	case destination.IsDir:
		return path.Base(string(sourceSpec)), true, nil
	case destination.Exists && (source.IsDir || destinationSpec.requiresDirectory()):
		return "", false, fmt.Errorf("the destination %q is not a directory", c.Destination)
	case !source.IsDir && destinationSpec.requiresDirectory():
		return "", false, fmt.Errorf("the destination directory %q does not exist", c.Destination)
	}
	return "", false, nil
}

// Upload copies the local Source to Destination on a machine.
func (c *Copy) Upload(ctx context.Context, machine backend.FileSystem) error {
	sourceSpec := pathSpec(filepath.ToSlash(c.Source))
	source, err := statLocal(c.Source, c.FollowLink || sourceSpec.requiresDirectory())
	if err != nil {
		return err
	}
	destination, err := machine.Stat(ctx, path.Clean(c.Destination), true)
	if err != nil {
		return err
	}
	directory := destination.Path
	name, inside, err := c.planPlacement(sourceSpec, pathSpec(c.Destination), source, destination)
	if err != nil {
		return err
	}
	if !inside {
		directory, name = path.Dir(destination.Path), path.Base(destination.Path)
	}
	return pipeArchive(
		func(archive io.Writer) error { return c.packTree(archive, source.Path, name) },
		func(archive io.Reader) error { return machine.Extract(ctx, directory, archive) })
}

// Download copies Source on a machine to the local Destination, and writes to no other path.
func (c *Copy) Download(ctx context.Context, machine backend.FileSystem) error {
	sourceSpec := pathSpec(c.Source)
	source, err := machine.Stat(ctx, path.Clean(c.Source), c.FollowLink || sourceSpec.requiresDirectory())
	if err != nil {
		return err
	}
	// A symlink to a file is replaced, since an earlier copy may have created it.
	destination, err := statLocal(c.Destination, true)
	if err == nil && !destination.IsDir {
		destination, err = statLocal(c.Destination, false)
	}
	if err != nil {
		return err
	}
	directory := destination.Path
	name, inside, err := c.planPlacement(sourceSpec, pathSpec(filepath.ToSlash(c.Destination)), source, destination)
	if err != nil {
		return err
	}
	if !inside {
		directory, name = filepath.Dir(destination.Path), filepath.Base(destination.Path)
	}
	return pipeArchive(
		func(archive io.Writer) error { return machine.Archive(ctx, source, archive) },
		func(archive io.Reader) error { return c.unpackArchive(archive, directory, name, source.IsDir, inside) })
}

func statLocal(name string, follow bool) (backend.FileInfo, error) {
	name = filepath.Clean(name)
	info, err := os.Lstat(name)
	if err == nil && follow && info.Mode()&fs.ModeSymlink != 0 {
		var target string
		if target, err = filepath.EvalSymlinks(name); err == nil {
			return statLocal(target, false)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return backend.FileInfo{Path: name}, nil
	}
	return backend.FileInfo{Path: name, Exists: true, IsDir: err == nil && info.IsDir()}, err
}

// pipeArchive runs write and read concurrently, and returns the error of the one that failed first.
func pipeArchive(write func(io.Writer) error, read func(io.Reader) error) error {
	reader, writer := io.Pipe()
	writeResult := make(chan error, 1)
	go func() {
		err := write(writer)
		writeResult <- err
		writer.CloseWithError(err)
	}()
	readErr := read(reader)
	select {
	case writeErr := <-writeResult:
		return cmp.Or(writeErr, readErr)
	default:
		_ = reader.Close()
		<-writeResult
		return readErr
	}
}

// copyContent copies exactly size bytes of one file.
func (c *Copy) copyContent(destinationFile io.Writer, sourceFile io.Reader, size int64, buffer []byte) error {
	countingWriter := backend.WriterFunc(func(data []byte) (int, error) {
		c.ByteCount.Add(int64(len(data)))
		return destinationFile.Write(data)
	})
	copiedCount, err := io.CopyBuffer(countingWriter, io.LimitReader(sourceFile, size), buffer)
	if err == nil && copiedCount < size {
		err = fmt.Errorf("the file size decreased from %d to %d bytes during the copy", size, copiedCount)
	}
	c.FileCount.Add(1)
	return err
}
