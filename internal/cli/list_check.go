package cli

import (
	"context"
	"slices"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A presence is the observed state of an open lease's machine.
type presence string

const (
	present presence = "present"
	stopped presence = "stopped"
	// pending means that the backend is still creating, changing or deleting the machine.
	pending presence = "pending"
	missing presence = "missing"
	// conflicting means that the machine does not belong to the lease, or that the backend reports a different scope.
	conflicting presence = "conflict"
	unknown     presence = "unknown"
)

type presenceJSON struct {
	Result presence `json:"result"`
	Detail *string  `json:"detail"`
	addressJSON
}

func newPresenceJSON(l engine.Result, err error) *presenceJSON {
	result, detail := classifyPresence(l, err)
	return &presenceJSON{Result: result, Detail: orNull(detail), addressJSON: newAddressJSON(l)}
}

// isConsistent reports whether the backend matches the ledger.
func (p presenceJSON) isConsistent() bool {
	return p.Result == present || p.Result == stopped || p.Result == pending
}

// checkPresence compares the open leases with their backends. e must be a dry run, which records nothing.
func (r *listReport) checkPresence(ctx context.Context, e *engine.Engine, options engine.BatchOptions) {
	r.checked = true
	listed := map[lease.ID]*listedLeaseJSON{}
	for i, l := range r.Leases {
		listed[l.LeaseID] = &r.Leases[i]
	}
	openLeases := slices.DeleteFunc(r.listLeases(), func(record lease.Lease) bool { return !record.Phase.IsOpen() })
	e.ForEach(ctx, openLeases, options, func(ctx context.Context, e *engine.Engine, record lease.Lease) error {
		l, err := e.Inspect(ctx, record.ID)
		listed[record.ID].Check = newPresenceJSON(l, err)
		return err
	})
}

func classifyPresence(l engine.Result, err error) (result presence, detail string) {
	switch {
	case err != nil:
		return unknown, err.Error()
	case l.Problem != nil && l.Problem.Code == diagnostic.CodeConflict:
		return conflicting, l.Problem.Error()
	case l.Problem != nil:
		return unknown, l.Problem.Error()
	case !l.Phase.IsOpen():
		return missing, "the machine does not exist; run release to end the lease"
	case l.Machine == nil:
		return pending, ""
	case l.Machine.Stopped:
		return stopped, ""
	}
	return present, l.Machine.NotReadyReason
}

// reportDifferences prints the reason for each failed check, and returns [errReported] if any check failed.
func (s *session) reportDifferences(r listReport) (err error) {
	for _, l := range r.Leases {
		if l.Check != nil && !l.Check.isConsistent() {
			writeLine(s.Err, "%s: %s: %s", l.LeaseID, l.Check.Result, *l.Check.Detail)
			err = errReported
		}
	}
	return err
}
