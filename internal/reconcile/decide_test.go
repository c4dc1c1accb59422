package reconcile_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

var (
	epoch          = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	fields         = lease.Intent{ID: id, Spec: spec{Image: "a"}}.Fields()
	serialIdentity = lease.Identity{"serial": "1"}
	errAPI         = errors.New("the API failed")
)

const holder lease.Holder = "1-caller"

// A decision is the arguments of Decide, which the rows of a table change.
type decision struct {
	lease.Lease
	observed reconcile.ObservedState
	now      time.Time
}

type edit func(*decision)

// newDecision returns the input of a table row: a lease in phase, with nothing observed.
func newDecision(phase lease.Phase, edits ...edit) decision {
	d := decision{now: epoch, Lease: lease.Lease{
		ID: id, Phase: phase,
		Attempt: lease.Attempt{
			Kind: kind, Intent: fields, Fingerprint: fields.Fingerprint(), Scope: "main", Address: "100", Nonce: "n",
			SubmittedAt: epoch, SettleTime: time.Minute, Deadline: epoch.Add(time.Hour),
		},
		Ownership: lease.Ownership{Holder: holder},
	}}
	if phase != lease.Unrecorded && phase != lease.Submitted && phase != lease.Rejected {
		d.Identity = serialIdentity
	}
	for _, applyEdit := range edits {
		applyEdit(&d)
	}
	return d
}

func observeEmptyAddress(d *decision) {
	d.observed.Depth, d.observed.Installation = reconcile.ByLeaseID, lease.Installation{Scope: "main"}
}

func observeMachine(d *decision) {
	observeEmptyAddress(d)
	d.observed.Owned = &lease.Machine{Kind: kind, Address: "100", Labels: d.CreateMetadata("").Labels, Identity: serialIdentity}
}

func observeStartedMachine(d *decision) { observeMachine(d); d.observed.Owned.Started = true }
func observeReadyMachine(d *decision)   { observeStartedMachine(d); d.observed.Owned.Ready = true }
func observePartialMatch(d *decision) {
	observeEmptyAddress(d)
	d.observed.PartialMatch = &lease.Machine{}
}
func addDuplicate(d *decision)       { d.observed.Duplicates = []lease.Machine{{}} }
func observeOtherScope(d *decision)  { observeEmptyAddress(d); d.observed.Installation.Scope = "other" }
func observeRunningTask(d *decision) { observeEmptyAddress(d); d.observed.Busy = "a task is running" }
func addAbsenceProof(d *decision)    { observeEmptyAddress(d); d.observed.Proof = &lease.Proof{} }
func limitDepthToAddress(d *decision) {
	d.observed.Depth = reconcile.AtAddress
}
func markVerified(d *decision)        { d.observed.Progress.VerifiedAttempt = d.Nonce }
func setPermanentError(d *decision)   { d.observed.Err = errAPI }
func setRetryableError(d *decision)   { d.observed.Err, d.observed.Retryable = errAPI, true }
func setInterrupted(d *decision)      { d.observed.Abort = diagnostic.ErrInterrupted }
func advanceToSettleTime(d *decision) { d.now = d.SettledAt() }
func advanceToDeadline(d *decision)   { d.now = d.Deadline }
func clearIdentity(d *decision)       { d.Identity = nil }
func setErrorResponse(d *decision)    { d.ErrorResponse = "refused" }
func supersedeHolder(d *decision) {
	d.Holder, d.Superseded = "2-foreign", []lease.Holder{holder}
}
func observePreflight(d *decision) {
	d.observed.Depth, d.observed.FreeAddress = reconcile.Preflight, "100"
}

func withCreateProgress(progress reconcile.CreateProgress) edit {
	return func(d *decision) { progress.Nonce = d.Nonce; d.observed.Progress.Create = progress; markVerified(d) }
}

func formatAction(action reconcile.Action, next lease.Lease) string {
	text := string(action.Kind)
	switch {
	case action.Kind == reconcile.Commit && next.Reason != "" && (action.Event.Kind == lease.EventRelease || action.Event.Kind == lease.EventAbsent):
		text += fmt.Sprint(" ", action.Event.Kind, " ", next.Reason)
	case action.Kind == reconcile.Commit:
		text += fmt.Sprint(" ", action.Event.Kind)
	case action.Err != nil && action.Err.Reason != "":
		text += fmt.Sprint(" ", action.Err.Reason)
	case action.Err != nil:
		text += fmt.Sprint(" ", action.Err.Code)
	}
	if action.KeepInState {
		text += ", keep"
	}
	return text
}

