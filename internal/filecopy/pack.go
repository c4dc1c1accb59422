package filecopy

import (
	"archive/tar"
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// packTree writes the tree at source as an archive whose root entry is rootName. With the name ".", that
// entry is omitted, so that an existing directory retains its mode.
func (c *Copy) packTree(archive io.Writer, source, rootName string) error {
	buffered := bufio.NewWriterSize(archive, bufferBytes)
	writer, buffer := tar.NewWriter(buffered), make([]byte, bufferBytes)
	err := filepath.WalkDir(source, func(localPath string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		relative, err := filepath.Rel(source, localPath)
		if name := path.Join(rootName, filepath.ToSlash(relative)); err == nil && name != "." {
			err = c.packEntry(writer, localPath, name, entry, buffer)
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := writer.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func (c *Copy) packEntry(writer *tar.Writer, localPath, name string, entry fs.DirEntry, buffer []byte) error {
	if entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
		c.OnSkip(localPath)
		return nil
	}
	header, err := newHeader(localPath, name, entry)
	if err == nil {
		err = writer.WriteHeader(header)
	}
	if err != nil || header.Typeflag != tar.TypeReg {
		return err
	}
	file, err := os.Open(localPath)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if err := c.copyContent(writer, file, header.Size, buffer); err != nil {
		return fmt.Errorf("copying %q: %w", localPath, err)
	}
	return nil
}

// newHeader uses the GNU format, which stores names as bytes, and omits the owner.
func newHeader(localPath, name string, entry fs.DirEntry) (*tar.Header, error) {
	info, err := entry.Info()
	if err != nil {
		return nil, err
	}
	header := &tar.Header{Format: tar.FormatGNU, Name: name, Mode: int64(info.Mode() & fs.ModePerm), ModTime: info.ModTime()}
	if info.Mode()&fs.ModeSticky != 0 {
		header.Mode |= 0o1000
	}
	switch {
	case info.IsDir():
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
	case info.Mode().IsRegular():
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
	default:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = os.Readlink(localPath)
	}
	return header, err
}
