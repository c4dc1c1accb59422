// Package session contains the code that the two lease resources share: the state of one run, the operations that
// call the engine, and their diagnostics.
package session

import (
	"errors"
	"slices"
	"sync"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A Session is one provider configuration during one plan or one apply.
type Session struct {
	Build app.Build
	// App remains nil while the configuration has unknown values. Treating those as unset would read
	// the default ledger, which does not have the leases.
	App *app.App
	// acquiring is read-locked by every call that may have a create in flight.
	acquiring sync.RWMutex
	runState
}

// runState is the state that a run retains between calls.
type runState struct {
	tracker  planTracker
	released releasedLeases
	// checkedHolders are the holders in state that this run has compared with the ledger.
	checkedHolders sync.Map
	// plannedPolicies has a [lease.Policy] for each project whose resource has been planned.
	plannedPolicies sync.Map
	// plannedPools has a [plannedPool] for each pool that the plan creates or changes.
	plannedPools sync.Map
	slots        reservedSlots
}

// Close waits for the creates that are in flight, and closes the ledger.
func (s *Session) Close() error {
	s.acquiring.Lock()
	defer s.acquiring.Unlock()
	if s.App == nil {
		return nil
	}
	return s.App.Close()
}

// BeginAcquisition delays [Session.Close] until the returned function is called.
func (s *Session) BeginAcquisition() (end func()) {
	s.acquiring.RLock()
	return s.acquiring.RUnlock
}

// Reset closes the session and prepares it for another run.
func (s *Session) Reset() error {
	err := s.Close()
	s.App, s.runState = nil, runState{}
	return err
}

// Engine returns the engine, for the calls that require the configuration.
func (s *Session) Engine() (*engine.Engine, error) {
	if s.App == nil {
		return nil, errors.New("the provider's configuration depends on values that are not known yet; " +
			"apply those first, with -target")
	}
	return s.App.Engine, nil
}

// DeferRead defers a data source until the provider's settings are known, if the CLI allows that.
func (s *Session) DeferRead(req datasource.ReadRequest, resp *datasource.ReadResponse) bool {
	if s.App != nil || !req.ClientCapabilities.DeferralAllowed {
		return false
	}
	resp.Deferred = &datasource.Deferred{Reason: datasource.DeferredReasonProviderConfigUnknown}
	resp.State.Raw = tftypes.NewValue(req.Config.Raw.Type(), tftypes.UnknownValue)
	return true
}

// releasedLeases are the leases that this run has released.
type releasedLeases struct {
	mu  sync.Mutex
	ids []lease.ID
}

func (r *releasedLeases) addID(id lease.ID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ids = append(r.ids, id)
}

func (r *releasedLeases) listIDs() []lease.ID {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.ids)
}
