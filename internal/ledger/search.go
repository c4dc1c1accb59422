package ledger

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// MaxIDsPerQuery limits the length of a statement, and the size of a batch of leases.
const MaxIDsPerQuery = 200

// A Filter is the part of a search that the database applies.
type Filter struct {
	Selection engine.Selection
	// Project is nil for every project.
	Project *lease.Project
	// Name is an exact name, or with IsPrefix a prefix. If both are unset, fixed leases also match.
	Name     string
	IsPrefix bool
}

// parameters are the arguments of a statement that is being built.
type parameters []any

// addArgument appends an argument and returns its placeholder.
func (p *parameters) addArgument(value any) string {
	*p = append(*p, value)
	return "$" + strconv.Itoa(len(*p))
}

// addIDs returns a parenthesized list of placeholders.
func (p *parameters) addIDs(ids []lease.ID) string {
	placeholders := make([]string, len(ids))
	for index, id := range ids {
		placeholders[index] = p.addArgument(string(id))
	}
	return "(" + strings.Join(placeholders, ", ") + ")"
}

func (f Filter) buildQuery() (statement string, args parameters) {
	statement = "SELECT l.id, a.submitted_at FROM crabbox_leases l" +
		" LEFT JOIN crabbox_attempts a ON a.lease_id = l.id AND a.position = 0 WHERE " + conditionBySelection[f.Selection]
	if f.Project != nil {
		statement += " AND l.project = " + args.addArgument(string(*f.Project))
	}
	var nameCondition string
	switch {
	case f.IsPrefix: // LIKE ignores case in SQLite, and a range follows PostgreSQL's collation
		nameCondition = "name <> '' AND substr(name, 1, " + args.addArgument(utf8.RuneCountInString(f.Name)) + ") = " + args.addArgument(f.Name)
	case f.Name != "":
		nameCondition = "name = " + args.addArgument(f.Name)
	default:
		return statement, args
	}
	// SQLite starts from the IN list, which would cause a search of open leases to read the names of tombstones.
	if f.Selection == engine.OpenLeases {
		return statement + " AND EXISTS (SELECT 1 FROM crabbox_names WHERE lease_id = l.id AND " + nameCondition + ")", args
	}
	return statement + " AND l.id IN (SELECT lease_id FROM crabbox_names WHERE " + nameCondition + ")", args
}

// ListIDs returns the leases that match any of the filters, oldest first. A caller reads them in batches
// with [Ledger.ListByID], and so uses no connection while it prints them.
func (l *Ledger) ListIDs(ctx context.Context, filters ...Filter) ([]lease.ID, error) {
	type match struct {
		id          lease.ID
		submittedAt time.Time
	}
	var matches []*match
	for _, filter := range filters {
		statement, args := filter.buildQuery()
		rows, err := queryRows(ctx, l, func(m *match) []any { return []any{bindText(&m.id), bindTimestamp(&m.submittedAt)} }, statement, args...)
		if err != nil {
			return nil, err
		}
		matches = append(matches, rows...)
	}
	slices.SortFunc(matches, func(a, b *match) int { return cmp.Or(a.submittedAt.Compare(b.submittedAt), cmp.Compare(a.id, b.id)) })
	ids := make([]lease.ID, len(matches))
	for index, m := range matches {
		ids[index] = m.id
	}
	return slices.Compact(ids), nil
}

// In LIKE, a wildcard in the reference can only add candidates.
var selectOpenByReference = selectLeases(`l.project = $1 AND l.id IN (
	SELECT lease_id FROM crabbox_attempts WHERE is_open = 1 AND (lower(address) = $3 OR lower(intent) LIKE $4)
	UNION ALL SELECT lease_id FROM crabbox_names WHERE name = $2 AND is_open = 1)`)

// ListOpenByReference returns the project's open leases that have reference as their name, or in any ASCII
// letter case as their address or as a string of their intent, oldest first. It may return other open leases too.
func (l *Ledger) ListOpenByReference(ctx context.Context, project lease.Project, reference string) ([]lease.Lease, error) {
	lowercase := strings.ToLower(reference)
	return l.listLeases(ctx, selectOpenByReference, string(project), reference, lowercase, `%"`+lowercase+`"%`)
}

// ListByID returns the stored leases for 1 to [MaxIDsPerQuery] IDs, oldest first.
func (l *Ledger) ListByID(ctx context.Context, ids []lease.ID) ([]lease.Lease, error) {
	var args parameters
	statement := selectLeases("l.id IN " + args.addIDs(ids))
	return l.listLeases(ctx, statement, args...)
}
