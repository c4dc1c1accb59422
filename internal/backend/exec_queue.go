package backend

import (
	"bytes"
	"io"
	"sync"
)

const (
	runningQueueBytes = 256 << 10
	// drainingQueueBytes exceeds the buffer capacity of the pipes and sockets between the remote process and this process.
	drainingQueueBytes = 32 << 20
)

// An OutputQueue decouples a process's output from a slow reader. Container runtimes discard unread
// output a few seconds after a process exits, so after the exit the queue buffers all remaining output.
type OutputQueue struct {
	mu               sync.Mutex
	changed          *sync.Cond
	chunks           []outputChunk
	size             int
	draining, closed bool
	flushed          chan struct{}
}

type outputChunk struct {
	destination io.Writer
	data        []byte
}

// NewOutputQueue returns a queue that must be closed.
func NewOutputQueue() *OutputQueue {
	q := &OutputQueue{flushed: make(chan struct{})}
	q.changed = sync.NewCond(&q.mu)
	go q.flush()
	return q
}

// Wrap returns a writer that queues its data for destination, whose errors are ignored.
func (q *OutputQueue) Wrap(destination io.Writer) io.Writer {
	return WriterFunc(func(p []byte) (int, error) {
		if len(p) == 0 {
			return 0, nil
		}
		q.mu.Lock()
		defer q.mu.Unlock()
		for q.isFull() {
			q.changed.Wait()
		}
		q.chunks, q.size = append(q.chunks, outputChunk{destination, bytes.Clone(p)}), q.size+len(p)
		q.changed.Broadcast()
		return len(p), nil
	})
}

func (q *OutputQueue) isFull() bool {
	return q.size >= drainingQueueBytes || q.size >= runningQueueBytes && !q.draining
}

// IsFull reports whether a write would block.
func (q *OutputQueue) IsFull() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.isFull()
}

// SetDraining raises the size limit while draining is true.
func (q *OutputQueue) SetDraining(draining bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.draining = draining
	q.changed.Broadcast()
}

// Close returns once all queued data has been written.
func (q *OutputQueue) Close() {
	q.mu.Lock()
	q.closed = true
	q.changed.Broadcast()
	q.mu.Unlock()
	<-q.flushed
}

func (q *OutputQueue) flush() {
	defer close(q.flushed)
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.chunks) > 0 || !q.closed {
		if len(q.chunks) == 0 {
			q.changed.Wait()
			continue
		}
		chunk := q.chunks[0]
		q.chunks[0], q.chunks = outputChunk{}, q.chunks[1:]
		q.mu.Unlock()
		_, _ = chunk.destination.Write(chunk.data)
		q.mu.Lock()
		q.size -= len(chunk.data)
		q.changed.Broadcast()
	}
}
