package daytonav2

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	warningSandboxFailed lease.WarningCode = "sandbox_failed"
	// maxIndexWait is the maximum time after creation to wait for a sandbox to appear in the search index.
	maxIndexWait = 30 * time.Second
)

// getSandboxID returns "" if the response to the create was lost and the sandbox has not been observed since.
func getSandboxID(target engine.Target) string {
	return cmp.Or(target.Identity[identityKey], string(target.OperationID))
}

// isReplay reports whether the create's idempotency key returned the sandbox of another attempt.
func isReplay(target engine.Target, s sandbox) bool {
	marker := s.Labels.Marker()
	return len(target.Identity) == 0 && marker.ID == target.ID && marker.Nonce != "" && marker.Nonce != target.Nonce
}

// Observe implements [engine.Backend].
func (c *connection) Observe(ctx context.Context, target engine.Target) (observation engine.Observation, _ error) {
	s, err := c.findSandbox(ctx, target)
	switch {
	case s == nil || s.Status == deleted:
		return observation, err
	case isReplay(target, *s):
		observation.Failure = &lease.CreateFailure{Err: fmt.Errorf("an earlier create of this lease ID has the sandbox %s", s.ID), Retryable: true}
		return observation, nil
	}
	m, h := s.toMachine(), handle{conn: c, observed: *s, deadline: toServerDeadline(target, *s)}
	if spec, isAcquisition := target.Spec.(Spec); isAcquisition && m.Started {
		if err := h.observeSetUp(ctx, target, spec); err != nil {
			return observation, err
		}
	}
	switch {
	case target.WasAcquired:
		m.Started = true
	case h.pendingReason != "":
		m.Started, m.Ready, m.NotReadyReason = false, false, h.pendingReason
	}
	if target.Acquired && s.hasFailed() {
		m.NeedsReplacement = true
		m.Fault = &lease.Warning{Code: warningSandboxFailed, Message: "The sandbox is " + s.describeStatus() +
			", from which Daytona does not recover. Replace the lease (a fixed lease needs a new lease_id)."}
	}
	return engine.NewObservation(m, h), nil
}

// toServerDeadline adds to the lease's deadline the positive skew of Daytona's clock from the ledger's at the
// create, so that a slow clock never shortens a sandbox's lifetime.
func toServerDeadline(target engine.Target, s sandbox) time.Time {
	if target.Deadline.IsZero() {
		return time.Time{}
	}
	return target.Deadline.Add(max(0, s.CreatedAt.Sub(target.SubmittedAt)))
}

// findSandbox searches by ID if one is known, and otherwise by name and nonce. A create is never replayed for
// this: if its sandbox does not exist, the replay would create one.
func (c *connection) findSandbox(ctx context.Context, target engine.Target) (*sandbox, error) {
	if id := getSandboxID(target); id != "" {
		return c.getSandbox(ctx, id)
	}
	found, err := c.searchCurrentSandboxes(ctx, filter{"name_prefix", string(target.Address)})
	found = slices.DeleteFunc(found, func(s sandbox) bool {
		return s.Name != string(target.Address) || s.Labels.Marker().Nonce != target.Nonce
	})
	if len(found) != 1 { // the engine reports multiple matches as a conflict
		return nil, err
	}
	return &found[0], nil
}

// observeSetUp reads the network policy, and sets pendingReason if the set-up of a new, running sandbox is incomplete.
func (h *handle) observeSetUp(ctx context.Context, target engine.Target, spec Spec) error {
	s, rules := h.observed, spec.networkRules()
	if rules.BlockAll {
		h.policy = new(networkPolicy)
		if err := h.conn.get(ctx, buildSandboxPath(s.ID)+"/network-policy", nil, h.policy); err != nil {
			return fmt.Errorf("reading the network policy of the sandbox %s: %w", s.ID, err)
		}
	}
	switch {
	case target.WasAcquired || s.Status != running:
	case h.exceedsDeadline(s.Lifecycle.TimeoutAt):
		h.pendingReason = "the sandbox's timeout is later than the lease's deadline"
	case h.policy != nil && !h.policy.Applied.matches(rules):
		h.pendingReason = "Daytona has not applied the network policy yet"
	case s.readAt.Sub(s.CreatedAt) < maxIndexWait:
		// Until then, import would miss the sandbox, and another ledger would create a second one for its name.
		listed, err := h.conn.searchIndex(ctx, filter{"id_prefix", s.ID})
		if len(listed) == 0 {
			h.pendingReason = "Daytona's search does not list the sandbox yet"
		}
		return err
	}
	return nil
}
