package daytonasim

import "time"

// Options describe the deployment. The zero value is a healthy hosted service
// with no quota. Sim.UpdateOptions changes them while the simulator runs.
type Options struct {
	Profile   Profile
	Paginated Paginated
	// KeyOrganization is the format of the current key's organizationId. The Legacy
	// profile always omits it.
	KeyOrganization FieldFormat

	// Quota bounds each organization's total, and SandboxLimit one sandbox. A zero
	// field is unlimited.
	Quota, SandboxLimit Resources
	// Suspended, NoRunners and Maintenance each enable the corresponding error response.
	Suspended, NoRunners, Maintenance bool

	// NewAccount is an organization that was created after API v2, and so has a CPU quota of 0.
	NewAccount bool
	// UnknownErrors replaces the text of every error and errorReason, other than an injected one.
	UnknownErrors bool
	// HideFailedDeletion causes a GET request to return 404 for a failed deletion, as the Legacy profile always does.
	HideFailedDeletion bool

	// LowTier is one of the hosted service's two lowest tiers, which reject allow lists.
	LowTier bool

	// Transition is the duration of a state transition. It defaults to 3 ms.
	Transition time.Duration
	// WarmPool causes a create from a snapshot to return "started" immediately.
	WarmPool bool
	// FailStart, if set, is the errorReason with which create and start operations fail.
	FailStart string
	// FailTeardown leaves deleted sandboxes in state "error" with desiredState "destroyed".
	FailTeardown bool

	// IgnoreTTL ignores ttlMinutes in a create request, as the Legacy profile always does.
	IgnoreTTL bool
	// TTLCap is the organization's lifetime limit: the default TTL and the maximum.
	TTLCap time.Duration
	// TTLDelay is the delay between autoDestroyAt and the sandbox's destruction.
	TTLDelay time.Duration

	// IndexLag delays GET /sandbox, and GetLag delays GET /sandbox/{x}. Both
	// become current whenever either is changed.
	IndexLag, GetLag time.Duration
	// IndexFlaps causes GET /sandbox to alternate between listing nothing and listing
	// every sandbox in its last version before any deletion.
	IndexFlaps bool
}

// A Profile is a generation of the server.
type Profile int

const (
	// Hosted is the hosted service.
	Hosted Profile = iota
	// Legacy is v0.190.0, which has no TTL and no organization on the current key.
	Legacy
)

// Paginated is how the server responds to GET /sandbox/paginated.
type Paginated int

const (
	// PaginatedByProfile is PaginatedPresent for Legacy, and PaginatedNotFound for Hosted.
	PaginatedByProfile Paginated = iota
	// PaginatedPresent serves the database list.
	PaginatedPresent
	// PaginatedNotFound falls through to the GET handler for a sandbox named "paginated".
	PaginatedNotFound
	// PaginatedGone returns 410.
	PaginatedGone
)

func (o Options) resolvePaginated() Paginated {
	switch {
	case o.Paginated != PaginatedByProfile:
		return o.Paginated
	case o.Profile == Legacy:
		return PaginatedPresent
	}
	return PaginatedNotFound
}

// A FieldFormat is the JSON format of a string field.
type FieldFormat int

// The formats of a field, of which only FormatString is valid.
const (
	FormatString FieldFormat = iota
	FormatAbsent
	FormatNull
	FormatBlank
	FormatNumber
)

// Resources are counted in vCPUs, gigabytes and GPUs.
type Resources struct{ CPU, Memory, Disk, GPU int }

var defaultResources = Resources{CPU: 1, Memory: 1, Disk: 3}
