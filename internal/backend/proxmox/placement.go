package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
)

// placements counts the guests and memory that a run has allocated on each node, which the nodes' statistics report only later.
type placements struct {
	mu          sync.Mutex
	guestCounts map[string]int
	memoryMB    map[string]float64
}

// selectLeastLoadedNode selects, of the nodes with enough memory, the one that has the fewest of this run's guests and then the
// most free memory. If none has enough, it selects the one with the smallest deficit.
func (p *placements) selectLeastLoadedNode(nodes []nodeRow, memoryMB float64) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.guestCounts == nil {
		p.guestCounts, p.memoryMB = map[string]int{}, map[string]float64{}
	}
	freeMB := func(n nodeRow) float64 { return (n.MaxMemory-n.Memory)/(1<<20) - p.memoryMB[n.Name] }
	deficitMB := func(n nodeRow) float64 {
		if n.MaxMemory == 0 {
			return 0
		}
		return max(0, memoryMB-freeMB(n))
	}
	// Without the shuffle, every single-lease run would select the same node among equal candidates.
	rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	selected := slices.MinFunc(nodes, func(a, b nodeRow) int {
		return cmp.Or(
			cmp.Compare(deficitMB(a), deficitMB(b)), cmp.Compare(p.guestCounts[a.Name], p.guestCounts[b.Name]), cmp.Compare(freeMB(b), freeMB(a)),
		)
	}).Name
	p.guestCounts[selected]++
	p.memoryMB[selected] += memoryMB
	return selected
}

// A nodeCandidate is a spec resolved for one of target_nodes, with the config of the template that it would clone.
type nodeCandidate struct {
	spec     guestSpec
	template config
}

// selectNode resolves the spec for one of the target_nodes that can create the guest.
func (c *cluster) selectNode(ctx context.Context, spec kindSpec, placed *placements) error {
	s := spec.commonSpec()
	nodes, err := c.listOnlineNodes(ctx, s.TargetNodes)
	if err != nil {
		return err
	}
	var eligible []nodeRow
	var reasons []error
	candidates, templates := map[string]nodeCandidate{}, map[number]config{}
	for _, node := range nodes {
		candidate, err := c.resolveCandidate(ctx, *s, node.Name, templates)
		if err == nil {
			err = checkCPUCount(spec, candidate.template, node)
		}
		switch {
		case isTransient(err):
			return err
		case err == nil:
			candidates[node.Name], eligible = candidate, append(eligible, node)
		case !slices.ContainsFunc(reasons, func(other error) bool { return other.Error() == err.Error() }):
			reasons = append(reasons, err)
		}
	}
	if len(eligible) == 0 {
		return errors.Join(reasons...)
	}
	inherited := candidates[eligible[0].Name].template.properties("memory").getPrimaryValue("current")
	memoryMB, _ := strconv.ParseFloat(cmp.Or(formatNumber(s.MemoryMB), inherited, defaultMemoryMB.String()), 64) // 0 if malformed
	*s = candidates[placed.selectLeastLoadedNode(eligible, memoryMB)].spec
	return nil
}

// resolveCandidate prefers the node's own template of the spec's name. templates caches their configs.
func (c *cluster) resolveCandidate(ctx context.Context, s guestSpec, node string, templates map[number]config) (nodeCandidate, error) {
	if s.TargetNode = node; !s.isClone() {
		s.Node = node
		return nodeCandidate{spec: s}, nil
	}
	if s.Node == "" && s.Template != "" {
		list, err := c.listGuests(ctx, cache.Cached)
		if err != nil {
			return nodeCandidate{}, err
		}
		if slices.ContainsFunc(c.filterTemplates(list.rows, s.Template), func(r resource) bool { return r.Node == node }) {
			s.Node = node
		}
	}
	if err := c.findTemplate(ctx, &s); err != nil {
		return nodeCandidate{}, err
	}
	if templates[*s.TemplateID] == nil {
		template, err := c.readTemplate(ctx, &s)
		if err != nil {
			return nodeCandidate{}, err
		}
		templates[*s.TemplateID] = template.config
	}
	template := templates[*s.TemplateID]
	return nodeCandidate{spec: s, template: template}, c.checkSharedStorage(ctx, &s, template)
}

func (c *cluster) listOnlineNodes(ctx context.Context, names []string) (online []nodeRow, _ error) {
	nodes, err := c.listNodes(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		i := slices.IndexFunc(nodes, func(n nodeRow) bool { return n.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("the cluster has no node %q: check target_nodes", name)
		}
		if nodes[i].Status == "online" {
			online = append(online, nodes[i])
		}
	}
	if len(online) == 0 {
		return nil, fmt.Errorf("none of target_nodes is online: %s", strings.Join(names, ", "))
	}
	return online, nil
}
