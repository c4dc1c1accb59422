package daytona

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	// databasePath is the only strongly consistent list. v0.190 has it, and the hosted service does not.
	databasePath = "/sandbox/paginated"
	// indexPath is a search index, which lags and is not monotonic.
	indexPath = "/sandbox"

	pageSize = 200
	maxPages = 500
)

var (
	errNoDatabaseList   = errors.New("the server has no database inventory")
	errTooManySandboxes = fmt.Errorf("the inventory exceeds the limit of %d sandboxes", pageSize*maxPages)
)

// A page is a response from either list. A count that is null or missing must not read as zero.
type page struct {
	Items []sandbox `json:"items"`

	Total      *int `json:"total"`
	Page       *int `json:"page"`
	TotalPages *int `json:"totalPages"`

	// NextCursor is null on the last page.
	NextCursor json.RawMessage `json:"nextCursor"`
}

// An inventory maps UUIDs to sandboxes.
type inventory map[string]sandbox

// A filter is the query parameter that selects a list's rows.
type filter struct{ parameter, value string }

func (f filter) String() string { return f.parameter + "=" + f.value }

func newLabelFilter(labels lease.Labels) filter {
	return filter{"labels", common.FormatLabelFilter(labels)}
}

// Find implements [engine.Backend].
func (c *connection) Find(ctx context.Context, q engine.Query) ([]lease.Machine, error) {
	key, value := q.Label()
	machines, err := c.listMachines(ctx, newLabelFilter(lease.Labels{lease.LabelCrabbox: "true", key: value}))
	if err == nil && q.Name != "" && c.lacksDatabaseList.Load() {
		// The index may not list a new sandbox yet.
		var s *sandbox
		s, err = c.getSandbox(ctx, string(deriveNameAddress(q.Project, q.Name)))
		if s != nil && !slices.ContainsFunc(machines, func(m lease.Machine) bool { return m.NativeID == s.ID }) {
			machines = append(machines, c.toMachine(*s))
		}
	}
	return slices.DeleteFunc(machines, func(m lease.Machine) bool { return m.Labels[key] != value || m.Labels.Marker().ID == "" }), err
}

// List implements [engine.Backend].
func (c *connection) List(ctx context.Context, _ lease.Location) ([]lease.Machine, error) {
	return c.listMachines(ctx, newLabelFilter(lease.Labels{lease.LabelCrabbox: "true"}))
}

// listMachines includes failed deletions, whose machines may still run.
func (c *connection) listMachines(ctx context.Context, f filter) ([]lease.Machine, error) {
	found, err := c.readDatabase(ctx, f)
	if errors.Is(err, errNoDatabaseList) {
		// The index is not monotonic, so two reads are merged.
		var secondRead inventory
		if found, err = c.readIndex(ctx, f); err == nil {
			secondRead, err = c.readIndex(ctx, f)
			maps.Copy(found, secondRead)
		}
	}
	if err != nil {
		return nil, err
	}
	var machines []lease.Machine
	for _, s := range found {
		if s.Labels.Marker().ID != "" {
			machines = append(machines, c.toMachine(s))
		}
	}
	return machines, nil
}

func (c *connection) readPage(ctx context.Context, path string, query url.Values) (page, error) {
	var p page
	if path == databasePath && c.lacksDatabaseList.Load() {
		return p, errNoDatabaseList
	}
	err := c.get(ctx, path, query, &p)
	responseErr, responded := errors.AsType[*apiError](err)
	_, removed := getErrorMessage(err, http.StatusNotFound)
	switch {
	case path == databasePath && (removed || responded && responseErr.status == http.StatusGone):
		c.lacksDatabaseList.Store(true)
		return p, errNoDatabaseList
	case err != nil:
		return p, fmt.Errorf("reading Daytona's inventory: %w", err)
	case len(p.Items) > pageSize:
		return p, fmt.Errorf("a page of Daytona's inventory has %d sandboxes; the requested limit is %d", len(p.Items), pageSize)
	case p.Items == nil:
		return p, newIncompleteError("the response has no items array")
	}
	return p, nil
}

// newIncompleteError is transient, because concurrent creates and deletes also affect pagination.
func newIncompleteError(format string, args ...any) error {
	return engine.MarkTransient(fmt.Errorf("the inventory from Daytona is incomplete and was discarded; try again: "+format, args...))
}

// buildQuery sorts by creation time, an order in which new sandboxes do not shift existing rows.
func (f filter) buildQuery() url.Values {
	return url.Values{
		f.parameter: {f.value}, "includeErroredDeleted": {"true"}, "limit": {strconv.Itoa(pageSize)},
		"sort": {"createdAt"}, "order": {"asc"},
	}
}

func (all inventory) add(items []sandbox) {
	for _, s := range items {
		all[s.ID] = s
	}
}

// readDatabase reads pages by offset, from the last to the first. A deletion only moves rows to
// pages that are still to be read, so no sandbox that exists throughout is skipped.
func (c *connection) readDatabase(ctx context.Context, f filter) (inventory, error) {
	rows, pageCount, err := c.readDatabasePage(ctx, f, 1)
	if err != nil || pageCount <= 1 {
		return rows, err
	}
	if pageCount > maxPages {
		return nil, errTooManySandboxes
	}
	all := inventory{}
	for pageNumber := pageCount; pageNumber >= 1; pageNumber-- {
		if rows, _, err = c.readDatabasePage(ctx, f, pageNumber); err != nil {
			return nil, err
		}
		maps.Copy(all, rows)
	}
	return all, nil
}

func (c *connection) readDatabasePage(ctx context.Context, f filter, pageNumber int) (rows inventory, pageCount int, err error) {
	query := f.buildQuery()
	query.Set("page", strconv.Itoa(pageNumber))
	p, err := c.readPage(ctx, databasePath, query)
	if err != nil {
		return nil, 0, err
	}
	rows = inventory{}
	rows.add(p.Items)
	if !p.hasConsistentCounts(pageNumber) || len(rows) != len(p.Items) {
		return nil, 0, newIncompleteError("the counts on page %d do not agree with its %d sandboxes", pageNumber, len(rows))
	}
	return rows, *p.TotalPages, nil
}

func (p page) hasConsistentCounts(pageNumber int) bool {
	return p.Total != nil && p.Page != nil && p.TotalPages != nil && *p.Page == pageNumber && *p.Total >= 0 &&
		*p.TotalPages == (*p.Total+pageSize-1)/pageSize && len(p.Items) == min(max(*p.Total-(pageNumber-1)*pageSize, 0), pageSize)
}

// readIndex paginates by cursor.
func (c *connection) readIndex(ctx context.Context, f filter) (inventory, error) {
	all, query := inventory{}, f.buildQuery()
	for range maxPages {
		p, err := c.readPage(ctx, indexPath, query)
		if err != nil {
			return nil, err
		}
		previousCount := len(all)
		all.add(p.Items)
		var next string
		switch {
		case json.Unmarshal(p.NextCursor, &next) != nil:
			return nil, newIncompleteError("the response has no nextCursor")
		case len(all) == previousCount && query.Has("cursor"):
			return nil, newIncompleteError("the cursor returned no new sandbox")
		case next == "":
			return all, nil
		}
		query.Set("cursor", next)
	}
	return nil, errTooManySandboxes
}
