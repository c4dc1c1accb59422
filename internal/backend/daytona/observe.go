package daytona

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const warningSandboxFailed lease.WarningCode = "sandbox_failed"

// ttlTolerance covers rounding up to whole minutes, and minor clock skew.
const ttlTolerance = 2 * time.Minute

// Observe implements [engine.Backend]. It reads by UUID where one is known, because a deletion
// renames the sandbox, and then by name, which another sandbox may have reused.
func (c *connection) Observe(ctx context.Context, target engine.Target) (engine.Observation, error) {
	var (
		found *sandbox
		err   error
	)
	c.recordedScopes.Store(target.Scope, true)
	id := getSandboxID(target)
	if id != "" {
		found, err = c.getSandbox(ctx, id)
	}
	// Once this run has deleted the sandbox, any sandbox with its name is irrelevant.
	if found == nil && err == nil && !c.isDeletionAccepted(id) {
		found, err = c.getSandbox(ctx, string(target.Address))
	}
	switch {
	case found == nil:
		return engine.Observation{}, err
	case parseScope(found.Organization) != target.Scope:
		return engine.Observation{}, fmt.Errorf("the sandbox %s is in the organization %s, not %s", found.ID, found.Organization, target.Scope)
	case found.ID == id && found.isDeleting() && found.hasFailed():
		return engine.Observation{}, c.newFailedDeletionError(*found)
	case len(target.Identity) == 0 && id != "" && found.ID != id && found.Labels.Marker().Nonce == target.Nonce:
		// With no recorded identity, the marker alone would identify this sandbox as the lease's.
		return engine.Observation{}, fmt.Errorf("the create returned the sandbox %s, but its name and marker are now on %s, which was not changed: "+
			"delete that one in Daytona, or forget the lease", id, found.ID)
	}
	s := c.resolveStaleRead(*found)
	m := c.toMachine(s)
	if target.Acquired && s.hasFailed() {
		// Its disk may be recoverable, so only the user decides to replace it.
		m.Fault = &lease.Warning{Code: warningSandboxFailed, Message: "The sandbox is " + c.describeState(s) +
			". Recover it in Daytona, or replace the lease with -replace (a fixed lease needs a new lease_id)."}
	}
	// The marker retains the initial deadline. Once a named lease has an identity it may have been
	// renewed, and a renewal returns its own warnings.
	if s.Labels[lease.LabelName] == "" || len(target.Identity) == 0 {
		m.Warnings = listTTLWarnings(s)
	}
	return engine.NewObservation(m, handle{conn: c, observed: s}), nil
}

// getSandboxID returns "" if the response to the create was lost and the sandbox has not been observed since.
func getSandboxID(target engine.Target) string {
	return cmp.Or(target.Identity[identityKey], string(target.OperationID))
}

func buildSandboxPath(ref string) string { return "/sandbox/" + url.PathEscape(ref) }

// getSandbox reads a sandbox by UUID or name. A nil result with no error does not prove absence.
func (c *connection) getSandbox(ctx context.Context, ref string) (*sandbox, error) {
	var s sandbox
	switch err := c.get(ctx, buildSandboxPath(ref), nil, &s); {
	case isNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading the sandbox %s: %w", ref, err)
	case isUUID(ref) && s.ID != ref, !isUUID(ref) && s.Name != ref && !s.isDeleting():
		return nil, fmt.Errorf("the request for sandbox %s returned sandbox %s", ref, s.ID)
	case s.State == destroyed:
		return nil, nil // an evicted spot sandbox stays readable for a day
	}
	return &s, nil
}

func (c *connection) toMachine(s sandbox) lease.Machine {
	outputs := struct {
		Region        string    `json:"region,omitempty"`
		State         state     `json:"sandbox_state,omitempty"`
		AutoDestroyAt time.Time `json:"auto_destroy_at,omitzero"`
	}{s.Region, s.State, s.AutoDestroyAt.Truncate(time.Second)}
	m := lease.Machine{
		Kind: kind, Address: lease.Address(s.Name), Renamable: true, Labels: s.Labels, Identity: lease.Identity{identityKey: s.ID},
		Started: true, NativeID: s.ID, Name: s.Name, Outputs: lease.EncodeFields(outputs),
		NativeExpiry: true, Deadline: outputs.AutoDestroyAt,
	}
	switch targetState := cmp.Or(s.Desired, s.State); {
	case s.isDeleting():
		m.NotReadyReason, m.Terminal = "the sandbox is being deleted", true
	case s.hasFailed():
		m.NotReadyReason, m.Terminal = "the sandbox is "+c.describeState(s), true
	case targetState == stopped || targetState == archived || targetState == paused:
		m.NotReadyReason, m.Terminal, m.Stopped = "the sandbox is "+c.describeState(s)+", and will not start automatically", true, true
	case s.State != started:
		m.NotReadyReason = "the sandbox is " + c.describeState(s)
	default:
		m.Ready = true
	}
	return m
}

// listTTLWarnings compares the deadline in the marker with the one that Daytona will act on.
func listTTLWarnings(s sandbox) []lease.Warning {
	seconds, err := strconv.ParseInt(s.Labels.Marker().Deadline, 10, 64)
	hasDeadline, expires := err == nil, !s.AutoDestroyAt.IsZero()
	excess, expiryText := s.AutoDestroyAt.Sub(time.Unix(seconds, 0)), s.AutoDestroyAt.UTC().Format(time.RFC3339)
	switch {
	case hasDeadline && !expires:
		return []lease.Warning{{Code: diagnostic.WarningDeadlineNotEnforced, Message: "Daytona ignored the ttl, so the reaper deletes the sandbox at its deadline."}}
	case hasDeadline && excess > ttlTolerance:
		return []lease.Warning{{Code: diagnostic.WarningDeadlineNotEnforced, Message: "Daytona would retain the sandbox until " + expiryText + ", so the reaper deletes it at the lease's deadline."}}
	case expires && (!hasDeadline || excess < -ttlTolerance):
		return []lease.Warning{{Code: diagnostic.WarningDeadlineShortened, Message: "Daytona caps the sandbox's lifespan, so it deletes the sandbox at " + expiryText + ", before the lease ends."}}
	}
	return nil
}
