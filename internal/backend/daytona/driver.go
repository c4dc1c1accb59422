// Package daytona leases Daytona sandboxes. A lease's scope is the organization, its address the
// sandbox's name and its identity the sandbox's UUID. The only writes are a create and a delete and,
// for a named lease, a start and a ttl update. Exec also creates and revokes an SSH token.
//
// Daytona returns one 404 for a sandbox that is deleted, one whose deletion failed, one in another
// organization and one whose lookup failed, so a 404 alone is never treated as absence.
package daytona

import (
	"sync"
	"sync/atomic"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	kind lease.Kind = "daytona"
	// identityKey names the only key of a sandbox's identity.
	identityKey = "sandbox_id"
)

// Driver is the Daytona backend. Its repeated checks take longer than Daytona's 10-second cache of a row.
var Driver = NewDriver(4 * time.Second)

// NewDriver returns a driver with the given interval between the repeated checks of absence, which
// it runs only on a server with no database inventory.
func NewDriver(interval time.Duration) backend.Driver {
	return backend.Driver{
		Kind:  kind,
		Block: string(kind),
		Capabilities: backend.Capabilities{
			Scope: "organization ID", Address: "sandbox name", Identity: []string{identityKey}, NativeExpiry: true,
		},
		ParseSpec:   parseSpec,
		CheckCreate: checkCreate,
		Open: func(opts backend.Options) (backend.Connection, error) {
			s, err := readSettings(opts)
			if err != nil {
				return nil, err
			}
			return &connection{settings: s, checkInterval: interval}, nil
		},
	}
}

type connection struct {
	engine.NoReservations
	settings
	checkInterval time.Duration

	callers         cache.Cache[struct{}, caller]
	activeSnapshots cache.OnceOK
	// legacyKey is the API key's description, once the server has omitted the organization from it.
	legacyKey atomic.Pointer[caller]
	// recordedScopes is the set of the organizations of this run's leases, which such a key can confirm.
	recordedScopes sync.Map
	// lacksDatabaseList is set once the server has responded that it has no [databasePath].
	lacksDatabaseList atomic.Bool
	// deleted is the set of the UUIDs whose deletion Daytona is known to have accepted.
	deleted sync.Map
	// superseded maps a [version] that this run has changed to the [sandbox] in the response.
	superseded sync.Map
}
