package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

const (
	// statScript prints d, f or n, for a directory, another file or none, and then the path.
	statScript = `case $1 in "~" | "~/"*) p=$HOME${1#?};; /*) p=$1;; *) p=./$1; esac
if [ -L "$p" ] && [ "$2" = false ]; then printf 'f%s\n' "$p"; exit; fi
if [ -d "$p" ]; then printf d; elif [ -e "$p" ]; then printf f; else printf n; fi
[ -L "$p" ] && readlink -f "$p" || printf '%s\n' "$p"`
	// tarScript runs tar in the directory $1. GNU tar would interpret backslashes in a name.
	tarScript = `unset CDPATH; cd "$1" && shift && TAR_OPTIONS=--no-unquote exec tar "$@"`

	maxStatBytes = 16 << 10
)

// A FileSystem is a [backend.FileSystem] that runs the machine's sh and tar.
type FileSystem struct {
	Machine        Machine
	ConnectTimeout time.Duration
}

// Stat implements [backend.FileSystem].
func (f FileSystem) Stat(ctx context.Context, name string, follow bool) (backend.FileInfo, error) {
	var output strings.Builder
	p := NewSilentProcess("sh", "-c", statScript, "sh", name, strconv.FormatBool(follow))
	p.Out = backend.WriterFunc(func(data []byte) (int, error) {
		if output.Len() > maxStatBytes {
			return 0, errors.New("the machine's description of the path is too long")
		}
		return output.Write(data)
	})
	if err := f.runProcess(ctx, p); err != nil {
		return backend.FileInfo{}, err
	}
	line := strings.TrimSuffix(output.String(), "\n")
	if len(line) < 2 {
		return backend.FileInfo{}, fmt.Errorf("the machine's sh did not describe %q", name)
	}
	return backend.FileInfo{Path: line[1:], Exists: line[0] != 'n', IsDir: line[0] == 'd'}, nil
}

// Archive implements [backend.FileSystem].
func (f FileSystem) Archive(ctx context.Context, file backend.FileInfo, archive io.Writer) error {
	directory, member := file.Path, "."
	if !file.IsDir {
		directory, member = path.Dir(file.Path), "./"+path.Base(file.Path)
	}
	p := newTarProcess(directory, "-cf", "-", member)
	p.Out = archive
	return f.runProcess(ctx, p)
}

// Extract implements [backend.FileSystem]. File modes are preserved, and the files are owned by the login user.
func (f FileSystem) Extract(ctx context.Context, directory string, archive io.Reader) error {
	p := newTarProcess(directory, "-xpof", "-")
	p.In = archive
	return f.runProcess(ctx, p)
}

func newTarProcess(directory string, args ...string) backend.Process {
	if !path.IsAbs(directory) {
		directory = "./" + directory
	}
	return NewSilentProcess(append([]string{"sh", "-c", tarScript, "sh", directory}, args...)...)
}

func (f FileSystem) runProcess(ctx context.Context, p backend.Process) error {
	var stderr backend.Tail
	p.Err = &stderr
	switch code, err := f.Machine.Run(ctx, p, f.ConnectTimeout); {
	case err != nil:
		return err
	case code == exitNotExecutable || code == exitNotFound:
		return errors.New("the machine needs sh and tar for this copy, and one of them is missing")
	case code != 0:
		return fmt.Errorf("the machine reported: %s", backend.Quote(stderr.String()))
	}
	return nil
}
