package model

import (
	"maps"
	"sync"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/backendschema"
)

// Outputs returns the object's computed attributes.
func (l *Lease) Outputs() map[string]backendschema.Output {
	if l.IsNamed {
		return NamedOutputs()
	}
	return FixedOutputs()
}

// NamedOutputs returns the computed attributes of crabbox_lease.
var NamedOutputs = sync.OnceValue(func() map[string]backendschema.Output {
	outputs := maps.Clone(FixedOutputs())
	outputs[AttrMachineName] = outputs[lease.FieldName]
	delete(outputs, lease.FieldName)
	outputs[AttrLeaseID] = backendschema.Output{Kind: backendschema.StringOutput, Description: "The random ID of the name's current lease. The same as `id`."}
	outputs[AttrRenewedAt] = backendschema.Output{Kind: backendschema.StringOutput, Description: "When the deadline was last changed, in RFC 3339."}
	outputs[AttrFingerprint] = backendschema.Output{Kind: backendschema.StringOutput, Description: "A versioned SHA-256 of `name` and the backend object."}
	return outputs
})

// FixedOutputs returns the computed attributes of crabbox_fixed_lease.
var FixedOutputs = sync.OnceValue(func() map[string]backendschema.Output {
	outputs := map[string]backendschema.Output{
		AttrID:      {Kind: backendschema.StringOutput, Description: "The lease ID."},
		AttrBackend: {Kind: backendschema.StringOutput, Description: "The machine's backend, such as `proxmox_vm`."},
		AttrStatus: {Kind: backendschema.StringOutput, Description: "`pending` (not finished; apply resumes it), `acquired`, `expired` (past its deadline, and " +
			"not yet deleted), `conflict` (the machine no longer matches the record), `releasing` or `released`. " +
			"A data source can also report `rejected`."},
		AttrReleaseReason: {Kind: backendschema.StringOutput, Description: "The release reason: `destroyed`, `expired`, `vanished`, `never_observed`, or " +
			"`forgotten`, which means that clean-up is unverified."},
		AttrReady:     {Kind: backendschema.BoolOutput, Description: "Whether the lease is `acquired` and its machine was usable when last read."},
		AttrNativeID:  {Kind: backendschema.StringOutput, Description: "The backend's own ID for the machine: a VMID, claim UID, sandbox UUID or container ID."},
		"name":        {Kind: backendschema.StringOutput, Description: "The machine's name on its backend."},
		AttrIPAddress: {Kind: backendschema.StringOutput, Description: "The machine's last known IP address. Null once the lease has ended."},

		AttrExpiresAt:  {Kind: backendschema.StringOutput, Description: "The deadline in RFC 3339, if there is a `ttl`."},
		"submitted_at": {Kind: backendschema.StringOutput, Description: "When the create was recorded, in RFC 3339."},
		"settled_at":   {Kind: backendschema.StringOutput, Description: "When the create's settle time ends, in RFC 3339."},
		"acquired_at":  {Kind: backendschema.StringOutput, Description: "When provisioning completed, in RFC 3339."},
		"released_at":  {Kind: backendschema.StringOutput, Description: "When the tombstone was written, in RFC 3339."},

		AttrFingerprint: {Kind: backendschema.StringOutput, Description: "A versioned SHA-256 of the backend object, `slug`, `labels` and `ttl`."},
		"scope":         {Kind: backendschema.StringOutput, Description: "The installation that hosts the machine, as the backend reports it."},
		"location":      {Kind: backendschema.StringOutput, Description: "The Proxmox node or Kubernetes namespace of the machine."},
		"address":       {Kind: backendschema.StringOutput, Description: "The key whose uniqueness the backend enforces: a VMID or a name. Not a network address."},
		AttrNonce:       {Kind: backendschema.StringOutput, Description: "The random value that the create request contained."},
		"identity":      {Kind: backendschema.StringMapOutput, Description: "The immutable values that identify the machine."},
		AttrOwner:       {Kind: backendschema.StringOutput, Description: "The stack that created or imported the lease: its principal, directory and workspace."},
		AttrProject:     {Kind: backendschema.StringOutput, Description: "The project that the lease was created in."},
		AttrHolder:      {Kind: backendschema.StringOutput, Description: "The token of the one Terraform object that may release the lease."},

		"scope_details": {Kind: backendschema.StringMapOutput, Description: "The values that distinguish installations with one `scope`: on Docker, the engine's " +
			"host name, storage driver and data root."},
	}
	for _, b := range backendschema.All() {
		maps.Copy(outputs, b.Outputs)
	}
	return outputs
})
