package diagnostic

import (
	"fmt"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// The codes of warnings.
const (
	CodeAdopted              Code = "lease_adopted"
	CodeRetained             Code = "lease_kept"
	CodeSuperseded           Code = "lease_superseded"
	CodeReplaced             Code = "lease_replaced"
	CodeShared               Code = "lease_shared"
	CodeReleased             Code = "lease_released"
	CodeReleasing            Code = "lease_releasing"
	CodeExpired              Code = "lease_expired"
	CodeResumed              Code = "lease_resumed"
	CodeNameStillLeased      Code = "name_still_leased"
	CodeMachineFailed        Code = "machine_failed"
	CodeReplacementUnchecked Code = "replacement_unchecked"
	CodeImportWithoutIntent  Code = "import_without_settings"
	CodeImportWithoutSecrets Code = "import_without_secrets"
	CodeSettingMissing       Code = "setting_missing"
	CodeGracePeriodIgnored   Code = "grace_period_ignored"
	// CodeUnknownKey: a nested attribute has a key that the schema lacks.
	CodeUnknownKey Code = "unknown_key"
)

// A Warning is reported to the user and does not stop the run.
type Warning struct {
	// Summary starts with the code.
	Summary string
	Detail  string
}

func newWarning[ID ~string](code Code, id ID, paragraphs ...string) Warning {
	return Warning{Summary: string(code) + ": " + string(id), Detail: strings.Join(paragraphs, "\n\n")}
}

// FormatLeaseWarning formats a warning of the engine or a backend.
func FormatLeaseWarning[ID ~string](id ID, w lease.Warning) Warning {
	return newWarning(Code(w.Code), id, SanitizeText(w.Message))
}

const adoptionEffect = "A destroy of this state will then delete the machine, even if another stack uses it. " +
	`To refuse the lease instead, set if_exists = "fail".`

// NewWillAdoptWarning reports that a planned create will adopt a lease of another directory, or one with no recorded owner.
func NewWillAdoptWarning(id lease.ID, owner lease.Owner) Warning {
	origin := "has no recorded owner"
	if !owner.IsZero() {
		origin = "was created by " + SanitizeText(owner.String())
	}
	return newWarning(CodeAdopted, id, "The ledger already has this lease, which "+origin+". Apply adopts it, and creates no machine.", adoptionEffect)
}

// NewWillResumeWarning reports that the replace of a tainted fixed lease retains its machine.
func NewWillResumeWarning(id lease.ID) Warning {
	return newWarning(CodeResumed, id, "Apply retains this lease's machine and finishes its set-up, although the plan "+
		"shows a replacement. For a new machine, set a new lease_id.")
}

// NewReplacementWillAdoptWarning reports that a change of lease_id will adopt a lease.
func NewReplacementWillAdoptWarning(id lease.ID) Warning {
	return newWarning(CodeAdopted, id,
		"The ledger already has this lease, so apply can only adopt its machine, and creates none.", adoptionEffect)
}

// NewReplacementUncheckedWarning reports that a machine is deleted before its replacement can be validated.
func NewReplacementUncheckedWarning(id lease.ID) Warning {
	return newWarning(CodeReplacementUnchecked, id, "Some settings of the replacement are not known until apply. Unless "+
		"create_before_destroy is set, this lease's machine is deleted before they can be checked. To have them checked, "+
		"apply what they depend on first, with -target.")
}

// NewReplacementRefusedError is the error of a replace whose create is known to fail. Its prior lease is unchanged.
func NewReplacementRefusedError(prior lease.ID, cause error) *Error {
	refusal := WithCode("", CodeInvalid, cause)
	refusal.Err = fmt.Errorf("%s is unchanged, because its replacement cannot be created: %w", prior, refusal.Err)
	if refusal.Code == CodeRejected {
		refusal.Err = fmt.Errorf("%w. If this configuration creates what is missing, apply that first, with -target", refusal.Err)
	}
	return refusal
}

// NewSupersededWarning reports that another holder has adopted the lease in a state.
func NewSupersededWarning(id lease.ID, ended bool) Warning {
	effect := "Its destroy will delete the machine, and a destroy of this state will not. " +
		"To become its holder again, run `state rm` on this resource and apply; to stop managing it, remove the resource."
	if ended {
		effect = "The lease has since ended."
	}
	return newWarning(CodeSuperseded, id, "Another Terraform object has adopted this lease, "+
		"such as one in a newer copy of this state. "+effect)
}

// NewSharedWarning reports that two resources in one state have the same lease.
func NewSharedWarning(id lease.ID) Warning {
	return newWarning(CodeShared, id, "Two resources in state have this lease, and share one machine. "+
		"Only the one that adopted it last can release it.")
}

// NewReleasedWarning reports that a lease in state has ended.
func NewReleasedWarning(id lease.ID, reason string) Warning {
	return newWarning(CodeReleased, id, "The lease has ended ("+reason+"), and its machine is not created again. "+
		"Set a new lease_id for a new machine, or destroy to remove the lease from state.")
}

// NewReleasingWarning reports that a release is unfinished.
func NewReleasingWarning(id lease.ID) Warning {
	return newWarning(CodeReleasing, id, "A release of this lease began and has not finished. Destroy finishes it.")
}

// NewExpiredWarning reports that a machine still exists after its deadline.
func NewExpiredWarning(id lease.ID, deadline string) Warning {
	return newWarning(CodeExpired, id, "The lease's deadline passed at "+deadline+", and the backend still has its "+
		"object. Set a new lease_id for a new machine, or destroy to delete this one.")
}

const incompleteImportAdvice = " Write the configuration as it was; the plan checks it against the lease's fingerprint."

// NewImportedWithoutIntentWarning reports that an import found a machine but not its settings.
func NewImportedWithoutIntentWarning(id lease.ID) Warning {
	return newWarning(CodeImportWithoutIntent, id, "The lease's settings could not be recovered."+incompleteImportAdvice)
}

// NewImportedWithoutSecretsWarning reports that an import could not restore these attributes.
func NewImportedWithoutSecretsWarning(id lease.ID, attributes []string) Warning {
	return newWarning(CodeImportWithoutSecrets, id, "The ledger has only a digest of "+strings.Join(attributes, " and ")+"."+incompleteImportAdvice)
}

// NewRetainedForOtherHolderWarning reports that a destroy retained a machine, because another holder has it.
func (a Advisor) NewRetainedForOtherHolderWarning(id lease.ID) Warning {
	return newWarning(CodeRetained, id,
		"Another Terraform object has adopted this lease since, so its machine was not deleted. "+
			"That is expected under create_before_destroy, and when two stacks use one ID or name.",
		"If this state is an older copy and no other state contains the lease, apply and then destroy, or run:",
		a.FormatCommand("release", string(id)))
}

// NewRetainedForReplaceWarning reports that the delete of a tainted lease retained its machine for the create to adopt.
func (a Advisor) NewRetainedForReplaceWarning(id lease.ID) Warning {
	return newWarning(CodeRetained, id, "The tainted lease's machine was retained, for this run to adopt. If the run stopped "+
		"before that, the lease is no longer in state: apply again before any destroy, or run:",
		a.FormatCommand("release", string(id)))
}

// UnknownKey describes a key that Terraform would discard. Its strings may be any text.
type UnknownKey struct {
	File                  string
	Line                  int
	Block, Attribute, Key string
	Allowed               []string
	// Suggestion is the key that was probably intended, or "".
	Suggestion string
}

// Warning has a summary that differs between keys, because the CLIs merge warnings with equal summaries.
func (k UnknownKey) Warning() Warning {
	advice := "Its keys are " + strings.Join(k.Allowed, ", ") + "."
	if k.Suggestion != "" {
		advice = fmt.Sprintf("Did you mean %q?", k.Suggestion)
	}
	file := SanitizeText(k.File)
	return newWarning(CodeUnknownKey, fmt.Sprintf("%.80q in %s, at %s:%d", k.Key, k.Attribute, file, k.Line),
		fmt.Sprintf("In %s, %s has no key %.80q, so its value would be ignored. %s",
			SanitizeText(k.Block), k.Attribute, k.Key, advice),
		fmt.Sprintf("The key is on line %d of %s. Any source that the CLI shows above may be another block's.",
			k.Line, file))
}

// An Effect describes what an error means for a run that continues despite it.
type Effect string

// The effects.
const (
	NeedsAttention    Effect = "The lease needs attention."
	DestroyWillFail   Effect = "The lease is unchanged, and destroy will refuse it."
	CreateWillFail    Effect = "Creating this lease will fail."
	ListedFromLedger  Effect = "The lease is listed as recorded in the ledger, and its machine was not inspected."
	LedgerNotCompared Effect = "The plan could not be checked against the ledger."
)

// AsWarning formats an error that does not stop the run.
func (a Advisor) AsWarning(err error, effect Effect) Warning {
	explanation := a.Explain(err)
	return Warning{Summary: explanation.Summary, Detail: string(effect) + "\n\n" + explanation.Detail}
}

// FormatImportHint returns Terraform's own import command. The protocol passes a provider neither the
// resource's address nor the CLI's name, so the user substitutes them.
func FormatImportHint(ref string) string {
	return "Or import it directly into state, which uses the provider block's settings. Replace ADDRESS with the " +
		"resource's address, shown above. OpenTofu accepts the same arguments.\n\n  terraform import ADDRESS " + ref
}

// FormatReleasedNote is added to each error of a run that has released leases.
func FormatReleasedNote(ids []lease.ID) string {
	const maxListedIDs = 20
	names := string(ids[0])
	for _, id := range ids[1:min(len(ids), maxListedIDs)] {
		names += ", " + string(id)
	}
	if len(ids) > maxListedIDs {
		names += fmt.Sprintf(" and %d more", len(ids)-maxListedIDs)
	}
	return "This run has already released " + names + ". A released lease's machine is deleted, and its ID " +
		"cannot be used again."
}

// DestroyHint follows each plan error. Destroy plans the configuration first, so the error stops that too.
const DestroyHint = "To destroy with the configuration as it is, run `destroy -refresh=false`."

// A PlanRefusal is an error that fails a plan, with advice that applies only before apply.
type PlanRefusal struct {
	Cause  *Error
	Advice string
}

// Detail is the cause, the advice and [DestroyHint].
func (r PlanRefusal) Detail() string {
	return SanitizeText(r.Cause.Err.Error()) + ".\n\n" + r.Advice + "\n\n" + DestroyHint
}

// RefuseChangedIntent refuses an edit to a lease's settings.
func RefuseChangedIntent(cause *Error) PlanRefusal {
	return PlanRefusal{cause, strings.Join(append([]string{immutableIntentAdvice}, adviseEnv(cause)...), " ")}
}

// RefuseSameID refuses to replace a lease under its own ID.
func RefuseSameID(id lease.ID) PlanRefusal {
	return PlanRefusal{
		NewConflictError(id, Retired, "", "the plan replaces this lease under the same ID, "+
			"which would delete its machine and then fail to create another, because an ID is used only once"),
		"For a new machine, set a new lease_id rather than using -replace or replace_triggered_by.",
	}
}

// NewUnknownReplacementError is the error for a replacement that cannot be compared with the current lease.
func NewUnknownReplacementError(id lease.ID) *Error {
	return NewConflictError(id, IntentChanged, "", "lease_id or a setting is unknown at plan time, "+
		"so Terraform would destroy the current machine before the new values can be checked")
}

// RefuseUnknownID refuses to change lease_id to an unknown value.
func RefuseUnknownID(id lease.ID) PlanRefusal {
	return PlanRefusal{
		NewUnknownReplacementError(id),
		"Use a lease_id that is known during plan. The result of a data source with depends_on is not.",
	}
}

// RefusePossibleMove refuses to destroy a lease in a plan that creates one with an unknown ID.
func RefusePossibleMove(id lease.ID) PlanRefusal {
	return PlanRefusal{
		NewConflictError(id, Retired, "", "the plan destroys this lease and creates one whose lease_id is unknown at plan "+
			"time. If the two IDs are equal, the machine is deleted and cannot be created again"),
		"After a rename, add a moved block. Otherwise apply what the new lease_id depends on first, with -target.",
	}
}

// RefuseMove refuses to destroy a lease at one address and create it at another.
func RefuseMove(id lease.ID) PlanRefusal {
	return PlanRefusal{
		NewConflictError(id, Retired, "", "the plan destroys this lease at one address and creates it at another. "+
			"The machine would be deleted, and its ID cannot be used again"),
		"After a rename, add a moved block. For a list of leases, use for_each rather than count.",
	}
}

// RefuseSharedDestroy refuses to destroy one of two resources that have the same lease.
func RefuseSharedDestroy(id lease.ID) PlanRefusal {
	return PlanRefusal{
		NewConflictError(id, DuplicateID, "", "the plan destroys one resource that has this lease and retains another, "+
			"which would lose its machine"),
		"Remove the first from state with a removed block that has destroy = false.",
	}
}

// RefuseDuplicate refuses a new resource that has another's lease ID.
func RefuseDuplicate(id lease.ID) PlanRefusal {
	return PlanRefusal{
		NewConflictError(id, DuplicateID, "", "two resources have this lease_id, and would share one machine"),
		"Assign each a unique ID, for example by adding each.key to the name that it is derived from.",
	}
}
