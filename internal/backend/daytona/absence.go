package daytona

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// clockTolerance is the maximum skew between Daytona's clock and the ledger's.
const clockTolerance = 10 * time.Minute

const forgetAdvice = "then run `terraform-provider-crabbox forget` on the lease, after which destroy succeeds"

// A search contains the requests that find one sandbox.
type search struct {
	// ref is the sandbox's UUID or name.
	ref string
	// filters are queried in order. Together, they list the sandbox in any state.
	filters []filter
	// matches selects the rows that may be the sandbox, since filters match by prefix.
	matches func(sandbox) bool
}

// newSearch uses only the UUID if one is known, since names and labels can change.
func newSearch(target engine.Target) search {
	if id := getSandboxID(target); id != "" {
		return search{ref: id, filters: []filter{{"id", id}}, matches: func(s sandbox) bool { return s.ID == id }}
	}
	name := string(target.Address)
	namePattern := regexp.MustCompile("^(" + regexp.QuoteMeta(name) + "|" + deletedPrefix + regexp.QuoteMeta(name) + `_\d+)$`)
	return search{
		ref: name,
		// A deletion moves a sandbox from the first list to the second, so this order cannot miss it.
		filters: []filter{{"name", name}, {"name", deletedPrefix + name}, newLabelFilter(lease.Labels{lease.LabelNonce: string(target.Nonce)})},
		matches: func(s sandbox) bool {
			if nonce := s.Labels.Marker().Nonce; nonce != "" {
				return nonce == target.Nonce
			}
			// A sandbox with the name and no marker may be the lease's sandbox after relabelling.
			return namePattern.MatchString(s.Name) && isPossibleCreateResult(target, s)
		},
	}
}

// isPossibleCreateResult compares a sandbox's immutable fields, its creation time and snapshot. A
// create with an error response is assumed to have collided with this sandbox.
func isPossibleCreateResult(target engine.Target, s sandbox) bool {
	var requested Spec
	_ = json.Unmarshal(target.RequestedSpec["snapshot"], &requested.Snapshot) // if unset, any snapshot matches
	outsideWindow := s.CreatedAt.Before(target.SubmittedAt.Add(-clockTolerance)) || s.CreatedAt.After(target.SettledAt.Add(clockTolerance))
	return !target.HasErrorResponse && (s.CreatedAt.IsZero() || !outsideWindow) && (s.Snapshot == "" || !requested.hasOtherSnapshot(s))
}

// ProveAbsent implements [engine.Backend].
func (c *connection) ProveAbsent(ctx context.Context, target engine.Target, _ engine.Observation) (lease.Proof, error) {
	query := newSearch(target)
	evidence := fmt.Sprintf("Daytona's database inventory, failed deletions included, has no row for %s by %v", query.ref, query.filters)
	listed, err := query.findFirstMatch(ctx, c.readDatabase)
	if errors.Is(err, errNoDatabaseList) {
		count, interval := c.scheduleChecks(target)
		evidence = fmt.Sprintf("in %d checks %s apart, Daytona did not find %s, and its search index, "+
			"failed deletions included, did not list it by %v", count, interval, query.ref, query.filters)
		listed, err = c.pollForSandbox(ctx, query, count, interval)
	}
	if err != nil {
		return lease.Proof{}, err
	}
	if listed != nil {
		return lease.Proof{}, c.newStillListedError(target, *listed)
	}
	// Another organization returns the same responses for a sandbox that exists.
	c.recordedScopes.Store(target.Scope, true)
	switch identity, err := c.identifyCaller(ctx, cache.Fresh); {
	case err != nil:
		return lease.Proof{}, err
	case identity.organization != target.Scope:
		return lease.Proof{}, engine.MarkTransient(fmt.Errorf("the credential moved to the organization %s while %s was searched", identity.organization, target.Scope))
	}
	return lease.Proof{Evidence: fmt.Sprintf("%s; the organization was %s before and after", evidence, target.Scope)}, nil
}

// findFirstMatch returns a row that may be the sandbox, or nil if no filter lists one.
func (query search) findFirstMatch(ctx context.Context, read func(context.Context, filter) (inventory, error)) (*sandbox, error) {
	for _, f := range query.filters {
		rows, err := read(ctx, f)
		if err != nil {
			return nil, err
		}
		for _, s := range rows {
			if query.matches(s) {
				return &s, nil
			}
		}
	}
	return nil, nil
}

// scheduleChecks returns the count and interval of the checks in which neither a GET request nor the search index may return the sandbox.
func (c *connection) scheduleChecks(target engine.Target) (count int, interval time.Duration) {
	switch {
	case c.isDeletionAccepted(getSandboxID(target)):
		return 2, 0 // only a failed teardown remains possible, and the hosted service's GET response reports that
	case getSandboxID(target) != "" && time.Now().After(target.SettledAt):
		return 4, c.checkInterval / 8 // the settle time has elapsed, and no 404 from before the create is cached
	}
	return 4, c.checkInterval
}

func (c *connection) isDeletionAccepted(id string) bool {
	_, accepted := c.deleted.Load(id)
	return accepted
}

// pollForSandbox returns the first row that a GET request or the search index returns, or nil after count checks.
func (c *connection) pollForSandbox(ctx context.Context, query search, count int, interval time.Duration) (*sandbox, error) {
	var delay time.Duration
	for range count {
		if err := (engine.SystemClock{}).Sleep(ctx, delay); err != nil {
			return nil, err
		}
		delay = interval
		if s, err := c.getSandbox(ctx, query.ref); err != nil || s != nil && query.matches(*s) {
			return s, err
		}
		if s, err := query.findFirstMatch(ctx, c.readIndex); err != nil || s != nil {
			return s, err
		}
	}
	return nil, nil
}

// newStillListedError reports why a row that the last observation did not include prevents the lease's release.
func (c *connection) newStillListedError(target engine.Target, s sandbox) error {
	switch {
	case s.isDeleting() && s.hasFailed():
		return c.newFailedDeletionError(s)
	case s.isDeleting(), c.isDeletionAccepted(s.ID):
		return engine.NewBusyError("Daytona still lists the sandbox %s", s.ID)
	case getSandboxID(target) == "" && s.Labels.Marker().ID != target.ID:
		return fmt.Errorf("%w: the sandbox %s has this lease's name or nonce but not its marker, so it may be the lease's with its labels replaced. "+
			"If it is, delete it in Daytona and destroy again. If it is not, leave it; %s", lease.ErrUnprovable, s.ID, forgetAdvice)
	}
	return engine.MarkTransient(fmt.Errorf("the sandbox %s could not be read, but Daytona reports it %s: try again", s.ID, c.describeState(s)))
}

func (c *connection) newFailedDeletionError(s sandbox) error {
	return fmt.Errorf("%w: Daytona accepted the deletion of the sandbox %s but left it %s. It does not tear down a failed sandbox "+
		"or accept a second deletion, so the failure is permanent. If necessary, have Daytona's operator confirm that the machine is deleted; %s",
		lease.ErrUnprovable, s.ID, c.describeState(s), forgetAdvice)
}
