package proxmox

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

const (
	// agentWaitTimeout bounds the wait for a node's lock, and then for the response, so that no agent blocks a plan.
	agentWaitTimeout = 5 * time.Second
	// agentRequestTimeout exceeds the 30 seconds after which Proxmox responds with a timeout of its own.
	agentRequestTimeout = 35 * time.Second
)

// mutexes contains one lock for each key. Its zero value is empty.
type mutexes[K comparable] struct{ byKey sync.Map }

func (m *mutexes[K]) lock(ctx context.Context, key K) (unlock func(), err error) {
	stored, _ := m.byKey.LoadOrStore(key, semaphore.NewWeighted(1))
	mutex, _ := stored.(*semaphore.Weighted)
	return func() { mutex.Release(1) }, mutex.Acquire(ctx, 1)
}

// queryAgent sends a GET request to a VM's guest agent. path is relative to the VM.
//
// A request to an unresponsive agent occupies one of the node's three API workers, so a run has at most
// one in flight on each node. The request retains the node's lock until it ends, even if the caller has timed out.
func queryAgent[T any](ctx context.Context, g *guest, operation, path string) (T, error) {
	var response struct {
		value T
		err   error
	}
	var zero T
	lockCtx, cancel := context.WithTimeout(ctx, agentWaitTimeout)
	defer cancel()
	unlock, err := g.api.agentLocks.lock(lockCtx, g.node)
	if err != nil {
		return zero, engine.MarkTransient(fmt.Errorf("%s: skipped, as another agent request on that node has no response yet", operation))
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer unlock()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), agentRequestTimeout)
		defer cancel()
		response.value, response.err = getJSON[T](ctx, g.api, operation, g.formatPath(path))
	}()
	select {
	case <-done:
		return response.value, response.err
	case <-ctx.Done():
		return zero, engine.MarkTransient(fmt.Errorf("%s: %w", operation, ctx.Err()))
	case <-time.After(agentWaitTimeout):
		return zero, engine.MarkTransient(fmt.Errorf("%s: no response within %s", operation, agentWaitTimeout))
	}
}
