// Package proxmoxsim simulates a Proxmox VE cluster: VMs and containers, their tasks,
// locks and permissions, on a loopback port. It follows the behaviour of
// Proxmox and shares no code with the client that it tests.
//
// A test injects faults with [Server.InjectFault] and [Server.InjectStepFault], changes the
// cluster out of band as an operator would, and asserts on the
// simulator's own record: [Server.Requests], [Server.Counts], [Server.ListCreated] and
// [Server.ListForeignWrites]. Every method is safe to call from a fault's callback.
// An operator action on a guest that does not exist is a bug in the test, and
// panics.
package proxmoxsim

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim/schema"
)

// The initial objects of every simulated cluster.
const (
	Node1         = "pve1"
	Node2         = "pve2"
	VMTemplate    = 9000 // on Node1
	CTTemplate    = 9100 // on Node1
	OSTemplate    = "local:vztmpl/debian-13-standard_13.6-1_amd64.tar.zst"
	LocalStorage  = "local-lvm"
	SharedStorage = "shared"
	ImportStorage = "imports" // local to each node
	Bridge        = "vmbr0"
	SecondBridge  = "vmbr1" // TokenID may not use it
	Pool          = "leases"

	TokenID      = "crabbox@pve!terraform" // has the minimum privileges
	TokenSecret  = "5e1f0c3a-51a7-4ed0-9c2b-0d15ea5e0001"
	RootUser     = "root@pam"
	RootPassword = "simulated-root-password"
)

// A Dialect is a release of Proxmox VE.
type Dialect string

const (
	// PVE8 returns an error's text only in the reason phrase, protects the guest
	// agent with VM.Monitor, and does not name the new guest in a clone's log.
	PVE8 Dialect = "8"
	// PVE9 is 9.2.
	PVE9 Dialect = "9"
	// PVE93 is the default. It has [NextID] enforcement, a uid for each guest, and stricter
	// privileges for cloud-init options.
	PVE93 Dialect = "9.3"
)

// Options configure a cluster. The zero value is a low-latency two-node PVE 9.3 cluster
// over plain HTTP.
type Options struct {
	Dialect         Dialect
	TLS             bool   // serve HTTPS; see Server.CAPEM
	Standalone      bool   // Node1 alone, with no cluster row in /cluster/status
	PoolScoped      bool   // TokenID has its guest privileges on Pool, not on /vms
	SharedTemplates bool   // the templates are on SharedStorage, so a clone can have a target
	StandardReasons bool   // as behind a proxy written in Go, which replaces each reason phrase
	RewordErrors    bool   // every error response, task exit status and task warning has an unrecognizable message
	NextID          NextID // the datacenter option next-id; see Server.SetNextID

	TaskTime      time.Duration // before a worker's first step; default 1 ms
	CloneTime     time.Duration // to copy the disks of a clone or unpack a container; default 2 ms
	BootTime      time.Duration // from start until the agent and DHCP respond; default none
	AuthDelay     time.Duration // before a 401; default none, 3 s on Proxmox
	LockTimeout   time.Duration // for a guest's file lock (a clone uses LockTimeout/10); default 1 s, 10 s on Proxmox
	StatsInterval time.Duration // lag of name and status in /cluster/resources; default 10 s, as on Proxmox
}

// A Server is a running simulated cluster.
type Server struct {
	opts   Options
	schema *schema.Schema // nil unless CRABBOX_TEST_SCHEMAS is set
	http   *httptest.Server
	caPEM  []byte
	closed chan struct{}
	stop   func()

	// mu guards everything below. Handlers and workers hold it except while they wait.
	mu           sync.Mutex
	changed      *sync.Cond
	activeCount  int // requests and workers in flight
	blockedCount int // requests and workers blocked at a gate or in a callback

	cluster
	access
	importTable
	taskTable
	faultTable
	record
}

