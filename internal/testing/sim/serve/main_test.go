package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
)

// lineWriter sends each write to the test.
type lineWriter chan string

func (w lineWriter) Write(p []byte) (int, error) {
	w <- string(p)
	return len(p), nil
}

func TestRun_ServesUntilInterrupted(t *testing.T) {
	t.Parallel()
	for args, expected := range map[string]struct {
		variable, path string
		status         int
	}{
		"proxmox -dialect 8 -clone-time 1s": {"CRABBOX_PROXMOX_API_URL", "/sim/status", http.StatusOK},
		"daytona-v2 -search-lag 1s":         {"CRABBOX_DAYTONA_V2_API_URL", "/sandboxes/search", http.StatusUnauthorized},
		"daytona -profile old":              {"CRABBOX_DAYTONA_API_URL", "/sandbox", http.StatusUnauthorized},
	} {
		t.Run(args, func(t *testing.T) {
			t.Parallel()
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			var stderr bytes.Buffer
			stdout, done := make(lineWriter, 8), make(chan error, 1)
			go func() { done <- run(ctx, strings.Fields(args), stdout, &stderr) }()
			var line string
			select {
			case line = <-stdout:
			case err := <-done:
				t.Fatalf("run returned before writing to stdout: %v", err)
			}
			var env map[string]string
			if err := json.Unmarshal([]byte(line), &env); err != nil || strings.Count(line, "\n") != 1 {
				t.Fatalf("stdout %q is not one line of flat JSON: %v", line, err)
			}
			req, err := http.NewRequestWithContext(ctx, http.MethodGet, env[expected.variable]+expected.path, http.NoBody)
			if err != nil {
				t.Fatal(err)
			}
			resp, err := http.DefaultClient.Do(req)
			if err != nil {
				t.Fatal(err)
			}
			if err := resp.Body.Close(); err != nil || resp.StatusCode != expected.status {
				t.Errorf("GET %s: %s, %v; expected %d", expected.path, resp.Status, err, expected.status)
			}
			interrupt()
			if err := <-done; err != nil || len(stdout) > 0 || !strings.Contains(stderr.String(), "simulator") {
				t.Errorf("run: %v, with %d more writes to stdout and stderr %q", err, len(stdout), &stderr)
			}
		})
	}
}

func TestRun_RejectsInvalidArguments(t *testing.T) {
	t.Parallel()
	for args, expected := range map[string]string{
		"":                     "proxmox|daytona",
		"xen":                  "proxmox|daytona",
		"proxmox -dialect 7":   "8, 9 or 9.3",
		"proxmox 8":            "unexpected argument",
		"daytona -profile new": "expected hosted or old",
	} {
		if err := run(t.Context(), strings.Fields(args), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("serve %s: %v, expected %q", args, err, expected)
		}
	}
}
