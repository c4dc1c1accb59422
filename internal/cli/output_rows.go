package cli

import (
	"bufio"
	"bytes"
	"fmt"
)

// maxAlignedRows is the maximum number of table rows that are buffered for alignment.
const maxAlignedRows = 10_000

// A rowWriter prints a list of any length, as a table or as a JSON object with one key.
type rowWriter struct {
	session  *session
	out      *bufio.Writer
	key      string
	rowCount int
	pending  [][]string
}

func (s *session) newRowWriter(key string, header []string) *rowWriter {
	return &rowWriter{session: s, out: bufio.NewWriterSize(s.Out, 1<<16), key: key, pending: [][]string{header}}
}

// writeRow prints either value or cells.
func writeRow[T any](w *rowWriter, value T, cells []string) error {
	w.rowCount++
	if !w.session.json {
		if w.pending = append(w.pending, cells); len(w.pending) <= maxAlignedRows {
			return nil
		}
		return w.flushTable()
	}
	const indent = "    "
	encoded, err := encodeJSON(value, indent)
	if err != nil {
		return wrapOutputError(err)
	}
	separator := ","
	if w.rowCount == 1 {
		separator, w.session.jsonStarted = fmt.Sprintf("{\n  %q: [", w.key), true
	}
	_, err = fmt.Fprintf(w.out, "%s\n%s%s", separator, indent, bytes.TrimSpace(encoded))
	return wrapOutputError(err)
}

func (w *rowWriter) flushTable() error {
	writeTable(w.out, w.pending)
	w.pending = nil
	return wrapOutputError(w.out.Flush())
}

// finishList ends a complete list. Without it the JSON stays malformed, so that no script treats a partial list as complete.
func (w *rowWriter) finishList() error {
	switch {
	case !w.session.json:
		return w.flushTable()
	case w.rowCount == 0:
		fmt.Fprintf(w.out, "{\n  %q: []\n}\n", w.key)
	default:
		fmt.Fprint(w.out, "\n  ]\n}\n")
	}
	return wrapOutputError(w.out.Flush())
}

// appendIf adds the cells of optional columns.
func appendIf(condition bool, row []string, cells ...string) []string {
	if condition {
		return append(row, cells...)
	}
	return row
}