// New starts a cluster on a free loopback port. If CRABBOX_TEST_SCHEMAS names a
// directory, every request is checked against the proxmox-api-schema.json in it.
func New(opts Options) (*Server, error) {
	opts.Dialect = cmp.Or(opts.Dialect, PVE93)
	opts.TaskTime = cmp.Or(opts.TaskTime, time.Millisecond)
	opts.CloneTime = cmp.Or(opts.CloneTime, 2*time.Millisecond)
	opts.LockTimeout = cmp.Or(opts.LockTimeout, time.Second)
	opts.StatsInterval = cmp.Or(opts.StatsInterval, 10*time.Second)
	if !slices.Contains([]Dialect{PVE8, PVE9, PVE93}, opts.Dialect) {
		return nil, fmt.Errorf("unknown dialect %q: expected 8, 9 or 9.3", opts.Dialect)
	}

	s := &Server{opts: opts, closed: make(chan struct{})}
	s.changed = sync.NewCond(&s.mu)
	s.stop = sync.OnceFunc(func() { close(s.closed) })
	var err error
	if dir := os.Getenv("CRABBOX_TEST_SCHEMAS"); dir != "" {
		if s.schema, err = loadSchema(dir); err != nil {
			return nil, fmt.Errorf("CRABBOX_TEST_SCHEMAS is set: %w", err)
		}
	}
	if s.rootCA, err = newCertificate(nil); err != nil {
		return nil, err
	}
	s.caPEM = encodePEM(s.rootCA)
	leaf, err := newCertificate(s.rootCA)
	if err != nil {
		return nil, err
	}
	s.seedCluster()

	mux := http.NewServeMux()
	mux.HandleFunc("GET /sim/status", s.serveStatusText)
	mux.HandleFunc("GET /sim/status.json", s.serveStatusJSON)
	mux.HandleFunc("/", s.serveAPI)
	s.http = httptest.NewUnstartedServer(mux)
	s.http.Config.IdleTimeout = 5 * time.Second
	s.http.Config.ErrorLog = log.New(os.Stderr, "Proxmox simulator: ", 0)
	if opts.TLS {
		s.http.TLS = &tls.Config{Certificates: []tls.Certificate{*leaf}, MinVersion: tls.VersionTLS12}
		s.http.StartTLS()
	} else {
		s.http.Start()
	}
	return s, nil
}

// Close stops the server and its workers. The record remains readable.
func (s *Server) Close() {
	s.stop()
	s.withLock(s.changed.Broadcast)
	s.http.CloseClientConnections()
	s.http.Close()
	s.withLock(func() {
		for s.activeCount > 0 {
			s.changed.Wait()
		}
	})
}

// URL is the cluster's address, without /api2/json.
func (s *Server) URL() string { return s.http.URL }

// CAPEM is the CA that signed the certificate served with Options.TLS.
func (s *Server) CAPEM() []byte { return s.caPEM }

// Env returns the variables that configure the provider for the cluster.
func (s *Server) Env() map[string]string {
	return map[string]string{
		"CRABBOX_PROXMOX_API_URL":      s.URL(),
		"CRABBOX_PROXMOX_TOKEN_ID":     TokenID,
		"CRABBOX_PROXMOX_TOKEN_SECRET": TokenSecret,
	}
}

// WaitUntilIdle waits until every request and task has ended or is blocked at a gate.
// A request's callback may call it. A step's callback would deadlock.
func (s *Server) WaitUntilIdle() {
	s.withLock(func() {
		for s.activeCount > s.blockedCount {
			s.changed.Wait()
		}
	})
}

func (s *Server) withLock(action func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	action()
}

func (s *Server) withoutLock(action func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	action()
}

// spawnGoroutine runs action in the background, with the lock held.
func (s *Server) spawnGoroutine(action func()) {
	s.activeCount++
	go s.withLock(func() {
		defer s.decrementActiveCount()
		action()
	})
}

func (s *Server) decrementActiveCount() {
	s.activeCount--
	s.changed.Broadcast()
}

// sleep releases the lock for d, or until interrupt or the server is closed.
func (s *Server) sleep(d time.Duration, interrupt <-chan struct{}) {
	s.withoutLock(func() {
		select {
		case <-time.After(d):
		case <-interrupt:
		case <-s.closed:
		}
	})
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

// schemas caches each directory's schema, because parsing it takes longer than most tests.
var schemas sync.Map

func loadSchema(dir string) (*schema.Schema, error) {
	load, _ := schemas.LoadOrStore(dir, sync.OnceValues(func() (*schema.Schema, error) {
		return schema.Load(filepath.Join(dir, "proxmox-api-schema.json"))
	}))
	return load.(func() (*schema.Schema, error))() //nolint:forcetypeassert // stored on the line above
}
