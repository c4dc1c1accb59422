//go:build linux

package e2e

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/pgenv"
)

func TestLedger_CreateWaitsForStandby(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		pg := pgenv.New(f.T)
		f.Env["CRABBOX_LEDGER"] = pg.NewDatabase(f.T)
		source, err := ledger.ParseSource(f.Env["CRABBOX_LEDGER"])
		f.Must(err)
		store := ledger.New(source, ledger.Options{})
		f.Must(store.Check(f.Context()))
		f.Must(store.Close())
		pg.RequireStandby(f.T)

		f.Configure(FormatFixedLease("a", idA, plainVM))
		done := make(chan error, 1)
		go func() {
			_, err := f.Fixture.Run(f.CLI, "apply", "-auto-approve")
			done <- err
		}()
		transactionID := pg.CancelStandbyWait(f.T)
		pg.AwaitStandbyWait(f.T, transactionID)
		f.assertVMCounts(0, 0)

		pg.DropStandby(f.T)
		f.Must(<-done)
		f.assertAcquiredAndRunning("a")
	})
}
