package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// maxConcurrentConfigReads limits the concurrent config reads.
const maxConcurrentConfigReads = 8

// A searchRow is a row of the guest list with its names parsed, which is done once for all searches of a list.
type searchRow struct {
	*resource
	address lease.Address
	// leases has an entry for each of [resource.listNames].
	leases []listedLease
	// isAnonymous means that the guest may belong to any lease, and isPooled that it may belong to any named lease.
	isAnonymous, isPooled bool
}

func newSearchRows(rows []resource) []searchRow {
	parsed := make([]searchRow, len(rows))
	for i, r := range rows {
		row, firstLease := searchRow{resource: &rows[i], address: r.address()}, listedLease{}
		for _, name := range r.listNames() {
			l := parseGuestName(name)
			row.leases, firstLease = append(row.leases, l), cmp.Or(firstLease, l)
		}
		row.isAnonymous, row.isPooled = r.isNameUnknown() || firstLease.id == "" && r.isTagged(), firstLease.nameDigest == pooledSuffix
		parsed[i] = row
	}
	return parsed
}

// newLeaseMatcher returns a function that reports whether a guest's name is for the lease or name of q.
func newLeaseMatcher(q engine.Query) func(listedLease) bool {
	if q.Name == "" {
		return func(l listedLease) bool { return l.id == q.ID }
	}
	nameDigest := truncateDigest(q.Name.Digest(q.Project))
	return func(l listedLease) bool { return l.nameDigest == nameDigest }
}

// listCandidates returns the guests that could belong to the lease. assigned maps each VMID to its open lease in the ledger.
func (list *guestList) listCandidates(q engine.Query, assigned map[lease.Address]lease.ID) (candidates []resource) {
	matches := newLeaseMatcher(q)
	for _, row := range list.getSearchRows() {
		// A node that has left the cluster still responds, so its guest's observation may be stale.
		if row.address == q.Observed && !row.isNodeOffline {
			continue
		}
		assignee := assigned[row.address]
		if slices.ContainsFunc(row.leases, matches) || assignee != "" && assignee == q.ID ||
			assignee == "" && (row.isAnonymous || row.isPooled && q.Name != "") {
			candidates = append(candidates, *row.resource)
		}
	}
	return candidates
}

// listNames returns the guest's listed name and its tags, since a guest with a hostname has its initial name as a tag.
func (r resource) listNames() []string { return append([]string{r.Name}, splitList(r.Tags)...) }

// parseLeaseName returns the first lease encoded in the guest's name or tags, if any.
func (r resource) parseLeaseName() listedLease {
	for _, name := range r.listNames() {
		if l := parseGuestName(name); l.id != "" {
			return l
		}
	}
	return listedLease{}
}

// isNameUnknown includes a guest that is being created, whose listed name may be the earlier guest's.
func (r resource) isNameUnknown() bool {
	return r.Name == "" || r.Lock == "clone" || r.Lock == "create"
}

func (r resource) isTagged() bool { return slices.Contains(splitList(r.Tags), providerTag) }

// Find reads the configs of the candidates in one guest list.
func (c *cluster) Find(ctx context.Context, q engine.Query) ([]lease.Machine, error) {
	list, err := c.listGuests(ctx, q.Age)
	if err != nil {
		return nil, err
	}
	assigned, err := q.Assigned(ctx)
	if err != nil {
		return nil, err
	}
	key, value := q.Label()
	machines, err := readMachines(ctx, list.listCandidates(q, assigned), func(ctx context.Context, row resource) (lease.Machine, error) {
		m, err := c.readListedGuest(ctx, list, row)
		// If matched only by its name, the lease's own guest would be treated as a duplicate of itself.
		isAssigned := q.ID != "" && assigned[row.address()] == q.ID
		if !isNodeUnreachable(err) || isAssigned {
			return m, withNodeAdvice(err)
		}
		if !newLeaseMatcher(q)(row.parseLeaseName()) || row.Template == 1 {
			return lease.Machine{}, nil
		}
		m = row.newUnreachableMachine()
		m.Labels[key] = value
		return m, nil
	})
	return slices.DeleteFunc(machines, func(m lease.Machine) bool { return m.Labels[key] != value }), err
}

// List reads every guest's config, because no list includes descriptions. It skips an unreadable
// guest that has no name or tag of a lease.
func (c *cluster) List(ctx context.Context, _ lease.Location) ([]lease.Machine, error) {
	list, err := c.listGuests(ctx, cache.Fresh)
	if err != nil {
		return nil, err
	}
	return readMachines(ctx, list.rows, func(ctx context.Context, row resource) (lease.Machine, error) {
		m, err := c.readListedGuest(ctx, list, row)
		isForeign := row.parseLeaseName().id == "" && !row.isNameUnknown() && !row.isTagged()
		if isNodeUnreachable(err) || isForeign && isNodeOrGuestError(err) {
			return row.newUnreachableMachine(), nil
		}
		return m, err
	})
}

// readMachines reads the rows concurrently, and returns the machines that have a lease label.
func readMachines(
	ctx context.Context, rows []resource, read func(context.Context, resource) (lease.Machine, error),
) ([]lease.Machine, error) {
	machines := make([]lease.Machine, len(rows))
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(maxConcurrentConfigReads)
	for i, row := range rows {
		readers.Go(func() (err error) {
			machines[i], err = read(ctx, row)
			return err
		})
	}
	if err := readers.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(machines, func(m lease.Machine) bool { return m.Labels[lease.LabelLease] == "" }), nil
}

// readListedGuest reads a guest once for each list. The machine is empty if the guest is a template, is
// hidden or was deleted.
func (c *cluster) readListedGuest(ctx context.Context, list *guestList, row resource) (lease.Machine, error) {
	if row.isNodeOffline {
		return lease.Machine{}, engine.MarkTransient(fmt.Errorf("%s cannot be read: %w", row.guestRef(), errNodeOffline))
	}
	return list.machines.Get(ctx, row.VMID, cache.Cached, func() (lease.Machine, error) {
		switch g, err := c.locateGuest(ctx, row.guestRef()); {
		case err != nil && !isHidden(err):
			return lease.Machine{}, err
		case g == nil || g.config.isEnabled("template"):
			return lease.Machine{}, nil
		default:
			return g.toMachine(), nil
		}
	})
}

// newUnreachableMachine uses the listed name, so that an offline node blocks only its own leases.
// With no nonce, the machine can be neither adopted nor deleted.
func (r resource) newUnreachableMachine() lease.Machine {
	if r.parseLeaseName().id == "" || r.Template == 1 {
		return lease.Machine{}
	}
	m := r.guestRef().toMachine()
	m.Name, m.Labels = r.Name, lease.Labels{lease.LabelLease: string(r.parseLeaseName().id)}
	m.Lock = fmt.Sprintf("%s cannot be read: %v", r.guestRef(), errNodeOffline)
	return m
}
