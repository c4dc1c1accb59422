package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
)

type readerFunc func([]byte) (int, error)

func (r readerFunc) Read(p []byte) (int, error) { return r(p) }

// guardOutput reports a failed write to abort, and not to the backend. The command's output is then
// still drained, so that it can be stopped cleanly.
func guardOutput(w io.Writer, abort context.CancelCauseFunc) io.Writer {
	return backend.WriterFunc(func(p []byte) (int, error) {
		if len(p) == 0 {
			return 0, nil
		}
		if _, err := w.Write(p); err != nil {
			abort(&diagnostic.Error{Code: diagnostic.CodeOutputFailed, Err: err})
		}
		return len(p), nil
	})
}

// guardInput reports a failed read to abort, and then waits for the connection to end. Otherwise the
// command would treat partial input as complete.
func guardInput(connectionCtx context.Context, r io.Reader, abort context.CancelCauseFunc) io.Reader {
	empty := true
	return readerFunc(func(p []byte) (int, error) {
		n, err := r.Read(p)
		if empty = empty && n == 0; empty && errors.Is(err, syscall.EBADF) {
			return 0, io.EOF // nohup leaves standard input open for writing only
		}
		if err != nil && !errors.Is(err, io.EOF) {
			abort(fmt.Errorf("reading standard input: %w", err))
			<-connectionCtx.Done()
		}
		return n, err
	})
}

// gateInput reads nothing from r until ready is closed, so an attempt that fails early consumes no input.
func gateInput(connectionCtx context.Context, ready <-chan struct{}, r io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		select {
		case <-ready:
			return r.Read(p)
		case <-connectionCtx.Done():
			return 0, io.EOF
		}
	})
}

// newClosableReader returns a reader of r that reaches EOF once closeInput is called, even while r blocks.
func newClosableReader(connectionCtx context.Context, r io.Reader) (_ io.Reader, closeInput func()) {
	reader, writer := io.Pipe()
	closeInput = func() { _ = writer.Close() }
	context.AfterFunc(connectionCtx, closeInput)
	go func() {
		_, _ = io.Copy(writer, r)
		closeInput()
	}()
	return reader, closeInput
}