type decisionTable map[string]struct {
	decision
	expected string
}

func (table decisionTable) assertActions(t *testing.T, goal reconcile.Goal) {
	t.Helper()
	for name, row := range table {
		action := reconcile.Decide(goal, row.Lease, row.observed, row.now)
		next, err := row.Apply(action.Event, row.now)
		if action.Kind == reconcile.Commit {
			env.Must(t, err)
		}
		assertEqual(t, name, formatAction(action, next), row.expected)
	}
}

func TestDecideAcquire(t *testing.T) {
	goal := reconcile.Acquire{Kind: kind, Intent: fields, Fingerprint: fields.Fingerprint(), SettleTime: time.Minute, WaitForReady: true, Caller: lease.Caller{Token: "caller"}}
	rejection := lease.CreateFailure{Err: errAPI}
	retryableFailure := lease.CreateFailure{Err: errAPI, Retryable: true}
	decisionTable{
		"new ID runs a preflight":                 {newDecision(lease.Unrecorded), "observe"},
		"new ID is submitted after its preflight": {newDecision(lease.Unrecorded, observePreflight), "commit submit"},
		"new ID is on an unrecorded machine":      {newDecision(lease.Unrecorded, observePreflight, addDuplicate), "fail unrecorded_machine"},
		"a failed preflight created nothing":      {newDecision(lease.Unrecorded, setPermanentError), "fail lease_rejected"},
		"a durable attempt is sent":               {newDecision(lease.Submitted, withCreateProgress(reconcile.CreateProgress{Durable: true})), "send the create"},
		"an unacknowledged attempt is rewritten":  {newDecision(lease.Submitted, withCreateProgress(reconcile.CreateProgress{})), "commit confirm"},
		"a stalled attempt is not sent":           {newDecision(lease.Submitted, withCreateProgress(reconcile.CreateProgress{Durable: true, Age: 16 * time.Second})), "commit reject"},
		"another run's attempt is never sent":     {newDecision(lease.Submitted, observeEmptyAddress), "wait"},
		"a sent attempt is not resent":            {newDecision(lease.Submitted, withCreateProgress(reconcile.CreateProgress{Sent: true}), observeEmptyAddress, advanceToSettleTime), "fail lease_uncertain, keep"},
		"a response is recorded":                  {newDecision(lease.Submitted, withCreateProgress(reconcile.CreateProgress{Sent: true, OperationID: "task"})), "commit response"},
		"an error response needs a proof":         {newDecision(lease.Submitted, setErrorResponse, observeEmptyAddress), "prove absence"},
		"an error response skips the settle time": {newDecision(lease.Submitted, setErrorResponse, addAbsenceProof), "commit reject"},
		"an error response with a machine binds":  {newDecision(lease.Submitted, setErrorResponse, observeMachine), "commit bind"},
		"a rejection ends the run":                {newDecision(lease.Rejected, withCreateProgress(reconcile.CreateProgress{Sent: true, Failure: &rejection})), "fail lease_rejected"},
		"a retryable rejection is retried":        {newDecision(lease.Rejected, withCreateProgress(reconcile.CreateProgress{Sent: true, Failure: &retryableFailure})), "wait"},
		"a running task is waited for":            {newDecision(lease.Submitted, observeRunningTask, advanceToSettleTime), "wait"},
		"a machine is bound first":                {newDecision(lease.Submitted, observeMachine), "commit bind"},
		"a bound machine is configured":           {newDecision(lease.Bound, observeMachine), "configure"},
		"a started machine is polled":             {newDecision(lease.Bound, observeStartedMachine), "wait"},
		"a ready machine is acquired":             {newDecision(lease.Bound, observeReadyMachine), "commit finish"},
		"an acquired machine is not restarted":    {newDecision(lease.Acquired, observeMachine), "done"},
		"a missing machine needs a proof":         {newDecision(lease.Acquired, observeEmptyAddress), "prove absence"},
		"a duplicate is a conflict":               {newDecision(lease.Acquired, observeMachine, addDuplicate), "fail identity_mismatch, keep"},
		"another scope is a conflict":             {newDecision(lease.Acquired, observeOtherScope), "fail scope_changed, keep"},
		"a passed deadline is a conflict":         {newDecision(lease.Acquired, advanceToDeadline), "fail expired, keep"},
		"a tombstone sends no request":            {newDecision(lease.Released), "fail retired"},
		"a retryable error is retried":            {newDecision(lease.Bound, setRetryableError), "wait"},
		"an error before any check":               {newDecision(lease.Bound, setPermanentError), "fail backend_error, keep"},
		"an error during set-up":                  {newDecision(lease.Bound, markVerified, setPermanentError), "fail lease_not_ready, keep"},
		"an interruption before any check":        {newDecision(lease.Bound, setInterrupted), "fail interrupted, keep"},
	}.assertActions(t, goal)

	goal.Caller.Token = "new"
	decisionTable{
		"another holder's lease is checked":  {newDecision(lease.Acquired, observeMachine, limitDepthToAddress), "observe"},
		"a checked lease is adopted":         {newDecision(lease.Acquired, observeMachine), "commit adopt"},
		"an earlier failure stores no state": {newDecision(lease.Acquired, setPermanentError), "fail backend_error"},
	}.assertActions(t, goal)

	goal.IfExists = reconcile.IfExistsFail
	decisionTable{
		"fail refuses a finished lease":    {newDecision(lease.Acquired, observeMachine), "fail id_in_use"},
		"fail resumes an unfinished lease": {newDecision(lease.Bound, observeMachine), "commit adopt"},
	}.assertActions(t, goal)

	goal.Intent = lease.Intent{ID: id, Spec: spec{Image: "b"}}.Fields()
	goal.Fingerprint = goal.Intent.Fingerprint()
	decisionTable{
		"another intent is refused":           {newDecision(lease.Acquired), "fail intent_changed"},
		"an error response is resolved first": {newDecision(lease.Submitted, setErrorResponse, addAbsenceProof), "commit reject"},
		"its machine is not adopted":          {newDecision(lease.Submitted, setErrorResponse, observeMachine), "fail intent_changed"},
		"its running task is waited for":      {newDecision(lease.Submitted, setErrorResponse, observeRunningTask), "wait"},
	}.assertActions(t, goal)
}

