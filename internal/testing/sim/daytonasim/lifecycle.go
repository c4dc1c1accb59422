package daytonasim

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// findSandbox finds a sandbox by ID and then by name, as GET /sandbox/{ref} does.
func (s *Sim) findSandbox(c *call, ref string, lag time.Duration) *Sandbox {
	var found *Sandbox
	includesFailedDeletion := c.Method == http.MethodGet && s.opts.Profile == Hosted && !s.opts.HideFailedDeletion
	for _, sandbox := range s.listVersions(c.organization, s.newLagFilter(lag)) {
		readable := sandbox.State != Destroyed && (includesFailedDeletion || !sandbox.isErroredDeleted())
		if sandbox.ID == ref && (readable || !sandbox.SpotEvictedAt.IsZero()) {
			found = sandbox
			break
		}
		if sandbox.Name == ref && readable {
			found = sandbox
		}
	}
	if found != nil {
		c.Sandbox = found.ID
	}
	return found
}

// NewNotFoundResponse returns the 404 for a sandbox ID or name. Daytona also sends it for an existing
// sandbox when its access guard fails.
func NewNotFoundResponse(ref string) *Response {
	return errorf(http.StatusNotFound, "Sandbox with ID or name %s not found", ref)
}

func (s *Sim) getSandbox(c *call) *Response {
	sandbox := s.findSandbox(c, c.params["ref"], s.opts.GetLag)
	if sandbox == nil {
		return NewNotFoundResponse(c.params["ref"])
	}
	return newSuccess(s.formatSandbox(sandbox))
}

// withSandbox resolves the sandbox that a write addresses.
func withSandbox(handle func(*Sim, *call, *row) *Response) func(*Sim, *call) *Response {
	return func(s *Sim, c *call) *Response {
		sandbox := s.findSandbox(c, c.params["ref"], 0)
		if sandbox == nil || sandbox.State == Destroyed {
			return NewNotFoundResponse(c.params["ref"])
		}
		return handle(s, c, s.findRow(sandbox.ID))
	}
}

func newInProgressError() *Response {
	return NewErrorResponse(http.StatusConflict, "Sandbox state change in progress")
}

func newSuspendedError() *Response {
	return NewErrorResponse(http.StatusForbidden, "Organization is suspended")
}

func (s *Sim) deleteSandbox(_ *call, r *row) *Response {
	if r.isPending() && (r.State != PendingBuild || r.Desired == Destroyed) {
		return newInProgressError()
	}
	if slices.ContainsFunc(s.rows, func(fork *row) bool { return fork.parent == r && fork.Desired != Destroyed }) {
		return newBadRequest("Cannot delete sandbox which has active fork children. The forks must be deleted first.")
	}
	r.destroy(s.now())
	return newSuccess(s.formatSandbox(&r.Sandbox))
}

// checkIdle rejects a start or stop of a failed or transitioning sandbox.
func checkIdle(r *row) *Response {
	switch {
	case r.hasFailed():
		return newBadRequest("Sandbox is in an errored state")
	case r.isPending():
		return newInProgressError()
	}
	return nil
}

func (s *Sim) startSandbox(c *call, r *row) *Response {
	if errorResponse := checkIdle(r); errorResponse != nil {
		return errorResponse
	}
	if r.State == Started {
		return newSuccess(s.formatSandbox(&r.Sandbox))
	}
	if s.opts.Suspended {
		return newSuspendedError()
	}
	if errorResponse := s.checkQuota(&r.Sandbox); errorResponse != nil {
		return errorResponse
	}
	if r.State != Archived {
		c.awaitedRow, c.respondsAfterWait = r, true
	}
	r.setState(r.State, Started, s.now())
	return newSuccess(s.formatSandbox(&r.Sandbox))
}

// awaitStart delays a response for up to 30 s while the call's sandbox starts.
func (s *Sim) awaitStart(c *call, response *Response) *Response {
	r, deadline := c.awaitedRow, s.Now().Add(30*time.Second)
	for {
		unlock := s.lock()
		sandbox, waiting := r.Sandbox, r.isPending() && !s.isHeld(r) && s.now().Before(deadline)
		if c.respondsAfterWait {
			response = newSuccess(s.formatSandbox(&sandbox))
		}
		unlock()
		if sandbox.hasFailed() {
			return newBadRequest("Sandbox failed to start: %s", sandbox.ErrorReason)
		}
		if !waiting {
			return response
		}
		select {
		case <-time.After(3 * time.Millisecond):
		case <-s.closed:
			return NewDroppedResponse()
		}
	}
}

func (s *Sim) stopSandbox(_ *call, r *row) *Response {
	if errorResponse := checkIdle(r); errorResponse != nil {
		return errorResponse
	}
	if r.State != Started && r.State != "paused" {
		return newBadRequest("Sandbox is not in a stoppable state")
	}
	r.stop(s.now())
	return newSuccess(s.formatSandbox(&r.Sandbox))
}

func (s *Sim) replaceLabels(c *call, r *row) *Response {
	var body struct {
		Labels map[string]string `json:"labels"`
	}
	if json.Unmarshal([]byte(c.Body), &body) != nil || body.Labels == nil {
		return newBadRequest("labels must be an object")
	}
	if errorResponse := checkStorable(body.Labels); errorResponse != nil {
		return errorResponse
	}
	r.Labels = body.Labels
	r.saveVersion(s.now())
	if s.opts.Profile == Legacy {
		return newSuccess(s.formatSandbox(&r.Sandbox))
	}
	return newSuccess(object{"labels": r.Labels})
}

func (s *Sim) restartTTL(c *call, r *row) *Response {
	if s.opts.Profile == Legacy {
		return c.newNoRouteError()
	}
	minutes, err := strconv.Atoi(c.params["minutes"])
	if err != nil || minutes < 0 {
		return newBadRequest("ttlMinutes must be a non-negative integer")
	}
	r.AutoDestroyAt = s.computeDeadline(minutesToDuration(minutes))
	r.saveVersion(s.now())
	return newSuccess(s.formatSandbox(&r.Sandbox))
}

// computeDeadline returns the autoDestroyAt for a TTL that starts now, or zero for none.
func (s *Sim) computeDeadline(ttl time.Duration) time.Time {
	if limit := s.opts.TTLCap; limit > 0 && (ttl == 0 || ttl > limit) {
		ttl = limit
	}
	if ttl == 0 {
		return time.Time{}
	}
	return s.now().Add(ttl)
}
