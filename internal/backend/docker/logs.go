package docker

import (
	"context"
	"strconv"
	"strings"
	"unicode"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

const (
	logTailLineCount = 20
	maxLogLineBytes  = 400
	// The engine logs a line in entries of up to logEntryBytes, and counts entries, not lines.
	logEntryCount = 100
	logEntryBytes = 16 << 10
)

// readLogTail returns the last lines that the container printed, without its secrets.
func (h handle) readLogTail(ctx context.Context) (string, error) {
	var output strings.Builder
	secrets := h.listSecrets()
	err := h.call(ctx, request{operation: "reading the log of container " + h.id, secrets: secrets}, func(ctx context.Context) error {
		options := client.ContainerLogsOptions{ShowStdout: true, ShowStderr: true, Tail: strconv.Itoa(logEntryCount)}
		stream, err := h.api.ContainerLogs(backend.WithStreamLimit(ctx), h.id, options)
		if err != nil {
			return err
		}
		defer stream.Close()
		_, err = stdcopy.StdCopy(&output, &output, stream)
		return err
	})
	if err != nil {
		return "", err
	}
	text := output.String()
	if len(text) >= (logEntryCount-logTailLineCount)*logEntryBytes {
		_, text, _ = strings.Cut(text, "\n") // the tail may begin inside a line, and so inside a secret
	}
	// Redaction runs first, since a secret that is truncated or escaped would no longer match.
	lines := strings.Split(strings.TrimRight(secrets.Redact(text), "\r\n"), "\n")
	lines = lines[max(0, len(lines)-logTailLineCount):]
	for i, line := range lines {
		lines[i] = escapeLine(strings.TrimSuffix(line, "\r"))
	}
	return strings.Join(lines, "\n"), nil
}

// escapeLine truncates a line, and escapes control characters, as in `\x1b`.
func escapeLine(line string) string {
	var escaped strings.Builder
	for _, r := range line {
		switch {
		case escaped.Len() >= maxLogLineBytes:
			return escaped.String() + "…"
		case r == '\t':
			escaped.WriteString("    ")
		case unicode.IsGraphic(r):
			escaped.WriteRune(r)
		default:
			escaped.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return escaped.String()
}
