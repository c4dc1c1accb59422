package diagnostic

import (
	"fmt"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func formatNameAndID(name lease.Name, id lease.ID) string { return fmt.Sprintf("%s (%s)", name, id) }

// NewWillReplaceFailedWarning explains why a plan replaces a lease whose configuration has not changed.
func NewWillReplaceFailedWarning(name lease.Name, id lease.ID, fault string) Warning {
	return newWarning(CodeMachineFailed, formatNameAndID(name, id), "The plan replaces this lease, because its machine cannot recover.", SanitizeText(fault))
}

// NewNameStillLeasedWarning reports that a destroy does not release the name's current lease, which its state does not have.
func (a Advisor) NewNameStillLeasedWarning(current lease.Lease) Warning {
	owner := ""
	if !current.Owner.IsZero() {
		owner = ", owned by " + SanitizeText(current.Owner.String())
	}
	return newWarning(CodeNameStillLeased, formatNameAndID(current.Name, current.ID), "The name has a later lease than the one in this state"+owner+
		", and this destroy does not delete its machine. To delete it, use the latest state, or run:", a.FormatCommand("release", string(current.ID)))
}

// NewGracePeriodIgnoredWarning reports that a backend deletes its machines at the deadline.
func NewGracePeriodIgnoredWarning(kind lease.Kind) Warning {
	return newWarning(CodeGracePeriodIgnored, kind, "This backend deletes the machine at its deadline, so grace_period has no effect.")
}

// RefuseDuplicateName refuses a new resource that has another's name.
func RefuseDuplicateName(name lease.Name) PlanRefusal {
	cause := NewConflictError("", DuplicateID, "", "two resources have this name, and would share one machine")
	cause.Name = name
	return PlanRefusal{cause, "Assign each a unique name, for example by adding count.index or each.key to it."}
}

// NewWillReplaceNameWarning reports that a planned create will release the open lease of its name.
func NewWillReplaceNameWarning(name lease.Name, id lease.ID) Warning {
	return newWarning(CodeReplaced, formatNameAndID(name, id), `The name has an open lease, and if_exists is "replace". `+
		"Unless that lease has the same settings, apply deletes its machine, even if another stack uses it, "+
		"and then creates a new one.")
}

// NewReplacedNameWarning reports that a create has released the open lease of its name.
func NewReplacedNameWarning(name lease.Name, id lease.ID) Warning {
	return newWarning(CodeReplaced, formatNameAndID(name, id), "This run deleted the machine that the name had, "+
		`because it could never become ready, or had other settings and if_exists is "replace".`)
}

// NewDisplacedWarning reports that a lease in state has a name that another open lease claims.
func (a Advisor) NewDisplacedWarning(name lease.Name, id, other lease.ID) Warning {
	conflict := Error{Code: CodeConflict, Reason: NameInUse, Name: name, LeaseID: id}
	return Warning{
		Summary: conflict.Summary(),
		Detail: "The lease was merged into this ledger after the name was bound to " + string(other) + ", so the name has two machines. " +
			"A destroy of this state deletes only its own. To end the other lease:\n\n" + a.FormatCommand("release", string(other)),
	}
}

// NewIncompleteImportWarning reports that a configuration still lacks a setting that an import could not recover.
func NewIncompleteImportWarning(id lease.ID) Warning {
	return newWarning(CodeSettingMissing, id, "The machine was created with a setting that the configuration lacks, such as env. The machine is retained. "+
		"Add the setting as it was: any other value replaces the machine.")
}

// NewResourceMismatchError refuses to import a lease as the other kind. name is empty for a fixed lease.
func NewResourceMismatchError(id lease.ID, name lease.Name) *Error {
	kind, resource := "fixed", "crabbox_fixed_lease"
	if name != "" {
		kind, resource = "named", "crabbox_lease"
	}
	return &Error{
		Code: CodeInvalid, LeaseID: id, Name: name, Err: fmt.Errorf("it is a %s lease: import it as a %s", kind, resource),
	}
}

// NewNameMismatchError refuses an import whose lease ID and name disagree.
func NewNameMismatchError(id lease.ID, name, requested lease.Name) *Error {
	return WithCode(id, CodeInvalid, fmt.Errorf("the lease's name is %q, not %q: specify only one of name and lease_id", name, requested))
}
