package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/fleet"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
)

var showCommand = command{
	name: "show", operand: "REF",
	summary: "Show one lease, its marker and its history",
	description: `Prints the ledger's data for a lease: the record, the marker of its machine, and each
change with its time, cause and actor. For an acquired lease it adds the IP address and ports, if
the backend responds within five seconds. For a released lease this is the teardown receipt: what
was deleted, and how its absence was proved.` + referenceHelp,
	setup: withoutFlags(showLease),
}

const showCheckTimeout = 5 * time.Second

type showReport struct {
	Lease leaseJSON `json:"lease"`
	// CleanupVerified is null until the lease is released.
	CleanupVerified *bool `json:"cleanup_verified"`
	// Leftovers lists the resources that remained after the machine's deletion.
	Leftovers []string     `json:"leftovers"`
	Marker    markerJSON   `json:"marker"`
	Intent    lease.Fields `json:"intent"`
	History   []eventJSON  `json:"history"`
	// Check is set for an acquired lease. Its failure does not fail the command.
	Check  *presenceJSON `json:"check,omitempty"`
	record lease.Lease
}

type markerJSON struct {
	LeaseID     lease.ID          `json:"lease_id"`
	Fingerprint lease.Fingerprint `json:"fingerprint"`
	Nonce       lease.Nonce       `json:"nonce"`
	Address     lease.Address     `json:"address"`
	Deadline    string            `json:"deadline"`
}

type actorJSON struct {
	User   string  `json:"user"`
	Host   string  `json:"host"`
	RunURL *string `json:"run_url"`
	CIUser *string `json:"ci_user"`
}

func newActorJSON(a engine.Actor) actorJSON {
	return actorJSON{User: a.User, Host: a.Host, RunURL: orNull(a.RunURL), CIUser: orNull(a.CIUser)}
}

func (a actorJSON) String() string {
	description := strings.Trim(a.User+"@"+a.Host, "@")
	if a.CIUser != nil {
		description += " for " + *a.CIUser
	}
	if a.RunURL != nil {
		description += " " + *a.RunURL
	}
	return description
}

func showLease(ctx context.Context, s *session) error {
	id, err := s.resolveOperand(ctx)
	if err != nil {
		return err
	}
	r, err := withApp(s, readOnly, func(a *app.App) (showReport, error) {
		r, err := readLease(ctx, a.Ledger, id)
		if err == nil && r.record.Phase == lease.Acquired {
			ctx, cancel := context.WithTimeout(ctx, showCheckTimeout)
			defer cancel()
			r.Check = newPresenceJSON(a.Engine.Inspect(ctx, id))
		}
		return r, wrapLedgerError(id, err)
	})
	if err != nil {
		return err
	}
	return s.printReport(r)
}

func readLease(ctx context.Context, source *ledger.Ledger, id lease.ID) (showReport, error) {
	record, err := source.Get(ctx, id)
	if err != nil {
		return showReport{}, err
	}
	now, err := source.Now(ctx)
	if err != nil {
		return showReport{}, err
	}
	events, err := source.ListHistory(ctx, id)
	m := record.Marker()
	r := showReport{
		Lease: newLeaseJSON(record, now), Intent: orEmpty(record.Intent), History: []eventJSON{}, record: record,
		Leftovers: append([]string{}, record.Leftovers...),
		Marker:    markerJSON{LeaseID: m.ID, Fingerprint: m.Fingerprint, Nonce: m.Nonce, Address: m.Address, Deadline: m.Deadline},
	}
	if record.Phase == lease.Released {
		r.CleanupVerified = new(record.IsCleanupVerified())
	}
	for _, e := range events {
		r.History = append(r.History, newEventJSON(e))
	}
	return r, err
}

func (r showReport) write(w io.Writer) {
	l, m := r.Lease, r.Marker
	writeLine(w, "Lease %s is %s.", formatTitle(r.record), l.Status)
	if l.Status == lease.StatusExpired && r.record.StopsAtDeadline() {
		writeLine(w, "Its machine is retained until %s, for extend or apply to start it again.", l.DeletesAt)
	}
	r.writeReceipt(w)
	writeSection(w, "Record", [][]string{
		{"backend", string(l.Backend)}, {"scope", string(l.Scope)}, {"location", string(r.record.Location)},
		{"address", string(l.Address)}, {"identity", l.Identity.String()}, {"slug", l.Slug}, {"labels", string(fleet.FormatLabels(l.Labels))},
		{"submitted", l.SubmittedAt.String()}, {"acquired", l.AcquiredAt.String()}, {"deadline", l.ExpiresAt.String()},
		{"deletion", l.DeletesAt.String()}, {"released", l.ReleasedAt.String()}, {"reason", string(r.record.Reason)},
		{"owner", r.record.Owner.String()}, {"project", l.Project}, {"pool", formatPoolCell(r.record)},
	})
	if r.Check != nil {
		ipAddress, ports := r.Check.formatCells()
		writeSection(w, "Machine", [][]string{
			{"check", string(r.Check.Result)}, {"detail", *cmp.Or(r.Check.Detail, new(string))}, {"ip_address", ipAddress}, {"ports", ports},
		})
	}
	writeSection(w, "Marker", [][]string{
		{lease.LabelLease, string(m.LeaseID)}, {lease.LabelFingerprint, string(m.Fingerprint)},
		{lease.LabelNonce, string(m.Nonce)}, {lease.LabelAddress, string(m.Address)}, {lease.LabelDeadline, m.Deadline},
	})
	var intent [][]string
	for _, name := range slices.Sorted(maps.Keys(r.Intent)) {
		intent = append(intent, []string{name, string(r.Intent[name])})
	}
	writeSection(w, "Intent", intent)
	history := [][]string{{"TIME", "PHASE", "ACTOR", "CAUSE", "NOTE"}}
	for _, e := range r.History {
		history = append(history, []string{e.At.String(), string(e.Phase), e.Actor.String(), string(e.entry.Cause), e.formatNote()})
	}
	writeSection(w, "History", history)
}

func (e eventJSON) formatNote() string {
	if e.Reason == nil {
		return e.Note
	}
	return fmt.Sprintf("%s (reason: %s)", e.Note, *e.Reason)
}

func (r showReport) writeReceipt(w io.Writer) {
	switch {
	case r.CleanupVerified == nil:
		return
	case *r.CleanupVerified:
		writeLine(w, "Teardown receipt: %s was proved absent.", r.record.Describe())
	case len(r.Leftovers) > 0:
		writeLine(w, "Clean-up is unverified: %s is absent, and these resources remain: %s", r.record.Describe(), strings.Join(r.Leftovers, "; "))
	default:
		writeLine(w, "It was forgotten, so clean-up is unverified: %s may still exist.", r.record.Describe())
	}
	for _, e := range r.History {
		if e.Phase == lease.Released {
			writeLine(w, "  %s by %s: %s", e.At, e.Actor, e.formatNote())
		}
	}
}

func writeSection(w io.Writer, title string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	var body strings.Builder
	writeTable(&body, rows)
	fmt.Fprintf(w, "\n%s\n", title)
	for row := range strings.Lines(body.String()) {
		fmt.Fprint(w, "  ", row)
	}
}
