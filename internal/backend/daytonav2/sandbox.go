package daytonav2

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A status is a sandbox's state. The constants are a subset of the values that Daytona returns.
type status string

const (
	running  status = "running"
	pausing  status = "pausing"
	paused   status = "paused"
	stopping status = "stopping"
	stopped  status = "stopped"
	deleting status = "deleting"
	deleted  status = "deleted"
	failed   status = "failed"
	lost     status = "lost"
)

// idPattern prevents an opaque ID from being parsed as syntax in a URL or in ssh's configuration.
var idPattern = regexp.MustCompile(`^\w[\w.-]*$`)

// A sandbox is a sandbox as the API returns it.
type sandbox struct {
	ID           string       `json:"id"`
	Name         string       `json:"name"`
	Labels       lease.Labels `json:"labels"`
	Status       status       `json:"status"`
	StartPending bool         `json:"start_pending"`
	Version      int64        `json:"version"`
	Error        string       `json:"error"`
	LastError    string       `json:"last_error"`
	CreatedAt    time.Time    `json:"created_at"`
	Region       string       `json:"region_id"`
	Persistent   bool         `json:"persistent"`
	GatewayHost  string       `json:"ssh_gateway_host"`
	GatewayPort  uint16       `json:"ssh_gateway_port"`
	Image        struct {
		ID   string `json:"id"`
		Name string `json:"name"`
	} `json:"image"`
	Lifecycle struct {
		TimeoutSeconds int64     `json:"timeout_seconds"`
		TimeoutAt      time.Time `json:"timeout_at"`
	} `json:"lifecycle_policy"`

	// readAt is the Date header of the GET response, or else the local time.
	readAt time.Time
}

func (s sandbox) hasFailed() bool { return s.Status == failed || s.Status == lost }

// isStopped includes a sandbox that is still stopping or pausing.
func (s sandbox) isStopped() bool {
	return !s.StartPending && slices.Contains([]status{pausing, paused, stopping, stopped}, s.Status)
}

// describeStatus formats the status and the failure reason.
func (s sandbox) describeStatus() string {
	text := "in state " + string(s.Status)
	if reason := cmp.Or(s.Error, s.LastError); reason != "" {
		text += " (" + reason + ")"
	}
	return backend.Quote(text)
}

func (s sandbox) toMachine() lease.Machine {
	outputs := struct {
		Region        string    `json:"region,omitempty"`
		State         status    `json:"sandbox_state"`
		AutoDestroyAt time.Time `json:"auto_destroy_at,omitzero"`
	}{Region: s.Region, State: s.Status}
	if timeoutAt := s.Lifecycle.TimeoutAt; !timeoutAt.IsZero() {
		outputs.AutoDestroyAt = timeoutAt.Add(time.Second - 1).Truncate(time.Second) // rounded up, like the lease's deadline
	}
	m := lease.Machine{
		Kind: kind, Address: lease.Address(s.Name), Labels: s.Labels, Identity: lease.Identity{identityKey: s.ID},
		NativeID: s.ID, Name: s.Name, Outputs: lease.EncodeFields(outputs),
		Started: s.Status == running || s.isStopped(), Ready: s.Status == running,
		Stopped: s.isStopped(), Terminal: s.isStopped() || s.hasFailed() || s.Status == deleting,
		// Daytona does not document whether the timer of a stopped sandbox runs.
		NativeExpiry: true, Deadline: outputs.AutoDestroyAt, DeadlineMayLapse: s.Persistent,
	}
	if !m.Ready {
		m.NotReadyReason = "the sandbox is " + s.describeStatus()
	}
	return m
}

func buildSandboxPath(id string) string { return "/sandboxes/" + url.PathEscape(id) }

// getSandbox returns nil for the API's own 404, which is not yet proof that there is no such sandbox.
func (c *connection) getSandbox(ctx context.Context, id string) (*sandbox, error) {
	var s sandbox
	header, err := c.do(ctx, common.Request{Method: http.MethodGet, Path: buildSandboxPath(id)}, nil, &s)
	switch {
	case hasStatus(err, http.StatusNotFound):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading the sandbox %s: %w", id, err)
	case s.ID != id || s.Status == "":
		return nil, fmt.Errorf("the response does not describe the sandbox %s", id)
	}
	serverTime, _ := http.ParseTime(header.Get("Date"))
	s.readAt = cmp.Or(serverTime, time.Now())
	if version, started := c.startVersions.Load(id); started && s.Version < version.(int64) { //nolint:forcetypeassert // only Start stores
		s.StartPending = true // the read predates the start
	}
	return &s, nil
}
