package diagnostic

import (
	"errors"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// The codes of the engine's warnings.
const (
	WarningLeftovers           lease.WarningCode = "cleanup_unverified"
	WarningOrphansUnverified   lease.WarningCode = "orphans_unverified"
	WarningDeadlineShortened   lease.WarningCode = "deadline_shortened"
	WarningDeadlineNotEnforced lease.WarningCode = "deadline_not_enforced"
	WarningNotRenewed          lease.WarningCode = "lease_not_renewed"
)

// NewCleanupWarnings returns the warning, if any, about the objects that remain of a deleted machine.
func NewCleanupWarnings(names []string) []lease.Warning {
	if len(names) == 0 {
		return nil
	}
	return []lease.Warning{{Code: WarningLeftovers, Message: "The machine is deleted, but clean-up is not verified. " +
		"Check these objects, and delete any that remain: " + strings.Join(names, "; ")}}
}

// NewOrphansUnverifiedWarning is the warning about a failed search for an ended lease's machines.
func NewOrphansUnverifiedWarning(err error) lease.Warning {
	return lease.Warning{Code: WarningOrphansUnverified, Message: "Could not check that no machine of this lease remains: " + formatCause(err)}
}

// NewDeadlineShortenedWarning is the warning about a renewal that the backend limited.
func NewDeadlineShortenedWarning(deadline time.Time) lease.Warning {
	return lease.Warning{Code: WarningDeadlineShortened, Message: "The backend will delete the machine at " +
		deadline.UTC().Format(time.RFC3339) + ", before the ttl has elapsed, so the lease ends then too."}
}

// NewDeadlineNotEnforcedWarning is the warning about a renewal that the backend ignored.
func NewDeadlineNotEnforcedWarning() lease.Warning {
	return lease.Warning{Code: WarningDeadlineNotEnforced,
		Message: "The backend did not accept the new deadline, so the reaper enforces it."}
}

// NewNotRenewedWarning is the warning about an adoption whose renewal failed.
func NewNotRenewedWarning(err error) lease.Warning {
	return lease.Warning{Code: WarningNotRenewed, Message: "The lease was adopted, but not renewed, so check expires_at: " + formatCause(err)}
}

// AppendWarnings returns a message followed by those of the warnings.
func AppendWarnings(message string, warnings []lease.Warning) string {
	for _, warning := range warnings {
		message += " " + warning.Message
	}
	return message
}

func formatCause(err error) string {
	if coded, ok := errors.AsType[*Error](err); ok {
		err = coded.Err
	}
	return err.Error()
}
