package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
)

// A report is a command's result. It encodes as the command's JSON.
type report interface {
	// write prints the human-readable form.
	write(w io.Writer)
}

func (s *session) printReport(r report) error {
	if s.json {
		return wrapOutputError(writeJSON(s.Out, r))
	}
	out := bufio.NewWriter(s.Out)
	r.write(out)
	return wrapOutputError(out.Flush())
}

func writeJSON[T any](w io.Writer, value T) error {
	encoded, err := encodeJSON(value, "")
	if err == nil {
		_, err = w.Write(encoded)
	}
	return err
}

// encodeJSON preserves text, and escapes non-graphic characters. Each line but the first starts with prefix.
func encodeJSON[T any](value T, prefix string) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent(prefix, "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	escaped := make([]byte, 0, encoded.Len())
	for _, r := range encoded.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped, nil
}

// writeTable aligns rows, with a dash for an empty cell.
func writeTable(w io.Writer, rows [][]string) {
	aligned := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(diagnostic.SanitizeText(cell), "-")
		}
		fmt.Fprintln(aligned, strings.Join(cells, "\t"))
	}
	_ = aligned.Flush() // w stores its own error
}

// writeLine writes one line, escaping any control characters in args.
func writeLine(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, diagnostic.SanitizeText(fmt.Sprintf(format, args...)))
}

// A timestamp is a time in RFC 3339, UTC and whole seconds. The zero value formats as "" and encodes as null.
type timestamp time.Time

func (t timestamp) String() string {
	if time.Time(t).IsZero() {
		return ""
	}
	return time.Time(t).UTC().Format(time.RFC3339)
}

func (t timestamp) MarshalJSON() ([]byte, error) { return json.Marshal(orNull(t.String())) }

func orNull[T ~string](text T) *T {
	if text == "" {
		return nil
	}
	return &text
}

// orEmpty replaces a nil map, so that it encodes as {}.
func orEmpty[M ~map[string]V, V any](m M) M {
	if m == nil {
		return M{}
	}
	return m
}

// formatAge formats a duration in its largest suitable unit.
func formatAge(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", max(d, 0)/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dd", d/day)
}
