// Package daytonav2sim simulates Daytona's v2 API on a loopback port, from its OpenAPI document and its
// documentation. Where those leave a behavior unspecified, an option selects it.
package daytonav2sim

import (
	"cmp"
	"crypto/rand"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/sshgateway"
)

// The images that every project can use.
const (
	PlatformImage = "ubuntu-24.04"
	ProjectImage  = "acme/build:1"
	FailedImage   = "failed-build"
)

// Options describe the server. The zero value has no delays.
type Options struct {
	// SearchLag is the delay before a change is visible in the search index.
	SearchLag time.Duration
	// QueueTime is the delay until a create or a start reaches running, and DeleteTime the duration of a deletion.
	QueueTime, DeleteTime time.Duration
	// MaxTimeout is the plan's maximum timeout. The default is 24 hours.
	MaxTimeout time.Duration
	// Policy is the outcome of a network policy.
	Policy PolicyOutcome

	// Daytona does not document the remaining behaviors.

	// PurgeDeleted returns 404 for a deleted sandbox immediately.
	PurgeDeleted bool
	// ReplayChangedBody returns the idempotency key's sandbox regardless of the body, and not a 409.
	ReplayChangedBody bool
	// RejectionRetainsKey retains the idempotency key of a rejected create.
	RejectionRetainsKey bool
	// IgnoreKey simulates a create that is routed to another regional endpoint, which has its own keys.
	IgnoreKey bool
	// SuspendTimer disarms the timeout of a stopped or paused sandbox.
	SuspendTimer bool
	// CapLifetime applies MaxTimeout to a sandbox's whole lifetime, renewals included.
	CapLifetime bool
	// ForbidOtherProject responds to a request for another project's sandbox with 403, and not 404.
	ForbidOtherProject bool
	// StaleAfterStart serves the sandbox's previous state, as version 0, to the first GET request after a start.
	StaleAfterStart bool
}

// A PolicyOutcome is the result of applying a network policy.
type PolicyOutcome string

// The outcomes. All but PolicyIgnored are the policy's status.
const (
	PolicyApplied PolicyOutcome = "applied"
	PolicyPending PolicyOutcome = "pending"
	PolicyFailed  PolicyOutcome = "failed"
	PolicyIgnored PolicyOutcome = "ignored"
)

type apiKey struct {
	project     string
	permissions []string
}

// A Sim is a running simulator of one organization. Its methods are safe for concurrent use.
type Sim struct {
	server *httptest.Server
	schema *schema // nil if traffic is not checked

	mu                    sync.Mutex
	opts                  Options
	offset                time.Duration
	organization, project string
	key                   string
	keys                  map[string]apiKey
	rows                  []*row    // every sandbox ever created, oldest first
	indexedAt             time.Time // the search index is never older than this
	retainedKeys          map[string]bool
	nextRejection         *response
	tokens                []Token
	gateway               *sshgateway.Gateway
	violations            []string
}

// New starts a simulator with one project and its API key. If CRABBOX_TEST_SCHEMAS specifies a directory,
// traffic is checked against its daytona-v2-openapi.json.
func New(opts Options) (*Sim, error) {
	document, err := loadSchema()
	if err != nil {
		return nil, err
	}
	s := &Sim{
		opts: opts, schema: document, organization: uuid.NewString(), project: uuid.NewString(),
		keys: map[string]apiKey{}, retainedKeys: map[string]bool{},
	}
	s.key = s.AddKey(s.project)
	s.server = httptest.NewServer(s.newHandler())
	return s, nil
}

// Close stops the server and its SSH gateway.
func (s *Sim) Close() {
	s.server.Close()
	defer s.lock()()
	if s.gateway != nil {
		s.gateway.Close()
	}
}

// URL returns the API's base URL.
func (s *Sim) URL() string { return s.server.URL }

// Project returns the ID of the first project.
func (s *Sim) Project() string { return s.project }

// Env returns the variables that configure the provider for the first project.
func (s *Sim) Env() map[string]string {
	return map[string]string{"CRABBOX_DAYTONA_V2_API_URL": s.URL(), "CRABBOX_DAYTONA_V2_API_KEY": s.key}
}

// AddKey returns a new API key of a project, with every permission but the denied ones.
func (s *Sim) AddKey(project string, denied ...string) string {
	defer s.lock()()
	key, permissions := "dtn_"+rand.Text(), []string{"read:sandboxes", "write:sandboxes", "delete:sandboxes", "read:limits", "read:images"}
	s.keys[key] = apiKey{project, slices.DeleteFunc(permissions, func(name string) bool { return slices.Contains(denied, name) })}
	return key
}

// UpdateOptions changes the options for later requests.
func (s *Sim) UpdateOptions(change func(*Options)) {
	defer s.lock()()
	change(&s.opts)
}

// AdvanceClock moves the clock forward.
func (s *Sim) AdvanceClock(d time.Duration) {
	defer s.lock()()
	s.offset += d
}

// RejectNextCreate causes the API to respond to one valid create with an error.
func (s *Sim) RejectNextCreate(status int, code, message string) {
	defer s.lock()()
	s.nextRejection = new(newError(status, code, message))
}

// Violations describes the requests and responses that did not match the OpenAPI document.
func (s *Sim) Violations() []string {
	defer s.lock()()
	return slices.Clone(s.violations)
}

func (s *Sim) now() time.Time { return time.Now().Add(s.offset) }

func (s *Sim) maxTimeout() time.Duration { return cmp.Or(s.opts.MaxTimeout, 24*time.Hour) }

// lock acquires the mutex and runs every sandbox's due events, so that time passes without a goroutine.
func (s *Sim) lock() (unlock func()) {
	s.mu.Lock()
	for _, r := range s.rows {
		s.runDueEvents(r)
	}
	return s.mu.Unlock
}
