package ledger

import (
	"strconv"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A row maps column names to the fields of one value. It is used both to scan and to write.
type row []namedColumn

type namedColumn struct {
	name  string
	field any
}

func (r row) listFields() []any {
	fields := make([]any, len(r))
	for index, column := range r {
		fields[index] = column.field
	}
	return fields
}

// joinColumns formats each column with its name and its 1-based index, and joins the results with commas.
func (r row) joinColumns(format func(name string, index int) string) string {
	parts := make([]string, len(r))
	for index, column := range r {
		parts[index] = format(column.name, index+1)
	}
	return strings.Join(parts, ", ")
}

func (r row) listNames(prefix string) string {
	return r.joinColumns(func(name string, _ int) string { return prefix + name })
}

func (r row) buildInsert(table string) string {
	parameters := r.joinColumns(func(_ string, index int) string { return "$" + strconv.Itoa(index) })
	return "INSERT INTO " + table + " (" + r.listNames("") + ") VALUES (" + parameters + ")"
}

// buildUpsert uses the first keyCount columns as the primary key.
func (r row) buildUpsert(table string, keyCount int) string {
	updates := r[keyCount:].joinColumns(func(name string, _ int) string { return name + " = excluded." + name })
	return r.buildInsert(table) + " ON CONFLICT (" + r[:keyCount].listNames("") + ") DO UPDATE SET " + updates
}

func newLeaseRow(l *lease.Lease, rejectedCount *int) row {
	return row{
		{"id", bindText(&l.ID)}, {"revision", &l.Revision}, {"phase", bindText(&l.Phase)}, {"project", bindText(&l.Project)},
		{"rejected_count", rejectedCount}, {"pool", bindText(&l.Pool)}, {"probe_pending", bindBool(&l.ProbePending)},
		{"labels", bindJSON(&l.Labels)}, {"grace_period", bindDuration(&l.GracePeriod)}, {"settings_revision", &l.SettingsRevision},
		{"ttl", bindDuration(&l.TTL)}, {"renewed_at", bindTimestamp(&l.RenewedAt)}, {"deadline_revision", &l.DeadlineRevision},
		{"renewal_pending", bindBool(&l.RenewalPending)}, {"stop_pending", bindBool(&l.StopPending)}, {"stopped_at", bindTimestamp(&l.StoppedAt)},
		{"owner", bindJSON(&l.Owner)}, {"holder", bindText(&l.Holder)}, {"superseded", bindJSON(&l.Superseded)},
		{"acquired_at", bindTimestamp(&l.AcquiredAt)}, {"imported", bindBool(&l.Imported)},
		{"reason", bindText(&l.Reason)}, {"released_at", bindTimestamp(&l.ReleasedAt)},
		{"unprovable_reason", &l.UnprovableReason}, {"leftovers", bindJSON(&l.Leftovers)},
	}
}

// An attemptRecord is a row of crabbox_attempts.
type attemptRecord struct {
	leaseID  lease.ID
	position int
	isOpen   bool
	lease.Attempt
}

func newAttemptRow(a *attemptRecord) row {
	return row{
		{"lease_id", bindText(&a.leaseID)}, {"position", &a.position}, {"is_open", bindBool(&a.isOpen)},
		{"kind", bindText(&a.Kind)}, {"fingerprint", bindText(&a.Fingerprint)}, {"intent", bindJSON(&a.Intent)},
		{"scope", bindText(&a.Scope)}, {"scope_details", bindJSON(&a.ScopeDetails)}, {"location", bindText(&a.Location)},
		{"address", bindText(&a.Address)}, {"nonce", bindText(&a.Nonce)},
		{"submitted_at", bindTimestamp(&a.SubmittedAt)}, {"settle_time", bindDuration(&a.SettleTime)}, {"deadline", bindTimestamp(&a.Deadline)},
		{"operation_id", bindText(&a.OperationID)}, {"error_response", &a.ErrorResponse}, {"collided", bindBool(&a.Collided)},
		{"identity", bindJSON(&a.Identity)}, {"native_expiry", bindBool(&a.NativeExpiry)},
	}
}

func newNameRow(l *lease.Lease) row {
	return row{
		{"lease_id", bindText(&l.ID)}, {"is_open", bindBool(new(l.Phase.IsOpen()))}, {"project", bindText(&l.Project)},
		{"name", bindText(&l.Name)}, {"displaced", bindBool(&l.Displaced)},
	}
}

// A HistoryRecord is a row of crabbox_history.
type HistoryRecord struct {
	LeaseID lease.ID
	engine.HistoryEntry
}

func newHistoryRow(h *HistoryRecord) row {
	return row{
		{"lease_id", bindText(&h.LeaseID)}, {"revision", &h.Revision}, {"at", bindTimestamp(&h.At)}, {"phase", bindText(&h.Phase)},
		{"event", bindText(&h.Event)}, {"cause", bindText(&h.Cause)}, {"note", &h.Note}, {"comment", &h.Comment}, {"owner", bindJSON(&h.Owner)},
		{"actor_user", &h.Actor.User}, {"actor_host", &h.Actor.Host}, {"actor_run", &h.Actor.RunURL}, {"actor_ci_user", &h.Actor.CIUser},
	}
}
