// Package backendtest tests every backend against one contract. Cases drive the real state machine and
// a real ledger, and assert on the system's machines and received requests, never through the provider's client.
package backendtest

import (
	"encoding/json"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// An Installation is a deployment that leases machines. A live backend implements only this interface.
type Installation interface {
	Driver() backend.Driver
	// Env returns the variables that configure the provider for the installation.
	Env() map[string]string
	Specs() Specs
	// ListMachines returns the machines that exist now and have the lease ID.
	ListMachines(tb testing.TB, id lease.ID) []MachineRef
}

// A System is an installation that a test controls, behind a dedicated fault proxy. Systems may
// share a server, so each query is by lease ID.
type System interface {
	Installation
	Traits() Traits
	Proxy() *faultproxy.Proxy
	// IsCreate selects the requests that allocate a machine, and IsWrite all mutating requests.
	IsCreate(faultproxy.Request) bool
	IsWrite(faultproxy.Request) bool
	// Exists reports whether a machine still exists, regardless of its labels.
	Exists(tb testing.TB, m MachineRef) bool
	// GetCondition returns the power state and native deadline of the lease's machine.
	GetCondition(tb testing.TB, id lease.ID) Condition

	// RefuseNextCreate injects a refusal of one create, with a message that the client does not recognize.
	RefuseNextCreate(tb testing.TB) (message string)

	// The remaining methods act out of band, and are synchronous.

	// PowerOff stops the lease's machine, and reports false if the backend has no such state.
	PowerOff(tb testing.TB, id lease.ID) (stopped bool)
	// DeleteMachine deletes the lease's machine.
	DeleteMachine(tb testing.TB, id lease.ID)
	// ReplaceNonce changes the nonce, and no other label, of the machine at the lease's address.
	ReplaceNonce(tb testing.TB, id lease.ID) MachineRef
	// ReplaceWithIdenticalLabels replaces the lease's machine by a new one with the same address and labels.
	ReplaceWithIdenticalLabels(tb testing.TB, id lease.ID) MachineRef
	// ReplaceWithUnlabeled replaces the lease's machine by a new one with the same address and name, and no labels.
	ReplaceWithUnlabeled(tb testing.TB, id lease.ID) MachineRef
	// CopyMachine adds a machine with the lease's labels at another address.
	CopyMachine(tb testing.TB, id lease.ID) MachineRef
	// SwitchScope routes Env's endpoint to another, empty installation, until restore is called.
	SwitchScope(tb testing.TB) (restore func())
}

// A LaggingSystem is a [System] whose inventory lists a machine only some time after its create.
type LaggingSystem interface {
	// AwaitInventory returns once the inventory has every earlier change.
	AwaitInventory()
}

// Specs are backend objects of the resource, as JSON.
type Specs struct {
	// Plain is a minimal spec whose machine becomes ready.
	Plain json.RawMessage
	// Changed is valid, and differs from Plain in ChangedAttribute only.
	Changed          json.RawMessage
	ChangedAttribute string
	// Missing refers to a template, image, snapshot or pool that does not exist.
	Missing json.RawMessage
	// RequiredTTL is set if the backend requires a deadline for every machine. Every request then uses it as its TTL.
	RequiredTTL time.Duration
}

// Traits are the permitted differences between backends.
type Traits struct {
	// MaxRefreshRequests is the maximum number of requests to inspect an unchanged lease.
	MaxRefreshRequests int
	// NativeExpiry means that this server deletes a machine at its deadline automatically.
	NativeExpiry bool
	// StopsAtDeadline means that an expired named lease retains its stopped machine for a grace period.
	StopsAtDeadline bool
}

// A Condition is a machine's power state and deadline, read from the system.
type Condition struct {
	Running bool
	// Deadline is when the backend itself will delete the machine, or zero.
	Deadline time.Time
}

// MachineRef is a machine as the system itself identifies it.
type MachineRef struct {
	Address lease.Address
	// Instance differs between any two machines that ever existed.
	Instance string
}
