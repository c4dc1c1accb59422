// Package daytonasim simulates Daytona's sandbox API on a loopback port. It maintains
// state as the service does, injects faults, and records what it received and
// stores, so that tests verify a client against what the server recorded.
//
// It serves the routes in routes.go. Lists filter by ID, name, labels and state,
// and sort by creation or activity; other filters are ignored.
package daytonasim

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"time"
)

// A Sim is a running simulator. Its methods are safe for concurrent use.
type Sim struct {
	url       string
	server    *http.Server
	schema    *schema // nil when traffic is not checked
	closed    chan struct{}
	closeOnce sync.Once
	handlers  sync.WaitGroup

	mu             sync.Mutex
	opts           Options
	offset         time.Duration
	organization   string
	key            string
	keys           map[string]*Key
	jwts           map[string][]string // token to its user's organizations
	snapshots      []Snapshot
	rows           []*row // every sandbox ever created, oldest first
	holds          []*hold
	lagFrom        time.Time // lagging reads are never older than this
	indexReadCount int
	injections     []*Injection
	requests       []*Request
	violations     []string
	ssh            sshState
}

// New starts a simulator with one empty organization, an API key that may write
// and delete sandboxes, and the snapshot DefaultSnapshot. If CRABBOX_TEST_SCHEMAS
// specifies a directory, traffic is checked against its daytona-openapi.json.
func New(opts Options) (*Sim, error) {
	s := &Sim{
		opts:   opts,
		closed: make(chan struct{}),
		keys:   map[string]*Key{},
		jwts:   map[string][]string{},
	}
	if dir := os.Getenv("CRABBOX_TEST_SCHEMAS"); dir != "" {
		var err error
		if s.schema, err = loadSchema(dir); err != nil {
			return nil, fmt.Errorf("CRABBOX_TEST_SCHEMAS: %w", err)
		}
	}
	s.organization = NewOrganization()
	s.key = s.AddKey(Key{})
	s.AddSnapshot(Snapshot{Name: DefaultSnapshot})

	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("start the Daytona simulator: %w", err)
	}
	s.url = "http://" + listener.Addr().String() + basePath
	s.server = &http.Server{Handler: http.HandlerFunc(s.serveRequest), ReadHeaderTimeout: time.Minute}
	// Go's client silently resends a read that fails on a reused connection,
	// which would mask some dropped responses from the code under test.
	s.server.SetKeepAlivesEnabled(false)
	go func() { _ = s.server.Serve(listener) }()
	return s, nil
}

// Close ends every request, including blocked and gated ones. The recorded requests remain readable.
func (s *Sim) Close() {
	s.closeOnce.Do(func() {
		s.mu.Lock()
		close(s.closed)
		s.mu.Unlock()
		_ = s.server.Close()
		s.handlers.Wait()
	})
}

// URL returns the API's base URL, which ends in /api.
func (s *Sim) URL() string { return s.url }

// Env returns the variables that configure the provider for the simulator.
func (s *Sim) Env() map[string]string {
	return map[string]string{"CRABBOX_DAYTONA_API_URL": s.url, "CRABBOX_DAYTONA_API_KEY": s.APIKey()}
}

// Now returns the simulator's time: real time plus every Advance.
func (s *Sim) Now() time.Time {
	defer s.lock()()
	return s.now()
}

// AdvanceClock moves the clock forward. Events that become due run in order.
func (s *Sim) AdvanceClock(d time.Duration) {
	defer s.lock()()
	s.offset += d
}

// UpdateOptions changes the options for later requests. The change function must not call the Sim.
func (s *Sim) UpdateOptions(change func(*Options)) {
	defer s.lock()()
	before := s.opts
	change(&s.opts)
	if s.opts.IndexLag != before.IndexLag || s.opts.GetLag != before.GetLag {
		s.lagFrom = s.now()
	}
}

func (s *Sim) now() time.Time { return time.Now().Add(s.offset) }

// lock acquires the mutex and runs every sandbox's due events, so that no timer or
// goroutine is needed for time to pass.
func (s *Sim) lock() (unlock func()) {
	s.mu.Lock()
	now := s.now()
	for _, r := range s.rows {
		s.runDueEvents(r, now)
	}
	return s.mu.Unlock
}
