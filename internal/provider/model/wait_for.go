package model

import (
	"math"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/probe"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
)

// The attribute names of wait_for.
const (
	AttrWaitFor  = "wait_for"
	AttrPort     = "port"
	AttrHTTPPath = "http_path"
	AttrCommand  = "command"
)

// NewWaitForAttribute returns the schema of wait_for.
func NewWaitForAttribute() schema.SingleNestedAttribute {
	return schema.SingleNestedAttribute{
		Optional: true,
		MarkdownDescription: "Blocks the apply that creates, adopts or starts the machine until a port responds, a command succeeds, " +
			"or both, within the timeout. A refresh never probes, and changing it changes no machine.",
		Attributes: map[string]schema.Attribute{
			AttrPort: schema.Int64Attribute{
				Optional: true,
				MarkdownDescription: "A TCP port of the machine. It is reached at `ip_address` on Proxmox, and elsewhere as " +
					"`port-forward` reaches it.",
			},
			AttrCommand: schema.ListAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "A program and its arguments, which run on the machine as with `exec`, repeatedly, until " +
					"the exit code is 0. On Proxmox, `ssh` must be able to log in without a prompt.",
			},
			AttrHTTPPath: schema.StringAttribute{
				Optional:   true,
				Validators: []validator.String{NewParserValidator(probe.ParsePath)},
				MarkdownDescription: "A path, such as `/healthz`, whose plain HTTP `GET` must return a status from 200 to 399. " +
					"Without it, the port must accept a connection and not disconnect.",
			},
		},
	}
}

// Probe returns wait_for, with zero values for unset or unknown attributes.
func (l *Lease) Probe() (target lease.Probe, err error) {
	if !l.Has(AttrWaitFor) || !l.Attributes[AttrWaitFor].IsKnown() {
		return target, nil
	}
	waitFor := tfvalue.NewObject(l.Attributes[AttrWaitFor])
	target, err = tfvalue.DecodeObject[lease.Probe](waitFor)
	switch {
	case err != nil || waitFor.Has(AttrPort) && waitFor.IsKnown(AttrPort) && (target.Port < 1 || target.Port > math.MaxUint16):
		return target, lease.NewAttributeError(AttrWaitFor+"."+AttrPort, "must be from 1 to %d", math.MaxUint16)
	case !waitFor.Has(AttrPort) && waitFor.Has(AttrHTTPPath) && waitFor.IsKnown(AttrHTTPPath):
		return target, lease.NewAttributeError(AttrWaitFor+"."+AttrHTTPPath, "requires port")
	case !waitFor.Has(AttrPort) && !waitFor.Has(AttrCommand):
		return target, lease.NewAttributeError(AttrWaitFor, "requires port, command or both")
	case waitFor.Has(AttrCommand) && waitFor.IsKnown(AttrCommand) && (len(target.Command) == 0 || strings.TrimSpace(target.Command[0]) == ""):
		return target, lease.NewAttributeError(AttrWaitFor+"."+AttrCommand, `must start with a program, as in ["test", "-e", "/ready"]`)
	case strings.ContainsRune(strings.Join(target.Command, ""), 0):
		return target, lease.NewAttributeError(AttrWaitFor+"."+AttrCommand, "contains a NUL character")
	}
	return target, nil
}

// ValidateWaitFor checks the known attributes of wait_for without the provider's settings.
func (l *Lease) ValidateWaitFor() error {
	_, err := l.Probe()
	return err
}
