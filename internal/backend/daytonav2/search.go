package daytonav2

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	pageSize = 200
	maxPages = 500
)

// A filter is the query parameter that selects a search's rows.
type filter struct{ parameter, value string }

func (f filter) String() string { return f.parameter + "=" + f.value }

func newLabelFilter(key, value string) filter {
	return filter{"labels", common.FormatLabelFilter(lease.Labels{lease.LabelCrabbox: "true", key: value})}
}

// searchIndex returns rows that may be stale. It sorts by creation time, an order in which new sandboxes do not shift existing rows.
func (c *connection) searchIndex(ctx context.Context, f filter) ([]sandbox, error) {
	rows := map[string]sandbox{}
	query := url.Values{f.parameter: {f.value}, "limit": {strconv.Itoa(pageSize)}, "sort": {"created_at"}, "order": {"asc"}}
	for range maxPages {
		var page struct {
			Sandboxes  []sandbox `json:"sandboxes"`
			NextCursor string    `json:"next_cursor"`
		}
		if err := c.get(ctx, "/sandboxes/search", query, &page); err != nil {
			return nil, fmt.Errorf("searching Daytona's sandboxes: %w", err)
		}
		previousCount := len(rows)
		for _, s := range page.Sandboxes {
			rows[s.ID] = s
		}
		switch {
		case page.Sandboxes == nil, len(page.Sandboxes) > pageSize, len(rows) == previousCount && page.NextCursor != "":
			return nil, engine.MarkTransient(errors.New("a page of Daytona's search is malformed and was discarded; try again"))
		case page.NextCursor == "":
			return slices.Collect(maps.Values(rows)), nil
		}
		query.Set("cursor", page.NextCursor)
	}
	return nil, fmt.Errorf("the search exceeds the limit of %d sandboxes", pageSize*maxPages)
}

// searchCurrentSandboxes rereads each row by ID, and omits deleted sandboxes. A row for which the GET returns 404
// may be stale, or in a region that the endpoint does not serve, so it is an error.
func (c *connection) searchCurrentSandboxes(ctx context.Context, f filter) ([]sandbox, error) {
	rows, err := c.searchIndex(ctx, f)
	for i, row := range rows {
		current, err := c.getSandbox(ctx, row.ID)
		if err != nil {
			return nil, err
		}
		if current == nil {
			return nil, engine.MarkTransient(fmt.Errorf("the search lists the sandbox %s, but a GET by ID returns 404: "+
				"try again, and check that the endpoint serves its region", backend.Quote(row.ID)))
		}
		rows[i] = *current
	}
	return slices.DeleteFunc(rows, func(s sandbox) bool { return s.Status == deleted }), err
}

// Find implements [engine.Backend].
func (c *connection) Find(ctx context.Context, q engine.Query) ([]lease.Machine, error) {
	key, value := q.Label()
	found, err := c.searchCurrentSandboxes(ctx, newLabelFilter(key, value))
	return toMachines(slices.DeleteFunc(found, func(s sandbox) bool { return s.Labels[key] != value })), err
}

// List implements [engine.Backend]. It includes failed sandboxes, which remain until they are deleted.
func (c *connection) List(ctx context.Context, _ lease.Location) ([]lease.Machine, error) {
	found, err := c.searchIndex(ctx, newLabelFilter(lease.LabelCrabbox, "true"))
	return toMachines(found), err
}

func toMachines(sandboxes []sandbox) (machines []lease.Machine) {
	for _, s := range sandboxes {
		if s.Labels.Marker().ID != "" {
			machines = append(machines, s.toMachine())
		}
	}
	return machines
}
