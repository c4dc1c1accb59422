package cli

import (
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// newLogger writes progress to w or, if verbose, the complete debug log. Both use [writeLine],
// because hclog's own format does not escape control characters in a message.
func newLogger(w io.Writer, verbose bool) hclog.Logger {
	log := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard})
	if verbose {
		log.RegisterSink(debugSink{w})
	} else {
		log.RegisterSink(progressSink{w})
	}
	return log
}

// A progressSink writes a short line for each commit, wait and retry.
type progressSink struct{ w io.Writer }

func (p progressSink) Accept(_ string, level hclog.Level, message string, args ...any) {
	if level < hclog.Info {
		return
	}
	for pair := range slices.Chunk(args, 2) {
		switch value := fmt.Sprint(pair[len(pair)-1]); {
		case value == "":
		case pair[0] == "lease_id":
			message = value + ": " + message
		case pair[0] == "reason", pair[0] == "error":
			message += ": " + value
		}
	}
	writeLine(p.w, "%s", message)
}

// A debugSink writes every entry, with its time and all of its fields.
type debugSink struct{ w io.Writer }

func (d debugSink) Accept(_ string, level hclog.Level, message string, args ...any) {
	for pair := range slices.Chunk(args, 2) {
		message += fmt.Sprintf(" %v=%q", pair[0], fmt.Sprint(pair[len(pair)-1]))
	}
	writeLine(d.w, "%s [%s] %s", time.Now().UTC().Format("2006-01-02T15:04:05.000Z"), level, message)
}

// A lockedWriter serializes writes.
type lockedWriter struct {
	mutex sync.Mutex
	w     io.Writer
}

func (l *lockedWriter) Write(p []byte) (int, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.w.Write(p)
}
