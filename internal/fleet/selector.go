// Package fleet finds leases in a ledger by name, label, user, status and deadline. It calls no backend.
package fleet

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/unicode/norm"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
)

// A Ledger is the store that a [Selector] reads. [ledger.Ledger] describes the methods.
type Ledger interface {
	Now(ctx context.Context) (time.Time, error)
	ListIDs(ctx context.Context, filters ...ledger.Filter) ([]lease.ID, error)
	ListByID(ctx context.Context, ids []lease.ID) ([]lease.Lease, error)
	ListCreators(ctx context.Context, ids []lease.ID) (map[lease.ID]engine.Actor, error)
	ListHistoryPage(ctx context.Context, filter ledger.HistoryFilter) ([]*ledger.HistoryRecord, error)
}

// A Selector matches the leases that satisfy all of its fields. The zero value matches every open lease
// of the default project, except the idle machines of pools.
type Selector struct {
	Project lease.Project
	// AllProjects overrides Project.
	AllProjects bool

	// Labels and each of LabelLists must all be among a lease's labels.
	Labels     lease.Labels
	LabelLists []LabelList

	// A lease must match one entry of each list that is not empty.
	Names    []NamePattern
	Kinds    []lease.Kind
	Statuses []lease.Status
	// Users are compared with [engine.Actor.Person], in any letter case.
	Users []string

	// ExpiresWithin, if set, matches open leases with at most that duration remaining, overdue ones included.
	ExpiresWithin time.Duration
	// NoTTL matches leases with no deadline.
	NoTTL bool
	// Pool, if set, matches the idle and claimed leases of a pool.
	Pool lease.PoolName
	// All adds released and rejected leases, unless Statuses is set, and the idle leases of every pool.
	All bool
}

// An Entry is a lease that was selected.
type Entry struct {
	lease.Lease
	Status  lease.Status
	Creator engine.Actor
}

// Select returns the leases, oldest first, and the ledger's time. It returns the ledger's errors unwrapped.
func (s Selector) Select(ctx context.Context, source Ledger) (entries []Entry, now time.Time, err error) {
	if now, err = source.Now(ctx); err != nil {
		return nil, now, err
	}
	for entry, err := range s.Stream(ctx, source, now) {
		if err != nil {
			return nil, now, err
		}
		entries = append(entries, entry)
	}
	return entries, now, nil
}

// Stream yields the leases, oldest first. It buffers their IDs, and one batch of leases at a time.
func (s Selector) Stream(ctx context.Context, source Ledger, now time.Time) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		ids, err := source.ListIDs(ctx, s.listFilters()...)
		if err != nil {
			yield(Entry{}, err)
			return
		}
		for batch := range slices.Chunk(ids, ledger.MaxIDsPerQuery) {
			entries, err := s.selectBatch(ctx, source, batch, now)
			if err != nil {
				yield(Entry{}, err)
				return
			}
			for _, entry := range entries {
				if !yield(entry, nil) {
					return
				}
			}
		}
	}
}

// selectBatch returns the leases with the given ids that match the selector.
func (s Selector) selectBatch(ctx context.Context, source Ledger, ids []lease.ID, now time.Time) (entries []Entry, _ error) {
	records, err := source.ListByID(ctx, ids)
	if err != nil {
		return nil, err
	}
	records = slices.DeleteFunc(records, func(record lease.Lease) bool { return !s.Matches(record, now) })
	matchingIDs := make([]lease.ID, len(records))
	for i, record := range records {
		matchingIDs[i] = record.ID
	}
	creators, err := source.ListCreators(ctx, matchingIDs)
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		creator := creators[record.ID]
		if matchesAny(s.Users, func(user string) bool {
			return strings.EqualFold(norm.NFC.String(user), norm.NFC.String(creator.Person()))
		}) {
			entries = append(entries, Entry{Lease: record, Status: GetStatus(record, now), Creator: creator})
		}
	}
	return entries, nil
}

