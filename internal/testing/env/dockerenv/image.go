package dockerenv

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// Image is in every engine. It has busybox's commands under /bin, and runs sh by default.
const Image = "busybox:local"

// BuildRootFS returns Image's only layer as a tar archive, for a test that builds or serves an image.
func BuildRootFS() ([]byte, error) {
	busybox, err := env.FindTool("busybox-static")
	if err != nil {
		return nil, err
	}
	program, err := os.ReadFile(busybox)
	if err != nil {
		return nil, err
	}
	commands, err := exec.CommandContext(context.Background(), busybox, "--list").Output()
	if err != nil {
		return nil, fmt.Errorf("list busybox's commands: %w", err)
	}
	headers := []tar.Header{
		{Name: "bin/", Typeflag: tar.TypeDir, Mode: 0o755},
		{Name: "tmp/", Typeflag: tar.TypeDir, Mode: 0o1777},
	}
	for command := range strings.FieldsSeq(string(commands)) {
		if command != "busybox" {
			headers = append(headers, tar.Header{Name: "bin/" + command, Typeflag: tar.TypeSymlink, Linkname: "busybox"})
		}
	}
	headers = append(headers, tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(program))})

	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for _, header := range headers {
		if err := archive.WriteHeader(&header); err != nil {
			return nil, err
		}
	}
	if _, err := archive.Write(program); err != nil {
		return nil, err
	}
	err = archive.Close()
	return layer.Bytes(), err
}

func (e *Engine) importImage() error {
	layer, err := BuildRootFS()
	if err != nil {
		return err
	}
	ctx := context.Background()
	query := url.Values{"fromSrc": {"-"}, "repo": {Image}, "changes": {`CMD ["sh"]`}}
	progress, err := e.sendRequest(ctx, http.MethodPost, "/images/create?"+query.Encode(), bytes.NewReader(layer))
	if err != nil {
		return err
	}
	// An import that fails partially still has status 200.
	if _, err := e.sendRequest(ctx, http.MethodGet, "/images/"+Image+"/json", nil); err != nil {
		return fmt.Errorf("%w; the import printed: %s", err, progress)
	}
	return nil
}
