// Package daytonav2 leases sandboxes through Daytona's v2 API. A lease's scope is the organization and
// the project, its address the sandbox's name and its identity the sandbox's ID.
//
// Names are not unique, so the create's idempotency key, which is the name, allows only one sandbox for a
// lease ID. A GET by ID returns the current state. Every other lookup is a search, which lags by an unknown time.
package daytonav2

import (
	"sync"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	kind lease.Kind = "daytona_v2"
	// identityKey names the only key of a sandbox's identity.
	identityKey = "sandbox_id"
)

// Driver is the backend for Daytona's v2 API.
var Driver = NewDriver(4 * time.Second)

// NewDriver returns a driver with the given interval between the searches of a proof of absence.
func NewDriver(checkInterval time.Duration) backend.Driver {
	return backend.Driver{
		Kind:  kind,
		Block: string(kind),
		Capabilities: backend.Capabilities{
			Scope: "organization ID and project ID", Address: "sandbox name", Identity: []string{identityKey}, NativeExpiry: true,
		},
		ParseSpec:   parseSpec,
		CheckCreate: checkCreate,
		Open: func(opts backend.Options) (backend.Connection, error) {
			client, err := newClient(opts)
			if err != nil {
				return nil, err
			}
			return &connection{Client: client, checkInterval: checkInterval}, nil
		},
	}
}

type connection struct {
	engine.NoReservations
	common.Client
	checkInterval time.Duration

	keys        cache.Cache[struct{}, apiKey]
	limits      cache.Cache[struct{}, limits]
	foundImages cache.OnceOK
	// startVersions maps a sandbox's ID to its version when it accepted this run's start.
	startVersions sync.Map
}
