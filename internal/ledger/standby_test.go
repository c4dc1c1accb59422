package ledger

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/pgenv"
)

func TestCommit_FailsIfStandbyWaitIsCancelled(t *testing.T) {
	t.Parallel()
	// This default would suppress the warning, which is the server's only indication.
	pg := pgenv.New(t, "client_min_messages=error")
	database := pg.NewDatabase(t)
	env.Must(t, openLedger(t, database).Check(t.Context()))
	pg.RequireStandby(t)

	l, commitResult := openLedger(t, database), make(chan error, 1)
	go func() { commitResult <- tryCommitLease(t, l, newLease(1)) }()
	pg.CancelStandbyWait(t)
	if err := <-commitResult; !isTransient(err) {
		t.Fatalf("error = %v, expected a transient error", err)
	}
	pg.DropStandby(t)
	commitLease(t, l, readLease(t, l, newLease(1).ID))
}
