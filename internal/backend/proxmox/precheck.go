package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Precheck implements [engine.Backend]. To the preflight it adds the checks that Prepare defers to the
// create request itself, which would fail only after the replaced guest's deletion.
func (c *cluster) Precheck(ctx context.Context, request engine.PrecheckRequest) error {
	spec, err := c.resolveSpec(ctx, request.Intent, &placements{})
	if err != nil {
		return err
	}
	template, _, err := c.runPreflight(ctx, spec)
	if err != nil {
		return err
	}
	if template != nil {
		err = c.checkClone(ctx, spec.commonSpec(), template)
	} else if container, ok := spec.(*lxcSpec); ok {
		err = c.checkContainerCreate(ctx, container)
	}
	if err != nil {
		return err
	}
	if err := c.checkPool(ctx, spec.commonSpec().Pool); err != nil {
		return err
	}
	if err := c.checkReplacementVMID(ctx, spec.commonSpec(), request.Replaces); err != nil || !request.Download {
		return err
	}
	return c.downloadImage(ctx, spec)
}

func (c *cluster) checkClone(ctx context.Context, s *guestSpec, template *guest) error {
	if err := c.requirePrivilege(ctx, privClone, "/vms/"+template.vmid.String(), "the clone"); err != nil {
		return err
	}
	for option := range template.config {
		if nic := template.config.properties(option); strings.HasPrefix(option, "net") && nic.getValue("bridge") != "" {
			if err := c.checkBridge(ctx, template.node, nic.getValue("bridge")); err != nil {
				return err
			}
		}
	}
	storages := template.config.listDiskStorages()
	if s.Storage != "" {
		storages = []string{s.Storage}
	}
	for _, storage := range storages {
		if err := c.checkDiskStorage(ctx, template.node, storage, "storage"); err != nil {
			return err
		}
	}
	return c.checkSharedStorage(ctx, s, template.config)
}

func (c *cluster) checkContainerCreate(ctx context.Context, s *lxcSpec) error {
	if err := c.checkBridge(ctx, s.Node, cmp.Or(s.Bridge, defaultBridge)); err != nil {
		return err
	}
	if err := c.checkDiskStorage(ctx, s.Node, cmp.Or(s.Storage, defaultStorage), "storage"); err != nil {
		return err
	}
	if !s.isUnprivileged() {
		version, err := c.readVersion(ctx)
		if major, _ := strconv.Atoi(strings.Split(version, ".")[0]); major >= 9 {
			err = c.requirePrivilege(ctx, "Sys.Modify", "/", "unprivileged = false")
		}
		if err != nil {
			return err
		}
	}
	storage, _, _ := strings.Cut(s.OSTemplate, ":")
	type volume struct {
		ID string `json:"volid"`
	}
	volumes, err := getJSON[[]volume](ctx, c.api, "listing the OS templates on "+storage, formatNodePath(s.Node, "/storage/"+storage+"/content?content=vztmpl"))
	switch {
	case isForbidden(err):
		return nil // Datastore.Allocate may use the storage, and may not list it
	case err == nil && !slices.Contains(volumes, volume{s.OSTemplate}):
		return fmt.Errorf("os_template %q does not exist on %s: download it there with `pveam download`", s.OSTemplate, s.Node)
	}
	return err
}

// checkPool passes if the credential lacks Pool.Audit, and so cannot read the pool.
func (c *cluster) checkPool(ctx context.Context, pool string) error {
	if pool == "" {
		return nil
	}
	if missing, err := c.listMissingPrivileges(ctx, []string{"Pool.Audit"}, "/pool/"+pool); err != nil || len(missing) > 0 {
		return err
	}
	type poolRow struct {
		ID string `json:"poolid"`
	}
	pools, err := getJSON[[]poolRow](ctx, c.api, "listing the pools", "/pools")
	if err == nil && !slices.Contains(pools, poolRow{pool}) {
		err = fmt.Errorf("pool %q does not exist", pool)
	}
	return err
}

// checkReplacementVMID treats the VMID of the replaced lease's guest as free, if the cluster allows its reuse.
func (c *cluster) checkReplacementVMID(ctx context.Context, s *guestSpec, replaced lease.Lease) error {
	limits, err := c.resolveVMIDRange(ctx, s)
	if err != nil || limits.Min != limits.Max {
		return err
	}
	vmid := limits.Min
	if replaced.Address != vmid.address() {
		return c.checkPinnedVMID(ctx, vmid)
	}
	existing, err := c.locateGuest(ctx, guestRef{kind: c.kind, node: string(replaced.Location), vmid: vmid})
	if err != nil {
		return err
	}
	if existing == nil || existing.toMachine().Labels.Marker().ID != replaced.ID {
		return c.checkPinnedVMID(ctx, vmid)
	}
	option, err := c.readNextIDOption(ctx)
	if option.forbidsReuse() || !option.allowedRange().contains(vmid) {
		return fmt.Errorf("vmid %d cannot be used again, because the datacenter option next-id enforces unique VMIDs or another range: "+
			"use a different vmid, or omit it", vmid)
	}
	return err
}
