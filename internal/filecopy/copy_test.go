//go:build unix

package filecopy

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// A fixedArchive is a fake file system that returns the same archive for every path.
type fixedArchive struct {
	backend.FileSystem
	isDir   bool
	content []byte
}

func newFixedArchive(t *testing.T, headers ...tar.Header) fixedArchive {
	var content bytes.Buffer
	writer := tar.NewWriter(&content)
	for _, header := range headers {
		env.Must(t, writer.WriteHeader(&header))
		_, err := writer.Write(bytes.Repeat([]byte("x"), int(header.Size)))
		env.Must(t, err)
	}
	env.Must(t, writer.Close())
	return fixedArchive{isDir: headers[0].Typeflag == tar.TypeDir, content: content.Bytes()}
}

func (a fixedArchive) Stat(_ context.Context, name string, _ bool) (backend.FileInfo, error) {
	return backend.FileInfo{Path: name, Exists: true, IsDir: a.isDir}, nil
}

func (a fixedArchive) Archive(_ context.Context, _ backend.FileInfo, archive io.Writer) error {
	_, err := archive.Write(a.content)
	return err
}

func newDirectoryHeader(name string) tar.Header {
	return tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o777}
}

func newFileHeader(name string) tar.Header {
	return tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o6777, Size: 2000}
}

func newLinkHeader(typeflag byte, name, target string) tar.Header {
	return tar.Header{Typeflag: typeflag, Name: name, Linkname: target}
}

// listTree describes every file under root except those under excluded.
func listTree(t *testing.T, root, excluded string) map[string]string {
	files := map[string]string{}
	env.Must(t, filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || excluded != "" && strings.HasPrefix(name+"/", excluded+"/") {
			return err
		}
		info, err := entry.Info()
		content, _ := os.ReadFile(name)
		files[name] = info.Mode().String() + string(content)
		return err
	}))
	return files
}

func TestDownload_WritesOnlyInsideDestination(t *testing.T) {
	root := newDirectoryHeader("src/")
	for name, listHeaders := range map[string]func(outsidePath string) []tar.Header{
		"ParentPath":  func(string) []tar.Header { return []tar.Header{root, newFileHeader("src/../../sibling/file")} },
		"SiblingPath": func(string) []tar.Header { return []tar.Header{root, newFileHeader("sibling/file")} },
		"DotRoot": func(string) []tar.Header {
			return []tar.Header{newDirectoryHeader("./"), newFileHeader("../sibling/file")}
		},
		"AbsolutePath": func(outsidePath string) []tar.Header {
			return []tar.Header{newDirectoryHeader("./"), newFileHeader(outsidePath + "/file")}
		},
		"SecondFile": func(string) []tar.Header { return []tar.Header{newFileHeader("src"), newFileHeader("sibling/file")} },
		"AbsoluteSymlink": func(outsidePath string) []tar.Header {
			return []tar.Header{root, newLinkHeader(tar.TypeSymlink, "src/link", outsidePath), newFileHeader("src/link/file")}
		},
		"RelativeSymlink": func(string) []tar.Header {
			return []tar.Header{root, newLinkHeader(tar.TypeSymlink, "src/link", "../sibling"), newFileHeader("src/link/file")}
		},
		"DirectoryOverSymlink": func(outsidePath string) []tar.Header {
			return []tar.Header{root, newLinkHeader(tar.TypeSymlink, "src/link", outsidePath), newDirectoryHeader("src/link/")}
		},
		"HardLink": func(string) []tar.Header {
			return []tar.Header{root, newLinkHeader(tar.TypeLink, "src/link", "sibling/file")}
		},
		"HardLinkThroughSymlink": func(outsidePath string) []tar.Header {
			return []tar.Header{root, newLinkHeader(tar.TypeSymlink, "src/link", outsidePath), newLinkHeader(tar.TypeLink, "src/hard", "src/link/file")}
		},
		"HardLinkAsDestination": func(string) []tar.Header { return []tar.Header{newLinkHeader(tar.TypeLink, "src", "sibling/file")} },
		"SymlinkAsDestination":  func(string) []tar.Header { return []tar.Header{newLinkHeader(tar.TypeSymlink, "src", "sibling")} },
	} {
		t.Run(name, func(t *testing.T) {
			parent := t.TempDir()
			outsidePath, destination := filepath.Join(parent, "sibling"), filepath.Join(parent, "destination")
			env.Must(t, os.Mkdir(outsidePath, 0o700))
			env.Must(t, os.WriteFile(filepath.Join(outsidePath, "file"), []byte("original"), 0o600))
			expected := listTree(t, parent, destination)
			err := (&Copy{Source: "/src", Destination: destination}).Download(t.Context(), newFixedArchive(t, listHeaders(outsidePath)...))
			if diff := cmp.Diff(expected, listTree(t, parent, destination)); err == nil || diff != "" {
				t.Errorf("error %v; files outside the destination (-expected +actual):\n%s", err, diff)
			}
		})
	}
}

func TestDownload_ReplacesSymlinkAndDropsSetuid(t *testing.T) {
	destination, outsidePath := t.TempDir(), filepath.Join(t.TempDir(), "file")
	env.Must(t, os.WriteFile(outsidePath, []byte("original"), 0o600))
	machine := newFixedArchive(t, newDirectoryHeader("./"), newLinkHeader(tar.TypeSymlink, "./name", outsidePath), newFileHeader("./name"))
	env.Must(t, (&Copy{Source: "/src/.", Destination: destination}).Download(t.Context(), machine))
	info, err := os.Lstat(filepath.Join(destination, "name"))
	env.Must(t, err)
	if content, _ := os.ReadFile(outsidePath); string(content) != "original" || info.Mode() != 0o777 {
		t.Errorf("the symlink's target contains %.20q, and the file's mode is %s", content, info.Mode())
	}
}

func TestDownload_PreservesExistingFileAfterTruncatedArchive(t *testing.T) {
	directory := t.TempDir()
	destination := filepath.Join(directory, "file")
	env.Must(t, os.WriteFile(destination, []byte("original"), 0o600))
	expected, machine := listTree(t, directory, ""), newFixedArchive(t, newFileHeader("src"))
	machine.content = machine.content[:1500]
	err := (&Copy{Source: "/src", Destination: destination}).Download(t.Context(), machine)
	if diff := cmp.Diff(expected, listTree(t, directory, "")); err == nil || diff != "" {
		t.Errorf("error %v; files (-expected +actual):\n%s", err, diff)
	}
}

func TestDownload_DoesNotFollowSymlinkFromEarlierCopy(t *testing.T) {
	outsidePath := filepath.Join(t.TempDir(), "file")
	env.Must(t, os.WriteFile(outsidePath, []byte("original"), 0o600))
	transfer := &Copy{Source: "/src", Destination: filepath.Join(t.TempDir(), "destination")}
	env.Must(t, transfer.Download(t.Context(), newFixedArchive(t, newLinkHeader(tar.TypeSymlink, "src", outsidePath))))
	env.Must(t, transfer.Download(t.Context(), newFixedArchive(t, newFileHeader("src"))))
	if content, _ := os.ReadFile(outsidePath); string(content) != "original" {
		t.Errorf("the symlink's target contains %.20q", content)
	}
}
