package daytona

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

var errNoRoute = errors.New("the server has no such route")

// deriveNameAddress is the sandbox name of a named lease. Daytona's unique names then allow one sandbox
// for the name, however many ledgers there are and however far the search index lags.
func deriveNameAddress(project lease.Project, name lease.Name) lease.Address {
	return lease.Address(fmt.Sprintf("crabbox-name-%.24s", name.Digest(project)))
}

// selectAddress falls back to the lease ID's name if a sandbox has the name's address. The engine
// searches for the name afterwards, and continues only if that sandbox is forgotten or unrelated.
func (c *connection) selectAddress(ctx context.Context, intent lease.Intent) (lease.Address, error) {
	address := deriveNameAddress(intent.Project, intent.Name)
	existing, err := c.getSandbox(ctx, string(address))
	if existing != nil {
		address = lease.Address(intent.ID.MachineName())
	}
	return address, err
}

// Start implements [engine.Handle].
func (h handle) Start(ctx context.Context) error { return h.sendChange(ctx, "starting", "/start") }

// MoveDeadline implements [engine.Handle]. Daytona measures the ttl from the time of the request, and 0 disables the deadline.
func (h handle) MoveDeadline(ctx context.Context, deadline time.Time, remaining time.Duration) error {
	if h.observed.isDeleting() {
		return fmt.Errorf("the sandbox %s is being deleted, so its deadline cannot be updated", h.observed.ID)
	}
	ttl := 0
	if !deadline.IsZero() {
		ttl = toTTLMinutes(remaining)
	}
	err := h.sendChange(ctx, "moving the deadline of", "/ttl/"+strconv.Itoa(ttl))
	if errors.Is(err, errNoRoute) {
		return fmt.Errorf("%w: %w", lease.ErrCannotRenew, err)
	}
	return err
}

// toTTLMinutes rounds up, and never returns 0, which disables the deadline.
func toTTLMinutes(remaining time.Duration) int {
	return max(1, int((remaining+time.Minute-1)/time.Minute))
}

// sendChange changes the sandbox by UUID, and stores the response for [connection.resolveStaleRead].
func (h handle) sendChange(ctx context.Context, operation, route string) error {
	id := h.observed.ID
	var changed sandbox
	err := h.conn.do(ctx, common.Request{Method: http.MethodPost, Path: buildSandboxPath(id) + route, Secrets: h.observed.secrets}, &changed)
	_, changing := getErrorMessage(err, http.StatusConflict)
	_, missing := getErrorMessage(err, http.StatusNotFound)
	if missing {
		// A control request distinguishes a missing route from a missing sandbox.
		if s, _ := h.conn.getSandbox(ctx, id); s != nil && !s.isDeleting() {
			return fmt.Errorf("%s the sandbox %s: %w: %w", operation, id, errNoRoute, err)
		}
	}
	switch {
	case changing, missing:
		return engine.NewBusyError("%s the sandbox %s, which is %s: %v", operation, id, h.conn.describeState(h.observed), err)
	case err != nil:
		return fmt.Errorf("%s the sandbox %s: %w", operation, id, err)
	case changed.ID != id:
		return fmt.Errorf("%s the sandbox %s: the response describes sandbox %s", operation, id, changed.ID)
	}
	h.conn.superseded.Store(h.observed.version(), changed)
	h.conn.superseded.Delete(changed.version())
	return nil
}

// A version distinguishes a sandbox's row before a start or a renewal from the row after it.
type version struct {
	id                       string
	state, desired           state
	updatedAt, autoDestroyAt int64
}

func (s sandbox) version() version {
	return version{s.ID, s.State, s.Desired, s.UpdatedAt.UnixMilli(), s.AutoDestroyAt.UnixMilli()}
}

// resolveStaleRead replaces a row that this run has since changed with the response to that change. Daytona can
// serve the old row for 10 seconds, and a renewal that read it would be clamped to the old deadline.
func (c *connection) resolveStaleRead(s sandbox) sandbox {
	stored, _ := c.superseded.Load(s.version())
	if changed, stale := stored.(sandbox); stale && changed.version() != s.version() {
		return c.resolveStaleRead(changed)
	}
	return s
}
