package nocloud

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/fat12"
)

// ImageBytes is the size of every image. QEMU rejects a raw disk whose size is not aligned.
const ImageBytes = 1 << 20

// buildImage builds the image in memory, so that no secret is written to a temporary file.
func buildImage(files map[string]string) ([]byte, error) {
	image := make([]byte, ImageBytes)
	filesystem, err := fat12.Create(file.New(memoryFile{bytes.NewReader(image), image}, false), ImageBytes, 0, 0, "CIDATA", true)
	if err != nil {
		return nil, fmt.Errorf("formatting the seed: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		output, err := filesystem.OpenFile("/"+name, os.O_CREATE|os.O_RDWR)
		if err == nil {
			_, err = io.WriteString(output, files[name])
			err = errors.Join(err, output.Close())
		}
		if err != nil {
			return nil, fmt.Errorf("writing %s to the seed: %w", name, err)
		}
	}
	return image, nil
}

// A memoryFile is a file of fixed size, whose Reader reads data.
type memoryFile struct {
	*bytes.Reader
	data []byte
}

func (f memoryFile) WriteAt(data []byte, offset int64) (int, error) {
	if offset+int64(len(data)) > int64(len(f.data)) {
		return 0, io.ErrShortWrite
	}
	return copy(f.data[offset:], data), nil
}

func (memoryFile) Stat() (fs.FileInfo, error) { return nil, errors.ErrUnsupported }
func (memoryFile) Close() error               { return nil }
