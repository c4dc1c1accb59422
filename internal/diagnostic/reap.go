package diagnostic

import (
	"fmt"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// The codes of reap's warnings: each indicates that machines may exist past their deadlines.
const (
	CodeLedgerMissing     Code = "ledger_missing"
	CodeNotConfigured     Code = "backend_not_configured"
	CodeOverdueSkipped    Code = "overdue_skipped"
	CodeMachineUnrecorded Code = "unrecorded_machine"
	CodeOrphanFound       Code = "outlived_tombstone"
)

// ReapWarnings lists the codes of reap's warnings, in the order that they are reported.
var ReapWarnings = []Code{CodeLedgerMissing, CodeNotConfigured, CodeOverdueSkipped, CodeMachineUnrecorded, CodeOrphanFound}

// FormatReapWarning formats a warning that occurred in a round of reap count times.
func FormatReapWarning(code Code, count int, ledger string) string {
	switch code {
	case CodeLedgerMissing:
		return "There is no ledger, so no lease could be reaped."
	case CodeNotConfigured:
		return fmt.Sprintf("Backends that --backend specifies and no variable configures: %d.", count)
	case CodeOverdueSkipped:
		return fmt.Sprintf("Leases that are due and were skipped: %d. Set the variables that reach their backend, "+
			"and check that they specify the installation that has the machines.", count)
	case CodeMachineUnrecorded:
		return fmt.Sprintf("Machines that the ledger %s has no record of: %d. This command does not enforce their ttl. "+
			"Check CRABBOX_LEDGER or --ledger, or import them.", ledger, count)
	default:
		return fmt.Sprintf("Machines that existed after their lease was released: %d. Check any that was not deleted.", count)
	}
}

// WarningReaperNotStarted means that no process on this host enforces a lease's deadline.
const WarningReaperNotStarted lease.WarningCode = "reaper_not_started"

// NewReaperNotStartedWarning is the warning about a background reaper that failed to start.
func NewReaperNotStartedWarning(err error) lease.Warning {
	return lease.Warning{Code: WarningReaperNotStarted, Message: fmt.Sprintf("The background reaper could not be started, so the ttl "+
		`is not enforced: %v. Correct that and run again, or schedule the reap command and set reaper = "external".`, err)}
}
