package cli

import (
	"context"
	"io"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
)

var migrateCommand = command{
	name:    "migrate",
	summary: "Create the ledger, or upgrade its format",
	description: `Creates the ledger, or upgrades it to this release's format, with no prompt. On PostgreSQL,
run it with the role that owns the tables. It is safe to repeat, and to run while jobs are running.
An earlier release rejects a newer format, so upgrade all clients of the ledger together.`,
	mutates: true, ledgerOptional: true,
	setup: withoutFlags(migrateLedger),
}

type migrateReport struct {
	DryRun  bool   `json:"dry_run"`
	Changed bool   `json:"changed"`
	Ledger  string `json:"ledger"`
	// From is 0 for a ledger that did not exist.
	From int `json:"from_format"`
	To   int `json:"to_format"`
}

func migrateLedger(ctx context.Context, s *session) error {
	r, err := withApp(s, access(s.dryRun), func(a *app.App) (r migrateReport, err error) {
		r = migrateReport{DryRun: s.dryRun, Ledger: a.Source.String(), To: ledger.Format}
		if s.dryRun {
			r.From, err = a.Ledger.ReadStoredFormat(ctx)
		} else {
			r.From, r.To, err = a.Ledger.Migrate(ctx)
		}
		r.Changed = r.From != r.To
		return r, wrapLedgerError("", err)
	})
	if err != nil {
		return err
	}
	return s.printReport(r)
}

func (r migrateReport) write(w io.Writer) {
	createVerb, upgradeVerb := "Created", "Upgraded"
	if r.DryRun {
		createVerb, upgradeVerb = "Would create", "Would upgrade"
	}
	switch {
	case !r.Changed:
		writeLine(w, "The ledger %s has format %d already. Nothing was changed.", r.Ledger, r.To)
	case r.From == 0:
		writeLine(w, "%s the ledger %s, in format %d.", createVerb, r.Ledger, r.To)
	default:
		writeLine(w, "%s the ledger %s from format %d to %d.", upgradeVerb, r.Ledger, r.From, r.To)
	}
}