func TestDecideInspect(t *testing.T) {
	setUnprovable := func(d *decision) { d.observed.Err = lease.ErrUnprovable }
	decisionTable{
		"no record":                                  {newDecision(lease.Unrecorded), "fail lease_not_found"},
		"a tombstone sends no request":               {newDecision(lease.Released), "done"},
		"one request is sufficient":                  {newDecision(lease.Acquired, observeMachine, limitDepthToAddress), "done"},
		"an empty address is observed deeper":        {newDecision(lease.Acquired, limitDepthToAddress), "observe"},
		"absence needs a proof":                      {newDecision(lease.Acquired, observeEmptyAddress), "prove absence"},
		"a proof writes a tombstone":                 {newDecision(lease.Acquired, addAbsenceProof), "commit absent vanished"},
		"a proof after the deadline":                 {newDecision(lease.Acquired, addAbsenceProof, advanceToDeadline), "commit absent expired"},
		"an unobserved machine's lease remains open": {newDecision(lease.Submitted, observeEmptyAddress, advanceToSettleTime), "done"},
		"a busy machine is not waited for":           {newDecision(lease.Acquired, observeRunningTask), "done"},
		"a conflict is reported":                     {newDecision(lease.Acquired, observePartialMatch), "done identity_mismatch"},
		"an unprovable absence is stored":            {newDecision(lease.Acquired, setUnprovable), "commit unprovable"},
		"an error writes no tombstone":               {newDecision(lease.Acquired, observeEmptyAddress, setPermanentError), "fail backend_error"},
	}.assertActions(t, reconcile.Inspect{})
}

