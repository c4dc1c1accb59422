package daytonav2

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// searchCount is the number of consecutive searches that must not return the sandbox.
const searchCount = 4

// ProveAbsent implements [engine.Backend].
func (c *connection) ProveAbsent(ctx context.Context, target engine.Target, _ engine.Observation) (lease.Proof, error) {
	query, interval := filter{"name_prefix", string(target.Address)}, c.checkInterval
	if id := getSandboxID(target); id != "" {
		switch s, err := c.getSandbox(ctx, id); {
		case err != nil:
			return lease.Proof{}, err
		case s == nil:
			if query = (filter{"id_prefix", id}); time.Now().After(target.SettledAt) {
				interval /= 8 // the settle time has elapsed
			}
		case s.Status == deleted:
			return lease.Proof{Evidence: fmt.Sprintf("Daytona reports the sandbox %s as deleted", id)}, nil
		case !isReplay(target, *s):
			return lease.Proof{}, newStillExistsError(target, *s)
		}
	}
	for i := range searchCount {
		if err := (engine.SystemClock{}).Sleep(ctx, time.Duration(min(i, 1))*interval); err != nil {
			return lease.Proof{}, err
		}
		found, err := c.searchCurrentSandboxes(ctx, query)
		if err != nil {
			return lease.Proof{}, err
		}
		if index := slices.IndexFunc(found, func(s sandbox) bool { return isPossibleCreateResult(target, s) }); index >= 0 {
			return lease.Proof{}, newStillExistsError(target, found[index])
		}
	}
	// Another project returns the same responses for a sandbox that exists.
	switch key, err := c.describeKey(ctx, cache.Fresh); {
	case err != nil:
		return lease.Proof{}, err
	case key.scope() != target.Scope:
		return lease.Proof{}, engine.MarkTransient(fmt.Errorf("the API key moved to %s during the search in %s", key.scope(), target.Scope))
	}
	return lease.Proof{Evidence: fmt.Sprintf("%d searches by %s, %s apart, did not list it; the organization and project were %s before and after",
		searchCount, query, interval, target.Scope)}, nil
}

// isPossibleCreateResult also matches a relabelled sandbox, by its immutable name and image.
func isPossibleCreateResult(target engine.Target, s sandbox) bool {
	if nonce := s.Labels.Marker().Nonce; nonce != "" {
		return nonce == target.Nonce || s.ID == target.Identity[identityKey]
	}
	var image string
	_ = json.Unmarshal(target.RequestedSpec["image"], &image) // if unset, any image matches
	return s.ID == getSandboxID(target) || s.Name == string(target.Address) && !target.HasErrorResponse && slices.Contains([]string{"", s.Image.ID, s.Image.Name}, image)
}

func newStillExistsError(target engine.Target, s sandbox) error {
	if s.Labels.Marker().ID != target.ID && len(target.Identity) == 0 {
		return fmt.Errorf("%w: the sandbox %s has this lease's name but not its marker, so it may be the lease's with its labels replaced. "+
			"If it is, delete it in Daytona and destroy again. If it is not, run `terraform-provider-crabbox forget` on the lease", lease.ErrUnprovable, s.ID)
	}
	return engine.MarkTransient(fmt.Errorf("the sandbox %s was not observed, but Daytona reports it %s: try again", s.ID, s.describeStatus()))
}
