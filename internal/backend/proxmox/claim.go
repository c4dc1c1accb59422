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

// RecordClaim implements [engine.ClaimRecorder]. It adds the name's labels to the description.
func (g *guest) RecordClaim(ctx context.Context, project lease.Project, name lease.Name, machine *lease.Machine) error {
	if machine.Lock != "" {
		return engine.NewBusyError("%s", machine.Lock)
	}
	description, labels := g.config["description"], name.ToLabels(project)
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		description = insertLabel(description, key, labels[key])
	}
	if err := g.writeConfig(ctx, "recording the claim of", params{"description": description}); err != nil {
		return err
	}
	machine.Labels = readLabels(description)
	return nil
}

// insertLabel adds a line among the labels of a description, which may have notes above and below them.
func insertLabel(description, key, value string) string {
	const anchor = "\n" + lease.LabelNonce + "="
	return strings.Replace(description, anchor, "\n"+key+"="+value+anchor, 1)
}

// checkPool rejects attributes whose values must be unique to one guest.
func checkPool(spec lease.Spec) error {
	fields := lease.Intent{Spec: spec}.Fields()
	if fields.ExtractNested(spec.Kind())["vmid"] != nil {
		return lease.NewAttributeError("vmid", "cannot be shared by a pool's guests: use vmid_range")
	}
	if reservations := new(cluster).ListReservations(fields); len(reservations) > 0 {
		return fmt.Errorf("a pool's guests cannot share the %s: use DHCP, and omit mac_address", reservations[0])
	}
	return nil
}
