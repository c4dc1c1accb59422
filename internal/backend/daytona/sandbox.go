package daytona

import (
	"encoding/json"
	"errors"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A state is a sandbox's reported or desired state. The constants are a subset of the values that Daytona returns.
type state string

const (
	started     state = "started"
	stopped     state = "stopped"
	archived    state = "archived"
	paused      state = "paused"
	errored     state = "error"
	buildFailed state = "build_failed"
	destroyed   state = "destroyed"
)

// A sandbox is a sandbox as the API returns it.
type sandbox struct {
	ID           string       `json:"id"`
	Organization string       `json:"organizationId"`
	Name         string       `json:"name"`
	Labels       lease.Labels `json:"labels"`

	State       state  `json:"state"`
	Desired     state  `json:"desiredState"`
	ErrorReason string `json:"errorReason"`

	Snapshot         string    `json:"snapshot"`
	User             string    `json:"user"`
	Region           string    `json:"target"`
	NetworkBlockAll  bool      `json:"networkBlockAll"`
	NetworkAllowList string    `json:"networkAllowList"`
	DomainAllowList  string    `json:"domainAllowList"`
	CreatedAt        time.Time `json:"createdAt"`
	UpdatedAt        time.Time `json:"updatedAt"`
	AutoDestroyAt    time.Time `json:"autoDestroyAt"`

	// secrets is the environment, which serves only to redact messages about the sandbox.
	secrets lease.Secrets
}

// UnmarshalJSON refuses JSON that is not a sandbox. An error reason that is received without the
// environment cannot be redacted, and is discarded.
func (s *sandbox) UnmarshalJSON(data []byte) error {
	type fields sandbox
	var wire struct {
		fields
		Env lease.Secrets `json:"env"`
	}
	if err := json.Unmarshal(data, &wire); err != nil {
		return err
	}
	if !isUUID(wire.ID) || !isUUID(wire.Organization) || wire.Name == "" {
		return errors.New("invalid sandbox: id and organizationId must be UUIDs, and name must not be empty")
	}
	*s = sandbox(wire.fields)
	s.secrets = wire.Env
	if s.ErrorReason = wire.Env.Redact(s.ErrorReason); wire.Env == nil {
		s.ErrorReason = ""
	}
	return nil
}

func (s sandbox) hasFailed() bool { return s.State == errored || s.State == buildFailed }

// isDeleting uses the desired state: an archived or failed sandbox retains its state during the deletion.
func (s sandbox) isDeleting() bool { return s.Desired == destroyed }

// describeState formats the sandbox's state and the failure reason.
func (c *connection) describeState(s sandbox) string {
	text := "in state " + string(s.State)
	switch {
	case s.State == "":
		text = "in an unknown state"
	case s.hasFailed() && s.ErrorReason != "":
		return c.Quote(text) + " (" + c.Quote(s.ErrorReason) + ")"
	}
	return c.Quote(text)
}
