package daytonav2

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Daytona's timer restarts at each boot, so it is set again after a queued create and before a start.
const (
	// deadlineTolerance is the maximum delay of the timer after the lease's deadline before the timer is reset.
	deadlineTolerance = 30 * time.Second
	// renewalMargin prevents the timer from firing before the deadline under minor clock skew.
	renewalMargin = 30 * time.Second
	// startQueueTimeout bounds how far a start that waits for capacity can delay the timer.
	startQueueTimeout = time.Minute
)

type handle struct {
	engine.NoStop
	conn     *connection
	observed sandbox
	// deadline is the lease's deadline on Daytona's clock, or zero if it has none.
	deadline time.Time
	// policy is read only for an acquisition that restricts the network.
	policy *networkPolicy
	// pendingReason describes the incomplete set-up step of a new, running sandbox.
	pendingReason string
}

// Verify implements [engine.Handle].
func (h handle) Verify(requested lease.Spec) error {
	spec, err := convertSpec(requested)
	switch {
	case err != nil || h.policy == nil:
		return err
	case !h.policy.Desired.matches(spec.networkRules()):
		return fmt.Errorf("its network policy is %s", backend.Quote(fmt.Sprintf("%+v", h.policy.Desired)))
	case h.policy.Status == "failed":
		return fmt.Errorf("its network policy was not applied: %s", backend.Quote(h.policy.Error))
	}
	return nil
}

func (h handle) exceedsDeadline(timeoutAt time.Time) bool {
	return !h.deadline.IsZero() && timeoutAt.Sub(h.deadline) > deadlineTolerance
}

// Configure implements [engine.Handle].
func (h handle) Configure(ctx context.Context, _ lease.Intent) error {
	if s := h.observed; s.Status == running && h.exceedsDeadline(s.Lifecycle.TimeoutAt) {
		return h.setTimeout(ctx, h.deadline.Sub(s.readAt))
	}
	return engine.NewBusyError("%s", cmp.Or(h.pendingReason, "the sandbox is "+h.observed.describeStatus()))
}

// Start implements [engine.Handle]. A paused sandbox is resumed, which preserves its processes.
func (h handle) Start(ctx context.Context) error {
	s, route := h.observed, "/start"
	switch {
	case s.Status == pausing || s.Status == stopping:
		return engine.NewBusyError("the sandbox %s is %s", s.ID, s.describeStatus())
	case h.exceedsDeadline(s.readAt.Add(time.Duration(s.Lifecycle.TimeoutSeconds) * time.Second)):
		return cmp.Or(h.setTimeout(ctx, h.deadline.Sub(s.readAt)), engine.NewBusyError("the sandbox %s has a new timeout, and starts next", s.ID))
	case s.Status == paused:
		route = "/resume"
	}
	accepted, err := h.sendChange(ctx, "starting", http.MethodPost, route, map[string]int64{"queue_timeout_seconds": toSeconds(startQueueTimeout)})
	if hasStatus(err, http.StatusConflict) { // another start preceded this one, or the disk is not ready
		return engine.MarkTransient(err)
	}
	h.conn.startVersions.Store(s.ID, accepted.Version)
	return err
}

// MoveDeadline implements [engine.Handle].
func (h handle) MoveDeadline(ctx context.Context, deadline time.Time, remaining time.Duration) error {
	if deadline.IsZero() {
		return errors.New("every sandbox on daytona_v2 has a lifetime, so its deadline cannot be removed: set ttl")
	}
	err := h.setTimeout(ctx, remaining+renewalMargin)
	if hasStatus(err, http.StatusBadRequest) { // the ttl may be exactly the organization's maximum
		return h.setTimeout(ctx, remaining.Truncate(time.Second))
	}
	return err
}

// setTimeout restarts the sandbox's timer.
func (h handle) setTimeout(ctx context.Context, timeout time.Duration) error {
	body := map[string]any{"timeout_seconds": toSeconds(timeout), "on_timeout": actionDelete}
	_, err := h.sendChange(ctx, "moving the deadline of", http.MethodPatch, "/lifecycle-policy", body)
	return err
}

// Delete implements [engine.Handle].
func (h handle) Delete(ctx context.Context) (finished bool, err error) {
	if h.observed.Status == deleting {
		return false, engine.NewBusyError("Daytona is still deleting the sandbox %s", h.observed.ID)
	}
	_, err = h.sendChange(ctx, "deleting", http.MethodDelete, "", nil)
	return false, err
}

// sendChange sends a write for the sandbox's ID, which no other sandbox can reuse.
func (h handle) sendChange(ctx context.Context, operation, method, route string, body any) (response sandbox, _ error) {
	id := h.observed.ID
	_, err := h.conn.do(ctx, common.Request{Method: method, Path: buildSandboxPath(id) + route}, body, &response)
	switch {
	case hasStatus(err, http.StatusNotFound): // the next observation reports whether it was deleted
		return response, engine.MarkTransient(fmt.Errorf("%s the sandbox %s: %w", operation, id, err))
	case err != nil:
		return response, fmt.Errorf("%s the sandbox %s: %w", operation, id, err)
	case response.ID != id:
		return response, fmt.Errorf("%s the sandbox %s: the response has a different sandbox ID", operation, id)
	}
	return response, nil
}
