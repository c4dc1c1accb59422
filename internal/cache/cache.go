// Package cache lets the leases of a run share a backend's responses, so that concurrent leases do
// not send duplicate requests.
package cache

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// A Cache stores the latest value for each key. Its zero value is empty.
type Cache[K comparable, V any] struct {
	// MaxAge, if set, is how long after its load began a value may be used. Now defaults to [time.Now].
	MaxAge time.Duration
	Now    func() time.Time

	mu      sync.Mutex
	entries map[K]*entry[V]
}

type entry[V any] struct {
	lock      *semaphore.Weighted
	loadCount atomic.Int64
	// loadNumber identifies the load that returned the value, and is 0 before the first.
	loadNumber int64
	startedAt  time.Time
	value      V
}

// An Age describes how old a value may be.
type Age int

// The ages.
const (
	Cached Age = iota
	// Fresh is a value whose load began after the call.
	Fresh
)

// Get returns a value of the expected age, loading it only if no cached value satisfies that age. Loads of one key are serialized,
// and an error is not cached, so that one lease's timeout does not fail another.
func (c *Cache[K, V]) Get(ctx context.Context, key K, expected Age, load func() (V, error)) (V, error) {
	e, calledAt := c.getEntry(key), c.now()
	var lastStaleLoad int64
	if expected == Fresh {
		lastStaleLoad = e.loadCount.Load()
	}
	if err := e.lock.Acquire(ctx, 1); err != nil {
		var zero V
		return zero, err
	}
	defer e.lock.Release(1)
	if e.loadNumber <= lastStaleLoad || c.MaxAge > 0 && calledAt.Sub(e.startedAt) > c.MaxAge {
		number, startedAt := e.loadCount.Add(1), c.now()
		value, err := load()
		if err != nil {
			return value, err
		}
		e.loadNumber, e.startedAt, e.value = number, startedAt, value
	}
	return e.value, nil
}

func (c *Cache[K, V]) now() time.Time {
	if c.Now == nil {
		return time.Now()
	}
	return c.Now()
}

func (c *Cache[K, V]) getEntry(key K) *entry[V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[K]*entry[V]{}
	}
	if c.entries[key] == nil {
		c.entries[key] = &entry[V]{lock: semaphore.NewWeighted(1)}
	}
	return c.entries[key]
}

// OnceOK records the checks that have to pass only once in a run.
type OnceOK struct{ passed Cache[string, struct{}] }

// Do runs check unless it has passed under that name.
func (o *OnceOK) Do(ctx context.Context, name string, check func() error) error {
	_, err := o.passed.Get(ctx, name, Cached, func() (struct{}, error) { return struct{}{}, check() })
	return err
}
