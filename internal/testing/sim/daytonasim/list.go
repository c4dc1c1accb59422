package daytonasim

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var listableStates = strings.Fields(`creating restoring destroying started stopped starting stopping error
	build_failed pending_build building_snapshot unknown pulling_snapshot archived archiving resizing
	snapshotting forking pausing paused resuming`)

// A listing is a parsed query to the search index or the database list.
type listing struct {
	id, name       *regexp.Regexp
	labels         map[string]string
	states         []string
	erroredDeleted bool
	limit          int
	byActivity     bool
	ascending      bool
}

// parseListing parses a query. The search index and the database interpret the same parameters differently.
func (s *Sim) parseListing(query url.Values, isDatabase bool) (*listing, *Response) {
	allowsWildcards := isDatabase || s.opts.Profile == Legacy
	l := &listing{
		id: compilePrefixPattern(query.Get("id"), allowsWildcards), name: compilePrefixPattern(query.Get("name"), allowsWildcards), states: query["states"],
		erroredDeleted: query.Get("includeErroredDeleted") == "true" || isDatabase && query.Get("includeErroredDeleted") != "",
		byActivity:     query.Get("sort") == "lastActivityAt" || !isDatabase && query.Get("sort") == "",
		ascending:      query.Get("order") == "asc",
	}
	var err error
	l.limit, err = strconv.Atoi(cmp.Or(query.Get("limit"), "100"))
	switch {
	case err != nil || l.limit < 1:
		return nil, newBadRequest("limit must not be less than 1")
	case l.limit > 200:
		return nil, newBadRequest("limit must not be greater than 200")
	}
	if json.Unmarshal([]byte(cmp.Or(query.Get("labels"), "{}")), &l.labels) != nil {
		return nil, newBadRequest("Invalid labels JSON format")
	}
	for _, state := range l.states {
		if !slices.Contains(listableStates, state) {
			return nil, newBadRequest("each value must be one of the following values: %s", strings.Join(listableStates, ", "))
		}
	}
	return l, nil
}

func compilePrefixPattern(text string, allowsWildcards bool) *regexp.Regexp {
	pattern := regexp.QuoteMeta(strings.ToValidUTF8(text, "\uFFFD"))
	if allowsWildcards {
		pattern = strings.NewReplacer("_", ".", "%", ".*").Replace(pattern)
	}
	return regexp.MustCompile("(?is)^" + pattern)
}

func (l *listing) isExcluded(sandbox *Sandbox) bool {
	for name, expected := range l.labels {
		if actual, present := sandbox.Labels[name]; !present || actual != expected {
			return true
		}
	}
	return sandbox.State == Destroyed || sandbox.isErroredDeleted() && !l.erroredDeleted ||
		len(l.states) > 0 && !slices.Contains(l.states, string(sandbox.State)) ||
		!l.id.MatchString(sandbox.ID) || !l.name.MatchString(sandbox.Name)
}

// A position is an offset in a listing's order, and the content of a cursor.
type position struct {
	Time int64  `json:"time"`
	ID   string `json:"id"`
}

func (l *listing) getPosition(sandbox *Sandbox) position {
	if l.byActivity {
		return position{sandbox.UpdatedAt.UnixNano(), sandbox.ID}
	}
	return position{sandbox.CreatedAt.UnixNano(), sandbox.ID}
}

func (l *listing) comparePositions(a, b position) int {
	if !l.ascending {
		a, b = b, a
	}
	return cmp.Or(cmp.Compare(a.Time, b.Time), cmp.Compare(a.ID, b.ID))
}

func (l *listing) filterAndSort(sandboxes []*Sandbox) []*Sandbox {
	sandboxes = slices.DeleteFunc(sandboxes, l.isExcluded)
	slices.SortFunc(sandboxes, func(a, b *Sandbox) int { return l.comparePositions(l.getPosition(a), l.getPosition(b)) })
	return sandboxes
}

func (l *listing) formatPage(sandboxes []*Sandbox, render func(*Sandbox) object) []object {
	items := []object{}
	for _, sandbox := range sandboxes[:min(l.limit, len(sandboxes))] {
		items = append(items, render(sandbox))
	}
	return items
}

// listIndex reads the eventually consistent search index.
func (s *Sim) listIndex(c *call) *Response {
	l, errorResponse := s.parseListing(c.Query, false)
	if errorResponse != nil {
		return errorResponse
	}
	isVisible := s.newLagFilter(s.opts.IndexLag)
	if s.opts.IndexFlaps {
		s.indexReadCount++
		isVisible = func(v *version) bool { return s.indexReadCount%2 == 0 && v.Desired != Destroyed }
	}
	sandboxes := l.filterAndSort(s.listVersions(c.organization, isVisible))
	if cursor := c.Query.Get("cursor"); cursor != "" {
		var last position
		if data, err := base64.StdEncoding.DecodeString(cursor); err != nil || json.Unmarshal(data, &last) != nil {
			return newBadRequest("Invalid cursor provided: %s", cursor)
		}
		sandboxes = slices.DeleteFunc(sandboxes, func(sandbox *Sandbox) bool { return l.comparePositions(l.getPosition(sandbox), last) <= 0 })
	}
	body := object{"items": l.formatPage(sandboxes, s.formatIndexItem), "nextCursor": nil}
	if len(sandboxes) > l.limit {
		data, err := json.Marshal(l.getPosition(sandboxes[l.limit-1]))
		if err != nil {
			return NewErrorResponse(http.StatusInternalServerError, err.Error())
		}
		body["nextCursor"] = base64.StdEncoding.EncodeToString(data)
	}
	return newSuccess(body)
}

// listDatabase reads the database, which is never stale.
func (s *Sim) listDatabase(c *call) *Response {
	switch s.opts.resolvePaginated() {
	case PaginatedNotFound:
		c.params["ref"] = "paginated"
		return s.getSandbox(c)
	case PaginatedGone:
		return NewErrorResponse(http.StatusGone, "This endpoint has been removed")
	case PaginatedPresent, PaginatedByProfile:
	}
	l, errorResponse := s.parseListing(c.Query, true)
	if errorResponse != nil {
		return errorResponse
	}
	page, err := strconv.ParseInt(cmp.Or(c.Query.Get("page"), "1"), 10, 24)
	if err != nil || page < 1 {
		return newBadRequest("page must not be less than 1")
	}
	sandboxes := l.filterAndSort(s.listVersions(c.organization, s.newLagFilter(0)))
	remaining := sandboxes[min(int(page-1)*l.limit, len(sandboxes)):]
	return newSuccess(object{
		"items": l.formatPage(remaining, s.formatSandbox), "total": len(sandboxes), "page": page, "totalPages": (len(sandboxes) + l.limit - 1) / l.limit,
	})
}
