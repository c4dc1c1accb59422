package provider

import (
	"maps"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
)

func TestState_PreservesScopeDetails(t *testing.T) {
	expected := lease.Lease{
		ID: "cbx_00000000000a", Phase: lease.Submitted,
		Attempt: lease.Attempt{
			Kind: "docker", Scope: "engine", Address: "a", Nonce: "n", SubmittedAt: time.Unix(1, 0),
			ScopeDetails: lease.ScopeDetails{"storage_driver": "overlay2"},
		},
		Ownership: lease.Ownership{Holder: "h"},
	}
	state := model.New(parseLeaseValue(t, ""))
	if err := state.SetComputedAttributes(engine.Result{Lease: expected, Status: lease.StatusPending}); err != nil {
		t.Fatal(err)
	}
	if actual, err := state.ToRecord(lease.PrivateState{}); err != nil || !maps.Equal(actual.ScopeDetails, expected.ScopeDetails) {
		t.Errorf("ScopeDetails = %v, error = %v; expected %v", actual.ScopeDetails, err, expected.ScopeDetails)
	}
}
