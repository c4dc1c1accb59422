package proxmox

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// findTemplate sets the VMID of a template that the spec names, and its node if the spec has none.
func (c *cluster) findTemplate(ctx context.Context, s *guestSpec) error {
	if !s.isClone() || s.Template == "" && s.Node != "" {
		return nil
	}
	list, err := c.listGuests(ctx, cache.Cached)
	if err != nil {
		return err
	}
	if s.Template == "" {
		if i := slices.IndexFunc(list.rows, func(r resource) bool { return r.VMID == *s.TemplateID }); i >= 0 {
			s.Node = list.rows[i].Node
		}
		return nil
	}
	found, err := c.findTemplateByName(list.rows, s.Template, s.Node)
	if err != nil {
		return err
	}
	if s.TemplateID = &found.VMID; s.Node == "" {
		s.Node = found.Node
	}
	return nil
}

// findTemplateByName uses node to select among templates that share the name.
func (c *cluster) findTemplateByName(rows []resource, name, node string) (resource, error) {
	var names []string
	for _, row := range c.filterTemplates(rows, "") {
		names = append(names, row.Name)
	}
	found := c.filterTemplates(rows, name)
	if onNode := slices.DeleteFunc(slices.Clone(found), func(r resource) bool { return r.Node != node }); len(onNode) > 0 {
		found = onNode
	}
	switch len(found) {
	case 1:
		return found[0], nil
	case 0:
		return resource{}, fmt.Errorf("no %s template is named %q; %s can read [%s]. Check template, and that the credential has "+
			"VM.Audit on it. A new template is listed after about ten seconds",
			c.kind.noun, name, c.api.credential.name, c.api.sanitizeText(strings.Join(backend.NormalizeSet(names), ", ")))
	}
	var locations []string
	for _, row := range found {
		locations = append(locations, row.guestRef().String())
	}
	return resource{}, fmt.Errorf("the template name %q is ambiguous: %s have it; set template_id, or node to select one",
		name, c.api.sanitizeText(strings.Join(locations, " and ")))
}

// readTemplate sets the spec's node to the template's, if it is unset.
func (c *cluster) readTemplate(ctx context.Context, s *guestSpec) (*guest, error) {
	expected := s.templateRef(c.kind)
	g, err := c.locateGuest(ctx, expected)
	switch {
	case isHidden(err):
		return nil, fmt.Errorf("%s may not read template %d: grant VM.Audit and VM.Clone on /vms/%[2]d", c.api.credential.name, expected.vmid)
	case err != nil:
		return nil, err
	case g == nil:
		return nil, fmt.Errorf("template %d does not exist: check template_id", expected.vmid)
	case g.kind != expected.kind:
		return nil, fmt.Errorf("template %d is a %s: lease it with %s", expected.vmid, g.kind.noun, g.kind.lease)
	case expected.node != "" && g.node != expected.node:
		return nil, fmt.Errorf("template %d is on %s: set node to that, and target_node to %s to run the clone there", expected.vmid, g.node, expected.node)
	case !g.config.isEnabled("template"):
		return nil, fmt.Errorf("%s is not a template: check template_id, or convert it with `%s template %d`", g.guestRef, g.kind.tool, g.vmid)
	case s.Template != "" && !strings.EqualFold(g.config[c.kind.nameOption], s.Template):
		return nil, engine.MarkTransient(fmt.Errorf("%s is listed as %q, and no longer has that name", g.guestRef, s.Template))
	}
	s.Node = g.node
	c.knownGuest.Store(&g.guestRef)
	return g, nil
}

// filterTemplates returns the templates of the cluster's kind that have the name, or all if it is empty.
func (c *cluster) filterTemplates(rows []resource, name string) []resource {
	return slices.DeleteFunc(slices.Clone(rows), func(r resource) bool {
		return r.Template != 1 || r.Type != c.kind.path || name != "" && !strings.EqualFold(r.Name, name)
	})
}
