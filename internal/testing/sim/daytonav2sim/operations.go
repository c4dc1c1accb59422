package daytonav2sim

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

func (s *Sim) getSandbox(c call) response {
	sandbox := c.sandbox.Sandbox
	if stale := c.sandbox.staleRead; stale != nil {
		sandbox, c.sandbox.staleRead = *stale, nil
		sandbox.Version = 0
	}
	return response{http.StatusOK, s.formatSandbox(sandbox)}
}

// getIndexedSandbox returns the version in the search index, or false if the index omits the sandbox.
func (s *Sim) getIndexedSandbox(r *row) (Sandbox, bool) {
	visibleUntil := s.now().Add(-s.opts.SearchLag)
	for _, version := range slices.Backward(r.history) {
		if !version.UpdatedAt.After(visibleUntil) || !version.UpdatedAt.After(s.indexedAt) {
			return version, version.Status != Deleted
		}
	}
	return Sandbox{}, false
}

// searchSandboxes sorts by creation, oldest first. A cursor is an index into the rows.
func (s *Sim) searchSandboxes(c call) response {
	query := c.URL.Query()
	var labels map[string]string
	labelsErr := json.Unmarshal([]byte(cmp.Or(query.Get("labels"), "{}")), &labels)
	start, cursorErr := strconv.Atoi(cmp.Or(query.Get("cursor"), "0"))
	limit, limitErr := strconv.Atoi(cmp.Or(query.Get("limit"), "100"))
	if err := errors.Join(labelsErr, cursorErr, limitErr); err != nil {
		return newBadRequest(err)
	}
	items, total, page := []object{}, 0, object{"total_relation": "eq", "next_cursor": nil}
	for index, r := range s.rows {
		sandbox, matches := s.getIndexedSandbox(r)
		for key, value := range labels {
			matches = matches && sandbox.Labels[key] == value
		}
		if !matches || sandbox.Project != c.project || !strings.HasPrefix(sandbox.Name, query.Get("name_prefix")) || !strings.HasPrefix(sandbox.ID, query.Get("id_prefix")) {
			continue
		}
		if total++; len(items) == min(max(limit, 1), 200) {
			page["next_cursor"] = items[len(items)-1]["cursor"]
		} else if index >= start {
			item := s.formatSandbox(sandbox)
			item["cursor"] = strconv.Itoa(index + 1)
			items = append(items, item)
		}
	}
	page["sandboxes"], page["total"] = items, total
	return response{http.StatusOK, page}
}

func (s *Sim) deleteSandbox(c call) response {
	switch r := c.sandbox; r.Status {
	case Running:
		s.setStatus(r, Deleting, s.now())
		r.next, r.nextAt = Deleted, s.now().Add(s.opts.DeleteTime)
	case Deleting, Deleted:
	default:
		s.setStatus(r, Deleted, s.now())
	}
	return response{http.StatusAccepted, object{"id": c.sandbox.ID, "status": c.sandbox.Status}}
}

func (s *Sim) getNetworkPolicy(c call) response {
	requested, outcome := c.sandbox.Network, cmp.Or(s.opts.Policy, PolicyApplied)
	policy := object{"desired": nil, "applied": nil, "desired_revision": 0}
	if requested == nil || outcome == PolicyIgnored {
		return response{http.StatusOK, policy}
	}
	rules := object{"version": 2, "block_all": requested.BlockAll, "allow_cidrs": append([]string{}, requested.AllowCIDRs...), "allow_domains": requested.AllowDomains}
	if len(requested.PassthroughDomains) > 0 {
		rules["version"], rules["passthrough_domains"] = 5, requested.PassthroughDomains
	}
	policy["desired"], policy["desired_revision"], policy["status"] = rules, 1, outcome
	if outcome == PolicyApplied {
		policy["applied"], policy["applied_revision"] = rules, 1
	}
	return response{http.StatusOK, policy}
}

func (s *Sim) updateLifecycle(c call) response {
	r, lifecycle := c.sandbox, c.sandbox.Lifecycle
	err := c.decodeBody(&lifecycle)
	timeoutAt := s.now().Add(lifecycle.getTimeout())
	switch err := cmp.Or(err, s.checkLifecycle(lifecycle, r.Persistent)); {
	case r.Status == Deleting || r.Status == Deleted:
		return newConflict(r)
	case err != nil:
		return newBadRequest(err)
	case s.opts.CapLifetime && timeoutAt.Sub(r.CreatedAt) > s.maxTimeout():
		return newBadRequest(errors.New("the sandbox's lifetime would exceed the maximum"))
	}
	if r.Lifecycle = lifecycle; !r.TimeoutAt.IsZero() {
		r.TimeoutAt = timeoutAt
	}
	r.recordVersion(s.now())
	return response{http.StatusOK, object{"id": r.ID, "lifecycle_policy": formatLifecycle(r.Sandbox)}}
}

// startOrResume handles the start and resume requests.
func (s *Sim) startOrResume(c call) response {
	r, isResume := c.sandbox, strings.HasSuffix(c.URL.Path, "/resume")
	request := struct {
		QueueTimeout int64 `json:"queue_timeout_seconds"`
	}{86400}
	if err := c.decodeBody(&request); err != nil {
		return newBadRequest(err)
	}
	if r.Status != Paused && (isResume || r.Status != Stopped) {
		return newConflict(r)
	}
	if s.opts.StaleAfterStart {
		r.staleRead = new(r.Sandbox)
	}
	if !isResume {
		r.BootCount++
	}
	s.enqueueBoot(r, Assigned, time.Duration(request.QueueTimeout)*time.Second, r.Status)
	return response{http.StatusAccepted, object{"id": r.ID, "status": r.Status, "start_pending": true, "version": r.Version}}
}