func TestDecideRelease(t *testing.T) {
	decisionTable{
		"the machine is observed first":       {newDecision(lease.Acquired), "observe"},
		"a conflict changes no record":        {newDecision(lease.Acquired, observePartialMatch), "fail identity_mismatch"},
		"a duplicate blocks a holder":         {newDecision(lease.Acquired, observeMachine, addDuplicate), "fail identity_mismatch"},
		"the release is recorded":             {newDecision(lease.Acquired, observeMachine), "commit release destroyed"},
		"an outage still records the release": {newDecision(lease.Acquired, setRetryableError), "commit release destroyed"},
		"a recorded release deletes":          {newDecision(lease.Releasing, observeMachine), "delete"},
		"an identity is recorded first":       {newDecision(lease.Releasing, clearIdentity, observeMachine), "commit locate"},
		"a locked machine is waited for":      {newDecision(lease.Releasing, observeMachine, observeRunningTask), "wait"},
		"the settle time is waited for":       {newDecision(lease.Releasing, clearIdentity, observeEmptyAddress), "wait"},
		"a settled create needs a proof":      {newDecision(lease.Releasing, clearIdentity, observeEmptyAddress, advanceToSettleTime), "prove absence"},
		"a proof ends the lease":              {newDecision(lease.Releasing, clearIdentity, addAbsenceProof, advanceToSettleTime), "commit absent never_observed"},
		"an error response frees the ID":      {newDecision(lease.Submitted, setErrorResponse, addAbsenceProof), "commit reject"},
		"a superseded holder does nothing":    {newDecision(lease.Acquired, supersedeHolder), "fail lease_not_released"},
		"a tombstone is done":                 {newDecision(lease.Released), "done"},
	}.assertActions(t, reconcile.Release{Holder: holder})
	decisionTable{
		"an operator skips a duplicate": {newDecision(lease.Acquired, observeMachine, addDuplicate, supersedeHolder), "commit release destroyed"},
	}.assertActions(t, reconcile.Release{})
	decisionTable{
		"reap skips a lease that is not due": {newDecision(lease.Acquired, observeMachine), "fail lease_not_released"},
		"reap skips an unreachable lease":    {newDecision(lease.Acquired, advanceToDeadline, setPermanentError), "fail lease_not_released"},
		"reap releases a due lease":          {newDecision(lease.Acquired, advanceToDeadline, observeMachine), "commit release expired"},
	}.assertActions(t, reconcile.Release{IfDue: true, IfReachable: true})
}

func TestDecide_HandlesRepairGoals(t *testing.T) {
	observeRestoredMachine := func(d *decision) {
		observeMachine(d)
		d.observed.Depth, d.observed.Owned.Identity = reconcile.ByMarker, lease.Identity{"serial": "2"}
	}
	decisionTable{
		"a machine that exists after its tombstone": {newDecision(lease.Released, observeMachine), "delete"},
		"an unidentified orphan":                    {newDecision(lease.Released, clearIdentity, observeMachine), "commit locate"},
		"a partial match":                           {newDecision(lease.Released, observePartialMatch), "done"},
		"an open lease's machine":                   {newDecision(lease.Acquired, observeMachine), "done"},
	}.assertActions(t, reconcile.DeleteOrphan{})
	decisionTable{
		"a restored machine": {newDecision(lease.Acquired, observeRestoredMachine), "commit rebind"},
		"a tombstone":        {newDecision(lease.Released), "fail retired"},
	}.assertActions(t, reconcile.Rebind{})
	decisionTable{
		"a visible machine":      {newDecision(lease.Acquired, observeMachine), "fail still_visible"},
		"one failed request":     {newDecision(lease.Acquired, setRetryableError), "wait"},
		"an unreachable backend": {newDecision(lease.Acquired, setPermanentError), "commit forget"},
	}.assertActions(t, reconcile.Forget{})

	state := newDecision(lease.Acquired, func(d *decision) { d.Nonce, d.Holder = "other", "3-state" }).Lease
	decisionTable{
		"no record":                              {newDecision(lease.Unrecorded), "commit restore"},
		"another machine":                        {newDecision(lease.Acquired), "fail identity_mismatch"},
		"an open attempt within its settle time": {newDecision(lease.Submitted, observeEmptyAddress), "fail identity_mismatch"},
		"an attempt whose task is running":       {newDecision(lease.Submitted, observeRunningTask, advanceToSettleTime), "fail identity_mismatch"},
		"an attempt that is proved lost":         {newDecision(lease.Submitted, addAbsenceProof, advanceToSettleTime), "commit restore"},
	}.assertActions(t, reconcile.Merge{State: state})
}
