package remote

import (
	"bytes"
	"io"
)

// maxReportBytes exceeds the length of any report of the wrapper.
const maxReportBytes = 64

// A reportFilter extracts the wrapper's one report from a stream. A report is the tag and the rest
// of its line. Output before and after it is forwarded unchanged.
type reportFilter struct {
	tag           []byte
	before, after io.Writer
	// report is the text after the tag. It is set before reported is closed.
	report   string
	reported chan struct{}

	// pending may be the start of the report.
	pending []byte
}

func newReportFilter(tag string, before, after io.Writer) *reportFilter {
	return &reportFilter{tag: []byte(tag), before: before, after: after, reported: make(chan struct{})}
}

func (f *reportFilter) Write(p []byte) (int, error) {
	if isClosed(f.reported) {
		return f.after.Write(p)
	}
	f.pending = append(f.pending, p...)
	start := f.findReportStart()
	if _, err := f.before.Write(f.pending[:start]); err != nil {
		return 0, err
	}
	f.pending = append(f.pending[:0], f.pending[start:]...)

	line, rest, complete := bytes.Cut(f.pending, []byte("\n"))
	if !complete && len(line) <= len(f.tag)+maxReportBytes {
		return len(p), nil
	}
	f.report, f.pending = string(line[len(f.tag):]), nil
	close(f.reported)
	_, err := f.after.Write(rest)
	return len(p), err
}

// findReportStart returns the offset of the tag in pending, or else the offset of a trailing prefix of the tag.
func (f *reportFilter) findReportStart() int {
	if start := bytes.Index(f.pending, f.tag); start >= 0 {
		return start
	}
	start := max(0, len(f.pending)-len(f.tag))
	for !bytes.HasPrefix(f.tag, f.pending[start:]) {
		start++
	}
	return start
}

// flush forwards pending bytes that were not a report.
func (f *reportFilter) flush() { _, _ = f.before.Write(f.pending) }
