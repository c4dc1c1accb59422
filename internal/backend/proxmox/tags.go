package proxmox

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

// searchTags selects the tags by which the search finds a guest. The marker, not a tag, identifies its lease.
type searchTags struct {
	// name retains the guest's initial name as a tag, in the write that sets its hostname.
	provider, name bool
}

// listSearchTags returns the alternatives, in order of preference. A guest with a hostname needs at least one tag.
func listSearchTags(s *guestSpec) []searchTags {
	if s.Hostname == "" {
		return []searchTags{{provider: true}, {}}
	}
	return []searchTags{{provider: true, name: true}, {name: true}, {provider: true}}
}

// writeConfigWithTags writes options together with the tags. sent is false if the guest already has every option and tag.
//
// The datacenter's tag policy rejects a tag with a 403, so a 403 is retried with fewer search tags.
// Alternatives are skipped for the rest of the run once a later one has succeeded.
func (g *guest) writeConfigWithTags(ctx context.Context, s *guestSpec, options params) (sent bool, err error) {
	var rejected []searchTags
	var previous params
	alternatives := listSearchTags(s)
	for i, search := range alternatives {
		if _, skip := g.api.rejectedTags.Load(search); skip && i < len(alternatives)-1 {
			continue
		}
		p := maps.Clone(options)
		if p.setIfNotEmpty("tags", g.computeTags(s, search)); len(p) == 0 {
			sent, err = false, nil
		} else if !maps.Equal(p, previous) {
			previous = maps.Clone(p)
			sent, err = true, g.writeConfig(ctx, "configuring", p)
		}
		if err == nil {
			for _, alternative := range rejected {
				g.api.rejectedTags.Store(alternative, true)
			}
		}
		if !isForbidden(err) {
			return sent, err
		}
		rejected = append(rejected, search)
	}
	if s.Hostname != "" {
		err = fmt.Errorf("%w; with hostname, the datacenter's tag policy must allow the tag %s", err, providerTag)
	}
	return true, err
}

// computeTags returns the tags that the guest should have, or "" if its tags already match.
func (g *guest) computeTags(s *guestSpec, search searchTags) string {
	tags, required := g.config.tags(), slices.Clone(s.Tags)
	name := formatGuestName(readLabels(g.config["description"]))
	if s.Hostname != "" {
		// A template that was once leased would propagate its lease's tag.
		tags = slices.DeleteFunc(tags, func(tag string) bool { return tag != name && isGuestName(tag) && !slices.Contains(s.Tags, tag) })
	}
	if search.name {
		required = slices.Insert(required, 0, name)
	}
	if search.provider {
		required = slices.Insert(required, 0, providerTag)
	}
	for _, tag := range required {
		if !slices.ContainsFunc(tags, func(current string) bool { return strings.EqualFold(current, tag) }) {
			tags = append(tags, tag)
		}
	}
	if slices.Equal(backend.NormalizeSet(tags), backend.NormalizeSet(g.config.tags())) {
		return ""
	}
	return strings.Join(tags, ";")
}
