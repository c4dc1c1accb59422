package engine

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// BatchOptions configure [Engine.ForEach].
type BatchOptions struct {
	// Concurrency is how many leases of each backend are processed concurrently. Below 2, everything
	// runs in order, on the caller's goroutine.
	Concurrency int
	// Timeout bounds the work on each lease.
	Timeout time.Duration
}

// A LeaseFunc processes one lease of a batch with the batch's engine, and reports its own failure.
type LeaseFunc func(ctx context.Context, e *Engine, l lease.Lease) error

// ForEach calls work for each lease, until ctx ends. It waits for an unavailable backend once, not
// once for each lease: from then on, the batch's calls to that backend fail immediately.
func (e *Engine) ForEach(ctx context.Context, leases []lease.Lease, options BatchOptions, work LeaseFunc) {
	New(e.Config).runBatch(ctx, leases, options, work)
}

func (e *Engine) runBatch(ctx context.Context, leases []lease.Lease, options BatchOptions, work LeaseFunc) {
	process := func(l lease.Lease) {
		e.runAtSite(ctx, l.Site(), options.Timeout, func(ctx context.Context) error { return work(ctx, e, l) })
	}
	if options.Concurrency < 2 {
		for _, l := range leases {
			process(l)
		}
		return
	}
	leasesByKind := map[lease.Kind][]lease.Lease{}
	for _, l := range leases {
		leasesByKind[l.Kind] = append(leasesByKind[l.Kind], l)
	}
	// Each backend has its own workers, so that a slow one blocks no other.
	var backends sync.WaitGroup
	for _, queue := range leasesByKind {
		backends.Go(func() {
			var workers errgroup.Group
			workers.SetLimit(options.Concurrency)
			for _, l := range queue {
				workers.Go(func() error { process(l); return nil })
			}
			_ = workers.Wait() // no worker returns an error
		})
	}
	backends.Wait()
}

// runAtSite probes a site's backend and runs work, unless ctx has ended. After a failure the backend
// is probed again, since an outage may begin in the middle of a batch.
func (e *Engine) runAtSite(ctx context.Context, site lease.Site, timeout time.Duration, work func(context.Context) error) {
	e.outages.probeSource(site.Kind, func() error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return e.retryRead(ctx, func() error {
			backend, err := e.Backends(site.Kind)
			if err == nil {
				_, err = e.getInstallation(ctx, backend, site, cache.Fresh)
			}
			return err
		})
	})
	if ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := work(ctx); err != nil && diagnostic.GetConflictReason(err) == "" {
		e.outages.getState(site.Kind).probed.Store(false)
	}
}
