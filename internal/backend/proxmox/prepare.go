package proxmox

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func asKindSpec(k *kind, spec lease.Spec) (kindSpec, error) {
	if typedSpec, ok := spec.(kindSpec); ok && spec.Kind() == k.lease {
		return typedSpec, nil
	}
	return nil, fmt.Errorf("%s cannot create a %s", k.lease, spec.Kind())
}

// Prepare implements [engine.Backend].
func (c *cluster) Prepare(ctx context.Context, intent lease.Intent) (engine.PreparedCreate, error) {
	spec, err := c.resolveSpec(ctx, intent, &c.placed)
	if err != nil {
		return engine.PreparedCreate{}, err
	}
	done, err := c.acquireSlot(ctx, spec.commonSpec())
	if err != nil {
		return engine.PreparedCreate{}, err
	}
	template, warnings, err := c.runPreflight(ctx, spec)
	if err == nil && template != nil && template.config["lock"] != "" {
		err = engine.NewBusyError("the template %s", template.describeLock())
	}
	if err == nil {
		err = c.downloadImage(ctx, spec)
	}
	if err != nil {
		done()
		return engine.PreparedCreate{}, err
	}
	return engine.PreparedCreate{
		SelectAddress: func(ctx context.Context, previous lease.Address, used engine.AddressUseFunc) (lease.Address, error) {
			if previous != "" {
				if canReuse, err := c.canReuseVMID(ctx, intent.ID, spec.commonSpec(), previous); err != nil || canReuse {
					return previous, err
				}
			}
			return c.selectVMID(ctx, spec.commonSpec(), used)
		},
		Send: func(ctx context.Context, metadata lease.CreateMetadata) (lease.OperationID, error) {
			return c.sendCreate(ctx, spec, intent, metadata)
		},
		Done: done, Warnings: warnings, Location: spec.Location(),
	}, nil
}

// acquireSlot also waits for a container template, which each clone locks until it ends.
func (c *cluster) acquireSlot(ctx context.Context, s *guestSpec) (release func(), err error) {
	busyErr, unlockTemplate := engine.NewBusyError("other leases are being cloned; see max_parallel_clones"), func() {}
	if c.kind == lxc && s.TemplateID != nil {
		if unlockTemplate, err = c.templateLocks.lock(ctx, *s.TemplateID); err != nil {
			return nil, busyErr
		}
	}
	if c.createSlots.Acquire(ctx, 1) != nil {
		unlockTemplate()
		return nil, busyErr
	}
	return func() { c.createSlots.Release(1); unlockTemplate() }, nil
}

// resolveSpec returns a copy of the intent's spec, with the template's VMID and one of target_nodes resolved.
func (c *cluster) resolveSpec(ctx context.Context, intent lease.Intent, placed *placements) (kindSpec, error) {
	spec, err := asKindSpec(c.kind, intent.Spec)
	if err != nil {
		return nil, err
	}
	if err := c.kind.checkCreate(intent); err != nil {
		return nil, err
	}
	if spec = spec.copySpec(); len(spec.commonSpec().TargetNodes) > 0 {
		return spec, c.selectNode(ctx, spec, placed)
	}
	return spec, c.findTemplate(ctx, spec.commonSpec())
}

// runPreflight runs the checks that Proxmox would run only after the guest exists. It sets the spec's node.
// template is nil unless the guest is a clone.
func (c *cluster) runPreflight(ctx context.Context, spec kindSpec) (template *guest, warnings []lease.Warning, err error) {
	s := spec.commonSpec()
	err = c.passedChecks.Do(ctx, "nodes "+s.Node+" "+s.TargetNode, func() error { return c.checkNodes(ctx, s.Node, s.TargetNode) })
	if err != nil {
		return nil, nil, err
	}
	var inherited config
	required := spec.listPrivileges()
	if s.TemplateID != nil {
		if template, err = c.readTemplate(ctx, s); err != nil {
			return nil, nil, err
		}
		if inherited = template.config; diffOptions(spec, inherited)["ipconfig0"] != "" {
			required = append(required, privCloudInit)
		}
	}
	if s.TargetNode == s.Node {
		s.TargetNode = ""
	}
	if warnings, err = spec.runPreflight(inherited, c.api.credential); err != nil {
		return nil, nil, err
	}
	if err := c.checkPrivileges(ctx, s, required); err != nil {
		return nil, nil, err
	}
	return template, warnings, c.checkNodeResources(ctx, spec, inherited)
}

// checkNodes also verifies that the credential can read the quorum, without which no release can complete.
func (c *cluster) checkNodes(ctx context.Context, nodes ...string) error {
	if err := c.checkQuorum(ctx); err != nil {
		return err
	}
	rows, err := c.listCachedNodes(ctx)
	if err != nil {
		return err
	}
	members := membership{}
	for _, row := range rows {
		members[row.Name] = !row.isOffline()
	}
	for _, node := range nodes {
		switch online, known := members[node]; {
		case node == "":
		case !known:
			return fmt.Errorf("the cluster has no node %q; it has %s", node, c.api.sanitizeText(strings.Join(slices.Sorted(maps.Keys(members)), ", ")))
		case !online:
			return fmt.Errorf("the node %s is offline", node)
		}
	}
	return nil
}
