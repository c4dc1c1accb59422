package backend

import (
	"context"
	"io"
)

// A FileSystem transfers a machine's files as tar archives. A relative path is resolved against the
// working directory of commands.
type FileSystem interface {
	// Stat follows a symlink in the last element of path only if follow is set.
	Stat(ctx context.Context, path string, follow bool) (FileInfo, error)
	// Archive writes file, a result of Stat, to archive. Its entry is first, followed by its descendants.
	Archive(ctx context.Context, file FileInfo, archive io.Writer) error
	// Extract unpacks an archive into an existing directory.
	Extract(ctx context.Context, directory string, archive io.Reader) error
}

// FileInfo is the result of [FileSystem.Stat].
type FileInfo struct {
	// Path is the target's path if a symlink was followed.
	Path          string
	Exists, IsDir bool
}

// A FileSystemOpener is a [Connection] whose API transfers files without running a command.
type FileSystemOpener interface {
	// OpenFileSystem reports false if the API would not return the same result for path as tar on the machine.
	OpenFileSystem(ctx context.Context, login Login, path string) (FileSystem, bool, error)
}
