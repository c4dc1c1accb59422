package filecopy

import (
	"archive/tar"
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

// copiedModeBits excludes setuid and setgid, which would grant the permissions of the local user.
const copiedModeBits = fs.ModePerm | fs.ModeSticky

// An unpacker extracts an archive that is not trusted.
type unpacker struct {
	*Copy
	reader *tar.Reader
	buffer []byte
	// root confines every write, and rootEntry is the archive's name for it.
	root      *os.Root
	rootEntry string
	// replacesDestination is set if the first entry becomes the destination path itself.
	replacesDestination bool
	// directories have their modes and times set last, when nothing more is written into them.
	directories []directoryAttributes
}

type directoryAttributes struct {
	name    string
	mode    fs.FileMode
	modTime time.Time
}

// unpackArchive extracts the archive's first entry as name in directory, and the others beneath that.
func (c *Copy) unpackArchive(archive io.Reader, directory, name string, isDir, inside bool) error {
	parent, err := os.OpenRoot(directory)
	if err != nil {
		return err
	}
	defer func() { _ = parent.Close() }()
	buffered := bufio.NewReaderSize(archive, bufferBytes)
	u := &unpacker{Copy: c, reader: tar.NewReader(buffered), buffer: make([]byte, bufferBytes), root: parent, replacesDestination: !inside}
	switch firstHeader, readErr := u.reader.Next(); {
	case readErr != nil:
		err = fmt.Errorf("reading the machine's archive: %w", readErr)
	case isDir != (firstHeader.Typeflag == tar.TypeDir):
		err = fmt.Errorf("the type of %q changed during the copy", c.Source)
	case isDir:
		err = u.extractTree(firstHeader, name)
	default:
		err = u.extractSingleEntry(firstHeader, name)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, buffered) // the sender's error follows the archive's padding
	}
	return err
}

func (u *unpacker) extractSingleEntry(header *tar.Header, name string) error {
	// A later copy to the same destination would follow a symlink to a directory.
	if header.Typeflag == tar.TypeLink || header.Typeflag == tar.TypeSymlink && u.replacesDestination && u.isLocalDirectory(header.Linkname) {
		return fmt.Errorf("%q is a link to %.200q, which is outside the destination; --follow-link copies its target", u.Source, header.Linkname)
	}
	if err := u.extractEntry(header, name); err != nil {
		return err
	}
	switch extraHeader, err := u.reader.Next(); {
	case err == nil:
		return newUnexpectedEntryError(extraHeader)
	case !errors.Is(err, io.EOF):
		return fmt.Errorf("reading the machine's archive: %w", err)
	}
	return nil
}

func (u *unpacker) extractTree(firstHeader *tar.Header, name string) (err error) {
	if name != "." {
		if err := u.createDirectory(name); err != nil {
			return err
		}
		u.deferAttributes(firstHeader, ".")
	}
	if u.root, err = u.root.OpenRoot(name); err != nil {
		return err
	}
	defer func() { _ = u.root.Close() }()
	u.rootEntry = path.Clean(firstHeader.Name)
	for {
		header, err := u.reader.Next()
		if errors.Is(err, io.EOF) {
			return u.applyDirectoryAttributes()
		}
		if err != nil {
			return fmt.Errorf("reading the machine's archive: %w", err)
		}
		name, inside := u.relativizeEntry(header.Name)
		if !inside {
			return newUnexpectedEntryError(header)
		}
		if err := u.extractEntry(header, name); err != nil {
			return fmt.Errorf("copying %.200q: %s", name, backend.Quote(err.Error()))
		}
	}
}

func (u *unpacker) relativizeEntry(entry string) (name string, inside bool) {
	name, inside = path.Clean(entry), true
	if u.rootEntry != "." {
		name, inside = strings.CutPrefix(name, strings.TrimSuffix(u.rootEntry, "/")+"/")
	}
	return filepath.FromSlash(name), inside && name != "." && filepath.IsLocal(name)
}

func (u *unpacker) extractEntry(header *tar.Header, name string) error {
	switch header.Typeflag {
	case tar.TypeDir:
		u.deferAttributes(header, name)
		return u.createDirectory(name)
	case tar.TypeReg, tar.TypeGNUSparse:
		return u.createOrReplace(name, func(name string) error { return u.createFile(header, name) })
	case tar.TypeSymlink:
		return u.createOrReplace(name, func(name string) error { return u.root.Symlink(header.Linkname, name) })
	case tar.TypeLink:
		target, inside := u.relativizeEntry(header.Linkname)
		if !inside {
			return fmt.Errorf("its hard link target %.200q is outside the source", header.Linkname)
		}
		return u.createOrReplace(name, func(name string) error { return u.root.Link(target, name) })
	}
	u.OnSkip(name)
	return nil
}

func (u *unpacker) createDirectory(name string) error {
	const ownerAccess = 0o700
	err := u.root.Mkdir(name, ownerAccess)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	switch existing, err := u.root.Lstat(name); {
	case err != nil:
		return err
	case !existing.IsDir():
		return fmt.Errorf("cannot replace the file %q with a directory", name)
	case existing.Mode()&ownerAccess != ownerAccess:
		return u.root.Chmod(name, existing.Mode()|ownerAccess)
	}
	return nil
}

// createOrReplace replaces an existing file by a rename, so that it is never written through, and
// is preserved if the copy fails.
func (u *unpacker) createOrReplace(name string, create func(name string) error) error {
	if err := create(name); !errors.Is(err, fs.ErrExist) {
		return err
	}
	if existing, err := u.root.Lstat(name); err == nil && existing.IsDir() {
		return fmt.Errorf("cannot replace the directory %q with a file", name)
	}
	temporaryName := filepath.Join(filepath.Dir(name), ".crabbox-"+rand.Text())
	defer func() { _ = u.root.Remove(temporaryName) }()
	if err := create(temporaryName); err != nil {
		return err
	}
	return u.root.Rename(temporaryName, name)
}

func (u *unpacker) createFile(header *tar.Header, name string) error {
	file, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = errors.Join(u.copyContent(file, u.reader, header.Size, u.buffer), file.Chmod(header.FileInfo().Mode()&copiedModeBits), file.Close())
	if err != nil {
		return errors.Join(err, u.root.Remove(name))
	}
	return u.root.Chtimes(name, time.Time{}, header.ModTime)
}

func (u *unpacker) deferAttributes(header *tar.Header, name string) {
	u.directories = append(u.directories, directoryAttributes{name, header.FileInfo().Mode() & copiedModeBits, header.ModTime})
}

func (u *unpacker) applyDirectoryAttributes() error {
	for _, directory := range slices.Backward(u.directories) {
		if err := errors.Join(u.root.Chtimes(directory.name, time.Time{}, directory.modTime), u.root.Chmod(directory.name, directory.mode)); err != nil {
			return err
		}
	}
	return nil
}

func (u *unpacker) isLocalDirectory(linkTarget string) bool {
	if !filepath.IsAbs(linkTarget) {
		linkTarget = u.root.Name() + string(filepath.Separator) + linkTarget // Join would resolve ".." lexically
	}
	info, err := os.Stat(linkTarget)
	return err == nil && info.IsDir()
}

func newUnexpectedEntryError(header *tar.Header) error {
	return fmt.Errorf("the machine sent %.200q, which is outside the source", header.Name)
}
