package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

const (
	privAllocateSpace = "Datastore.AllocateSpace"
	privReadStorage   = "Datastore.Audit"
	// privReadArchive is satisfied by any of the three privileges. pve-storage Storage.pm, check_volume_access.
	privReadArchive = privReadStorage + " or " + privAllocateSpace + " or Datastore.Allocate"
	privUseSnippet  = privAllocateSpace + " or Datastore.Allocate"
)

// checkNodeResources checks the bridge and the storages, most of which Proxmox checks only after the guest is created.
func (c *cluster) checkNodeResources(ctx context.Context, spec kindSpec, template config) error {
	s := spec.commonSpec()
	node := cmp.Or(s.TargetNode, s.Node)
	if s.Bridge != "" && s.Bridge != template.properties("net0").getValue("bridge") {
		if err := c.passedChecks.Do(ctx, "bridge "+node+" "+s.Bridge, func() error { return c.checkBridge(ctx, node, s.Bridge) }); err != nil {
			return err
		}
	}
	if err := c.checkExtraConfig(ctx, s, template); err != nil {
		return err
	}
	switch spec := spec.(type) {
	case *vmSpec:
		if err := c.checkImportStorage(ctx, node, spec); err != nil {
			return err
		}
		if err := cmp.Or(c.checkNodeCPUCount(ctx, spec, template, node), c.checkSnippetPrivileges(ctx, spec, template)); err != nil {
			return err
		}
		for _, disk := range spec.ExtraDisks {
			err := c.passedChecks.Do(ctx, "storage "+node+" "+disk.Storage, func() error { return c.checkDiskStorage(ctx, node, disk.Storage, "extra_disks") })
			if err != nil {
				return err
			}
		}
	case *lxcSpec:
		if storage, _, found := strings.Cut(spec.OSTemplate, ":"); found {
			return c.passedChecks.Do(ctx, "os_template "+storage, func() error {
				return c.checkStoragePrivilege(ctx, storage, privReadArchive, "os_template")
			})
		}
	}
	return nil
}

// checkBridge only detects an invalid bridge early, so it passes if listing the node's bridges fails permanently.
func (c *cluster) checkBridge(ctx context.Context, node, bridge string) error {
	if slices.Contains(c.api.unlistedBridges, bridge) {
		return nil
	}
	rows, err := getJSON[[]struct {
		Name string `json:"iface"`
	}](ctx, c.api, "listing the bridges of "+node, formatNodePath(node, "/network?type=any_bridge"))
	if err != nil && !isTransient(err) {
		return ctx.Err()
	}
	var bridges []string
	for _, row := range rows {
		bridges = append(bridges, row.Name)
	}
	if err != nil || slices.Contains(bridges, bridge) {
		return err
	}
	return fmt.Errorf("%s has no bridge %q that %s may use; it has [%s]. Check bridge, and that the credential has "+
		"SDN.Use on it. If it exists and Proxmox does not list it, add it to proxmox.unlisted_bridges or %s",
		node, bridge, c.api.credential.name, c.api.sanitizeText(strings.Join(backend.NormalizeSet(bridges), ", ")), unlistedBridgesVariable)
}

// checkDiskStorage skips the default, which is the storage of the clone's boot disk.
func (c *cluster) checkDiskStorage(ctx context.Context, node, storage, attribute string) error {
	if storage == "" {
		return nil
	}
	storages, err := c.listStorages(ctx, node, c.kind.diskContent)
	if err != nil {
		return err
	}
	if !slices.Contains(storages, storage) {
		return fmt.Errorf("%s has no active storage %q for %s disks that %s may use; it has [%s]. Check %s, and that the "+
			"credential has %s on it", node, storage, c.kind.noun, c.api.credential.name, c.api.sanitizeText(strings.Join(storages, ", ")), attribute, privAllocateSpace)
	}
	return c.checkStoragePrivilege(ctx, storage, privAllocateSpace, attribute)
}

func (c *cluster) checkStoragePrivilege(ctx context.Context, storage, privilege, attribute string) error {
	return c.requirePrivilege(ctx, privilege, "/storage/"+storage, attribute)
}

type storageRow struct {
	Name   string `json:"storage"`
	Active number `json:"active"`
	Shared number `json:"shared"`
}

// listStorageRows lists a node's storages for one type of content, limited to those that the caller may read or use.
func (c *cluster) listStorageRows(ctx context.Context, node, content string) ([]storageRow, error) {
	return getJSON[[]storageRow](ctx, c.api, "listing the storages of "+node, formatNodePath(node, "/storage?content="+content))
}

// listStorages returns the names of the active storages.
func (c *cluster) listStorages(ctx context.Context, node, content string) (names []string, _ error) {
	rows, err := c.listStorageRows(ctx, node, content)
	for _, row := range rows {
		if row.Active == 1 {
			names = append(names, row.Name)
		}
	}
	return backend.NormalizeSet(names), err
}

// checkSharedStorage rejects a clone to another node if a storage that it uses is known to be local.
func (c *cluster) checkSharedStorage(ctx context.Context, s *guestSpec, template config) error {
	if s.TargetNode == "" || s.TargetNode == s.Node {
		return nil
	}
	usedStorages := append(template.listDiskStorages(), s.Storage)
	return c.passedChecks.Do(ctx, fmt.Sprint("shared ", s.Node, usedStorages), func() error {
		rows, err := c.listStorageRows(ctx, s.Node, c.kind.diskContent)
		for _, row := range rows {
			if row.Shared == 0 && slices.Contains(usedStorages, row.Name) {
				return fmt.Errorf("template %d can be cloned only on %s, because the storage %s is not shared", *s.TemplateID, s.Node, row.Name)
			}
		}
		return err
	})
}

// checkSnippetPrivileges covers the template's snippets too, since cicustom is written as one value.
func (c *cluster) checkSnippetPrivileges(ctx context.Context, spec *vmSpec, template config) error {
	for _, part := range splitList(diffOptions(spec, template)["cicustom"]) {
		_, volume := splitProperty(part)
		storage, _, _ := strings.Cut(volume, ":")
		err := c.passedChecks.Do(ctx, "snippets "+storage, func() error {
			return c.checkStoragePrivilege(ctx, storage, privUseSnippet, "user_data_snippet")
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) checkNodeCPUCount(ctx context.Context, spec *vmSpec, template config, node string) error {
	return c.passedChecks.Do(ctx, fmt.Sprint("cpus ", node, " ", spec.countVCPUs(template)), func() error {
		nodes, err := c.listCachedNodes(ctx)
		if i := slices.IndexFunc(nodes, func(n nodeRow) bool { return n.Name == node }); i >= 0 {
			return checkCPUCount(spec, template, nodes[i])
		}
		return err
	})
}

// checkCPUCount rejects a VM that could not start. It passes if the caller may not read the node's CPU count.
func checkCPUCount(spec kindSpec, template config, node nodeRow) error {
	if vm, ok := spec.(*vmSpec); ok && node.CPUCount > 0 && vm.countVCPUs(template) > node.CPUCount {
		return fmt.Errorf("cores times sockets is %d, and %s allows at most %d vCPUs for each VM", vm.countVCPUs(template), node.Name, node.CPUCount)
	}
	return nil
}