// HasNearMatch reports, after a selection with no result, whether extra spaces or commas in a
// label list are the only mismatch of a lease. Such a lease is never selected: those characters may be part of
// another lease's value, or result from an unset variable, as in "run=7,$MORE".
func (s Selector) HasNearMatch(ctx context.Context, source Ledger, now time.Time) (bool, error) {
	lists := s.LabelLists
	if !slices.ContainsFunc(lists, func(list LabelList) bool { return strings.ContainsFunc(string(list), isSeparator) }) {
		return false, nil
	}
	s.LabelLists = nil
	for entry, err := range s.Stream(ctx, source, now) {
		labels := entry.UserLabels()
		isMismatch := func(list LabelList) bool { return !list.Matches(labels) }
		isLenientMismatch := func(list LabelList) bool { return isMismatch(list) && !list.matchesLeniently(labels) }
		// A lease that matches exactly was recorded after the selection.
		if err != nil || slices.ContainsFunc(lists, isMismatch) && !slices.ContainsFunc(lists, isLenientMismatch) {
			return err == nil, err
		}
	}
	return false, nil
}

// ListOtherProjects returns the other projects in which the selector would match an open lease, sorted.
func (s Selector) ListOtherProjects(ctx context.Context, source Ledger, now time.Time) (projects []string, _ error) {
	if s.AllProjects || len(s.Statuses) > 0 {
		return nil, nil
	}
	s.AllProjects, s.All = true, false
	for entry, err := range s.Stream(ctx, source, now) {
		if err != nil {
			return nil, err
		}
		if entry.Project != s.Project {
			projects = append(projects, entry.Project.String())
		}
	}
	slices.Sort(projects)
	return slices.Compact(projects), nil
}

// Matches applies every field but Users, which requires the history.
func (s Selector) Matches(record lease.Lease, now time.Time) bool {
	labels := record.UserLabels()
	for key, expected := range s.Labels {
		if actual, ok := labels[key]; !ok || actual != expected {
			return false
		}
	}
	switch {
	case !s.AllProjects && record.Project != s.Project,
		slices.ContainsFunc(s.LabelLists, func(list LabelList) bool { return !list.Matches(labels) }),
		s.ExpiresWithin > 0 && (!record.Phase.IsOpen() || !record.IsOverdue(now.Add(s.ExpiresWithin))),
		s.NoTTL && !record.Deadline.IsZero(),
		s.Pool != "" && record.Pool != s.Pool,
		s.Pool == "" && !s.All && record.IsUnclaimed(),
		len(s.Statuses) == 0 && !s.All && !record.Phase.IsOpen():
		return false
	}
	return matchesAny(s.Names, func(pattern NamePattern) bool { return pattern.Matches(record.Name) }) &&
		matchesAny(s.Kinds, func(kind lease.Kind) bool { return kind == record.Kind }) &&
		matchesAny(s.Statuses, func(status lease.Status) bool { return status == GetStatus(record, now) })
}

func matchesAny[T any](choices []T, matches func(T) bool) bool {
	return len(choices) == 0 || slices.ContainsFunc(choices, matches)
}

func (s Selector) getProjectFilter() *lease.Project {
	if s.AllProjects {
		return nil
	}
	return &s.Project
}

// listFilters minimizes the rows that the ledger reads, because tombstones are never deleted.
func (s Selector) listFilters() (filters []ledger.Filter) {
	for _, selection := range s.listSelections() {
		filter := ledger.Filter{Selection: selection, Project: s.getProjectFilter()}
		if len(s.Names) == 0 {
			filters = append(filters, filter)
		}
		for _, pattern := range s.Names {
			filter.Name, filter.IsPrefix = pattern.cutWildcard()
			filters = append(filters, filter)
		}
	}
	return filters
}

func (s Selector) listSelections() (selections []engine.Selection) {
	for _, status := range s.Statuses {
		selections = append(selections, selectionByStatus[status])
	}
	slices.Sort(selections)
	switch {
	case s.ExpiresWithin > 0:
	case len(selections) > 0:
		return slices.Compact(selections)
	case s.All:
		return []engine.Selection{engine.AllLeases}
	}
	return []engine.Selection{engine.OpenLeases}
}
