package cli

import (
	"context"
	"os"
	"time"

	"golang.org/x/term"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

// resizePollInterval replaces SIGWINCH, which Windows lacks.
const resizePollInterval = 250 * time.Millisecond

// A terminal is a [backend.Terminal], as two file descriptors.
type terminal struct{ in, out int }

// findTerminal returns nil unless both the input and the output are a terminal.
func findTerminal(stdio Streams) backend.Terminal {
	in, _ := stdio.In.(*os.File)
	out, _ := stdio.Out.(*os.File)
	if t := (terminal{in: int(in.Fd()), out: int(out.Fd())}); term.IsTerminal(t.in) && term.IsTerminal(t.out) {
		return t
	}
	return nil
}

func (t terminal) MakeRaw() (restore func(), _ error) {
	previousState, err := term.MakeRaw(t.in)
	return func() { _ = term.Restore(t.in, previousState) }, err
}

func (t terminal) WatchSize(ctx context.Context) <-chan backend.TerminalSize {
	sizes := make(chan backend.TerminalSize)
	go func() {
		defer close(sizes)
		var lastSize backend.TerminalSize
		for ctx.Err() == nil {
			width, height, err := term.GetSize(t.out)
			if size := (backend.TerminalSize{Width: uint16(width), Height: uint16(height)}); err == nil && size != lastSize {
				select {
				case sizes <- size:
					lastSize = size
				case <-ctx.Done():
				}
			}
			time.Sleep(resizePollInterval)
		}
	}()
	return sizes
}
