// Package backendschema declares each backend's attributes: its resource object, provider settings and outputs.
package backendschema

import (
	"sync"

	providerschema "github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
)

// All has a schema for each driver of the registry.
var All = sync.OnceValue(func() []Backend {
	return []Backend{
		newProxmoxVMSchema(),
		newProxmoxLXCSchema(),
		newAgentSandboxSchema(),
		newDaytonaSchema(),
		newDaytonaV2Schema(),
		newDockerSchema(),
	}
})

// A Backend is a backend's Terraform schema. Values are passed to the driver as JSON under the
// attributes' own names, so a backend's file declares its schema and converts nothing.
type Backend struct {
	Driver backend.Driver
	// Description and Spec define the resource's attribute for the backend. None of them is computed
	// or has a default: the driver normalises, and the driver's ParseSpec runs at validate time.
	Description string
	Spec        map[string]schema.Attribute
	// FillPlaceholders sets those unknown parts of a spec that validation cannot treat as unset.
	FillPlaceholders func(spec tfvalue.Object)
	// Settings is the provider's attribute named by the driver's Block.
	Settings providerschema.SingleNestedAttribute
	// Outputs are top-level computed attributes of the resource, populated from the machine's Outputs.
	// Backends may share an output.
	Outputs map[string]Output
	// LiveOutputs are the outputs that are null once the machine is deleted. The others only identify it.
	LiveOutputs []string
	// StaticAddressAttribute, if set, is the spec attribute that can contain the machine's IP address, with a prefix length.
	StaticAddressAttribute string
	// DeadlineOutputs are the outputs that a renewal changes.
	DeadlineOutputs []string
}

// FindBackend returns the backend of a kind, or the zero value.
func FindBackend(kind lease.Kind) Backend {
	for _, b := range All() {
		if b.Driver.Kind == kind {
			return b
		}
	}
	return Backend{}
}
