package reconcile_test

import (
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

var (
	owner      = lease.Owner{Principal: "alice@laptop", Directory: "/api"}
	otherOwner = lease.Owner{Principal: "alice@laptop", Directory: "/web"}
)

func TestDecideName(t *testing.T) {
	type input struct {
		goal  reconcile.Acquire
		state reconcile.NameState
		now   time.Time
	}
	type change = func(*input)
	var (
		setPhase = func(phase lease.Phase) change {
			return func(args *input) { args.state.Current.Phase, args.state.Current.AcquiredAt = phase, time.Time{} }
		}
		setIfExists           = func(policy reconcile.IfExists) change { return func(args *input) { args.goal.IfExists = policy } }
		changeIntent          = func(args *input) { args.goal.Fingerprint = "other" }
		clearIntent           = func(args *input) { args.goal.Fingerprint, args.goal.Intent = "", nil }
		changeCaller          = func(args *input) { args.goal.Owner = otherOwner }
		markCallerAsTest      = func(args *input) { args.goal.Owner.Test = true }
		clearOwner            = func(args *input) { args.state.Current.Owner = lease.Owner{} }
		advanceToGracePeriod  = func(args *input) { args.now = args.state.Current.Deadline }
		advanceToDeletionTime = func(args *input) { args.now = args.state.Current.DeletionTime() }
		markStopped           = func(args *input) { args.state.Current.StoppedAt = args.state.Current.Deadline }
		enableNativeExpiry    = func(args *input) { args.state.Current.NativeExpiry = true }
		markMachineFailed     = func(args *input) { args.state.Err, args.state.MachineFailed = errAPI, true }
		markImported          = func(args *input) { args.state.Current.Imported = true }
		markCreatedByCaller   = func(args *input) { args.state.CreatedByCaller = true }
		supersedeCaller       = func(args *input) {
			args.goal.Caller, args.state.Current.Superseded = lease.Caller{Token: "rejected"}, []lease.Holder{"0-rejected"}
		}
		setNameConflict = func(args *input) { args.state.Err = &lease.ConstraintError{Constraint: lease.UniqueName} }
	)
	for name, row := range map[string]struct {
		changes  []change
		expected string
	}{
		"unused name":                   {[]change{setPhase(lease.Unrecorded)}, "create a new ID"},
		"tombstone":                     {[]change{setPhase(lease.Released)}, "create a new ID"},
		"rejected lease retains its ID": {[]change{setPhase(lease.Rejected), changeCaller}, "create"},
		"concurrent create of the name": {[]change{setPhase(lease.Unrecorded), setNameConflict}, "create a new ID"},
		"same intent":                   {nil, "adopt"},
		"intent unknown at plan":        {[]change{clearIntent}, "adopt"},
		"same intent, replace":          {[]change{setIfExists(reconcile.IfExistsReplace)}, "adopt"},
		"same intent, fail":             {[]change{setIfExists(reconcile.IfExistsFail)}, "fail name_in_use"},
		"unfinished lease, fail":        {[]change{setPhase(lease.Bound), setIfExists(reconcile.IfExistsFail)}, "adopt"},
		"other intent":                  {[]change{changeIntent}, "fail name_in_use"},
		"other intent, replace":         {[]change{changeIntent, setIfExists(reconcile.IfExistsReplace)}, "replace if unchanged"},
		"unfinished release":            {[]change{setPhase(lease.Releasing), changeCaller}, "replace if due"},
		"other owner resubmitted the caller's rejected lease": {
			[]change{changeCaller, supersedeCaller, changeIntent, setIfExists(reconcile.IfExistsReplace)}, "fail owner_mismatch",
		},
		"other owner":                        {[]change{changeCaller}, "fail owner_mismatch"},
		"other owner, replace":               {[]change{changeCaller, changeIntent, setIfExists(reconcile.IfExistsReplace)}, "fail owner_mismatch"},
		"other owner, in grace period":       {[]change{changeCaller, advanceToGracePeriod}, "fail owner_mismatch"},
		"other owner, due":                   {[]change{changeCaller, markStopped, advanceToDeletionTime}, "replace if due"},
		"other owner, due and never stopped": {[]change{changeCaller, advanceToDeletionTime}, "fail owner_mismatch"},
		"test in the same directory":         {[]change{markCallerAsTest}, "fail owner_mismatch"},
		"no recorded owner":                  {[]change{clearOwner, changeCaller}, "adopt"},
		"no recorded owner, test":            {[]change{clearOwner, markCallerAsTest}, "fail owner_mismatch"},
		"in grace period":                    {[]change{advanceToGracePeriod}, "renew"},
		"due, and not yet released":          {[]change{advanceToDeletionTime}, "renew"},
		"in grace period, other intent":      {[]change{advanceToGracePeriod, changeIntent}, "fail name_in_use"},
		"expired by its backend":             {[]change{enableNativeExpiry, advanceToGracePeriod}, "replace if due"},
		"expired during its own create":      {[]change{setPhase(lease.Bound), advanceToGracePeriod, markCreatedByCaller}, "fail expired"},
		"failed machine of an earlier run":   {[]change{setPhase(lease.Bound), markMachineFailed}, "replace if unchanged"},
		"failed machine of this run":         {[]change{setPhase(lease.Bound), markMachineFailed, markCreatedByCaller}, "fail"},
		"failed machine that was imported":   {[]change{setPhase(lease.Bound), markMachineFailed, markImported}, "fail"},
		"failed machine that was acquired":   {[]change{markMachineFailed}, "fail"},
	} {
		current := newDecision(lease.Acquired).Lease
		current.Name, current.Owner, current.GracePeriod, current.AcquiredAt = "web", owner, time.Hour, epoch
		current.Revision = 7
		arguments := input{
			goal:  reconcile.Acquire{Name: "web", Intent: fields, Fingerprint: fields.Fingerprint(), Owner: owner, Caller: lease.Caller{Token: "new"}},
			state: reconcile.NameState{Current: current}, now: epoch,
		}
		for _, applyChange := range row.changes {
			applyChange(&arguments)
		}
		assertEqual(t, name, formatNameDecision(reconcile.DecideName(arguments.goal, arguments.state, arguments.now)), row.expected)
	}
}

func formatNameDecision(decision reconcile.NameDecision) string {
	suffix := string(diagnostic.GetConflictReason(decision.Err))
	switch {
	case decision.LeaseID == "":
		suffix = "a new ID"
	case decision.Release.IfDue:
		suffix = "if due"
	case decision.Release.IfRevision == 7:
		suffix = "if unchanged"
	}
	return strings.TrimSpace(string(decision.Action) + " " + suffix)
}

func TestMatchesOwner_IgnoresDirectoryOfFixedLease(t *testing.T) {
	fixed := lease.Lease{Ownership: lease.Ownership{Owner: owner}}
	for caller, expected := range map[lease.Owner]bool{
		otherOwner: true,
		{Principal: "bob@laptop", Directory: owner.Directory}:                    false,
		{Principal: owner.Principal, Directory: owner.Directory, Workspace: "b"}: false,
		{Principal: owner.Principal, Directory: owner.Directory, Test: true}:     false,
	} {
		assertEqual(t, caller.String(), reconcile.MatchesOwner(fixed, caller), expected)
	}
}
