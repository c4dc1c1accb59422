package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
)

var doctorCommand = command{
	name:    "doctor",
	summary: "Check the ledger, and each backend's connection and permissions",
	description: `Checks that the ledger can be read and written, without creating it, and reads all of it to verify its
integrity. Then reports on each pool, and checks each backend that the environment configures or that has
open leases. It changes nothing, and exits with 1 if a check fails. --timeout applies to the ledger
and to each backend.`,
	timeout:        30 * time.Second,
	ledgerOptional: true,
	setup:          withoutFlags(runDoctor),
}

type doctorReport struct {
	OK     bool        `json:"ok"`
	Checks []checkJSON `json:"checks"`
}

type checkJSON struct {
	// Subject is "ledger", "pool", "reaper", a backend, or "backends".
	Subject string         `json:"subject"`
	Name    string         `json:"name"`
	Result  backend.Result `json:"result"`
	Detail  string         `json:"detail"`
}

func (r *doctorReport) add(subject string, checks ...backend.Check) {
	for _, c := range checks {
		r.Checks = append(r.Checks, checkJSON{Subject: subject, Name: c.Name, Result: c.Result, Detail: c.Detail})
		r.OK = r.OK && c.Result != backend.Fail
	}
}

func runDoctor(ctx context.Context, s *session) error {
	r, err := withApp(s, readOnly, func(a *app.App) (doctorReport, error) {
		r := doctorReport{OK: true}
		checks, openLeases := s.checkLedger(ctx, a)
		r.add("ledger", checks...)
		if r.OK && !a.Ledger.IsMissing() {
			r.add("ledger", s.checkIntegrity(ctx, a))
		}
		var pools []poolStatus
		if r.OK {
			pools = s.checkPools(ctx, a, &r)
		}
		r.add("reaper", checkReapers(a, openLeases, pools)...)
		var kinds []lease.Kind
		for _, pool := range pools {
			kinds = append(kinds, pool.Kind)
		}
		for _, l := range openLeases {
			kinds = append(kinds, l.Kind)
		}
		for _, site := range a.ListConfiguredSites() {
			kinds = append(kinds, site.Kind)
		}
		slices.Sort(kinds)
		for _, kind := range slices.Compact(kinds) {
			r.add(string(kind), s.checkBackend(ctx, a, kind)...)
		}
		if len(kinds) == 0 {
			r.add("backends", backend.Check{Name: "settings", Result: backend.Warn, Detail: "no variable configures a backend, and no lease is open"})
		}
		return r, ctx.Err()
	})
	if err != nil {
		return err
	}
	if !r.OK {
		err = errReported
	}
	return cmp.Or(s.printReport(r), err)
}

// checkLedger checks the ledger's format and write permission, and returns the checks and the open leases.
func (s *session) checkLedger(ctx context.Context, a *app.App) (checks []backend.Check, openLeases []lease.Lease) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	checks = []backend.Check{backend.NewCheck("source", a.Source.String(), nil)}
	switch err := a.Ledger.Check(ctx); {
	case errors.Is(err, ledger.ErrNotCreated):
		checks = append(checks, backend.Check{Name: "format", Result: backend.Warn, Detail: "it does not exist yet; the first apply creates it"})
	case err != nil:
		return append(checks, backend.NewCheck("format", "", err)), nil
	default:
		openLeases, err = a.Ledger.List(ctx, engine.OpenLeases)
		checks = append(checks, checkFormat(ctx, a), backend.NewCheck("open leases", fmt.Sprint(len(openLeases)), err))
	}
	return append(checks, backend.NewCheck("write", "permitted", a.Ledger.CheckWritable(ctx))), openLeases
}

// checkPools adds a check for each pool, and returns the pools.
func (s *session) checkPools(ctx context.Context, a *app.App, r *doctorReport) []poolStatus {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	pools, err := listPoolStatuses(ctx, a)
	if err != nil {
		r.add("ledger", backend.NewCheck("pools", "", err))
	}
	for _, pool := range pools {
		r.add("pool", pool.newCheck())
	}
	return pools
}

func checkFormat(ctx context.Context, a *app.App) backend.Check {
	format, err := a.Ledger.ReadStoredFormat(ctx)
	if err != nil || format == ledger.Format {
		return backend.NewCheck("format", fmt.Sprint(format), err)
	}
	detail := fmt.Sprintf("%d; migrate, or the first run that writes, upgrades it to %d", format, ledger.Format)
	return backend.NewCheck("format", detail, nil)
}

// checkIntegrity only warns on a timeout, since a valid ledger may be very large.
func (s *session) checkIntegrity(ctx context.Context, a *app.App) backend.Check {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	err := a.Ledger.Verify(ctx)
	if err != nil && ctx.Err() != nil {
		return backend.Check{Name: "integrity", Result: backend.Warn, Detail: "the check timed out; set a longer --timeout"}
	}
	return backend.NewCheck("integrity", "every record and history entry can be read", err)
}

func (s *session) checkBackend(ctx context.Context, a *app.App, kind lease.Kind) []backend.Check {
	connection, err := a.Connection(kind)
	if err != nil {
		return []backend.Check{backend.NewCheck("settings", "", err)}
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	return connection.Diagnose(ctx)
}

func (r doctorReport) write(w io.Writer) {
	rows := [][]string{{"SUBJECT", "CHECK", "RESULT", "DETAIL"}}
	for _, c := range r.Checks {
		rows = append(rows, []string{c.Subject, c.Name, string(c.Result), c.Detail})
	}
	writeTable(w, rows)
}
