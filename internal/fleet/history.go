package fleet

import (
	"context"
	"iter"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
)

// An Event is a history entry, with its lease's current record.
type Event struct {
	engine.HistoryEntry
	Lease *lease.Lease
}

// StreamHistory yields the events of the matching leases, open or ended, newest first. It buffers one page at a time.
func (s Selector) StreamHistory(ctx context.Context, source Ledger, since, now time.Time) iter.Seq2[Event, error] {
	s.All = true
	return func(yield func(Event, error) bool) {
		filter := ledger.HistoryFilter{Since: since, Project: s.getProjectFilter()}
		// If since is zero, a lookup of a few leases by name is faster than a scan of the history.
		if since.IsZero() && len(s.Names) > 0 {
			switch ids, err := source.ListIDs(ctx, s.listFilters()...); {
			case err != nil:
				yield(Event{}, err)
				return
			case len(ids) == 0:
				return
			case len(ids) <= ledger.MaxIDsPerQuery:
				filter.IDs = ids
			}
		}
		for {
			page, err := source.ListHistoryPage(ctx, filter)
			var events []Event
			if err == nil && len(page) > 0 {
				events, err = s.selectEvents(ctx, source, page, now)
			}
			if err != nil {
				yield(Event{}, err)
				return
			}
			for _, event := range events {
				if !yield(event, nil) {
					return
				}
			}
			if len(page) < ledger.MaxIDsPerQuery {
				return
			}
			filter.After = page[len(page)-1]
		}
	}
}

func (s Selector) selectEvents(ctx context.Context, source Ledger, page []*ledger.HistoryRecord, now time.Time) (events []Event, _ error) {
	ids := make([]lease.ID, len(page))
	for index, record := range page {
		ids[index] = record.LeaseID
	}
	slices.Sort(ids)
	entries, err := s.selectBatch(ctx, source, slices.Compact(ids), now)
	selected := make(map[lease.ID]*lease.Lease, len(entries))
	for index := range entries {
		selected[entries[index].ID] = &entries[index].Lease
	}
	for _, record := range page {
		if l := selected[record.LeaseID]; l != nil {
			events = append(events, Event{HistoryEntry: record.HistoryEntry, Lease: l})
		}
	}
	return events, err
}
