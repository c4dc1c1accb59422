package diagnostic

import (
	"cmp"
	"errors"
	"strings"
	"unicode"

	"al.essio.dev/pkg/shellescape"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Program is the name of the operator commands.
const Program = "terraform-provider-crabbox"

// An Advisor formats errors. Its zero value prints commands that rely on the environment's ledger.
type Advisor struct {
	// Executable is how the operator commands are invoked. It defaults to [Program].
	Executable string
	// Ledger is set if a command would not find the ledger from the environment.
	Ledger string
	// Project is set unless a command is certain to use the default project, as this run does.
	Project string
	// Source identifies the ledger in use, with no password.
	Source string
}

// An Explanation describes what happened, what was and was not changed, and what to do next.
type Explanation struct {
	Code    Code
	Reason  Reason
	LeaseID lease.ID
	// Summary starts with the code.
	Summary string
	// Detail is paragraphs. Each command in it has an indented line of its own.
	Detail string
}

// Explain formats an error of the engine. Any other error counts as an invalid setting.
func (a Advisor) Explain(err error) Explanation {
	e, ok := errors.AsType[*Error](err)
	if !ok {
		e = &Error{Code: CodeInvalid, Err: err}
	}
	paragraphs := append([]string{strings.TrimRight(SanitizeText(e.Err.Error()), ". ") + "."}, a.buildAdvice(e)...)
	return Explanation{Code: e.Code, Reason: e.Reason, LeaseID: e.LeaseID, Summary: e.Summary(), Detail: strings.Join(paragraphs, "\n\n")}
}

func (a Advisor) buildAdvice(e *Error) []string {
	id := string(e.LeaseID)
	if e.Remedy == RemedyAllOwners {
		return []string{"The lease was not changed. To act on it, specify its lease ID, add --all-owners, or set CRABBOX_OWNER to its owner."}
	}
	if e.Exited {
		return adviseExited(e)
	}
	if e.StartFailed && !errors.Is(e.Err, ErrTemporary) && !errors.Is(e.Err, ErrDenied) {
		return []string{"The machine is retained, and cannot start until the cause is corrected. " +
			"To delete it and create another, run apply with -replace=ADDRESS, where ADDRESS is the resource's address."}
	}
	if advice := a.adviseNamed(e); advice != nil {
		return advice
	}
	switch e.Code {
	case CodeConflict:
		outcome := "This step did not modify the lease's machine."
		if e.Changed {
			outcome = "This step had already begun to create, change or delete the lease's machine, and stopped there."
		}
		return append([]string{outcome}, a.adviseConflict(e)...)
	case CodeUncertain:
		if e.Remedy == RemedyForget {
			return []string{"The lease is retained, because its machine may exist. Check the backend manually, " +
				"then retire the lease with clean-up unverified:", a.FormatCommand("forget", id)}
		}
		return []string{"The lease is retained, and its create is never sent again. A later apply searches again, and finishes " +
			"the machine if it exists. To end the lease, run destroy, set a new lease_id, or run:", a.FormatCommand("release", id)}
	case CodeRejected:
		return []string{"No machine was created for this lease. Correct the cause and apply again; the lease ID can still be used."}
	case CodePoolNotFilled:
		return append(formatLogTail(e), "A machine that does not become ready is deleted. Correct the cause and apply again.")
	case CodeQuota:
		return []string{"No machine was created, and no lease ID was retired. Release a lease, raise max_leases, " +
			"or raise timeouts.create to wait longer. To list the project's leases:", a.FormatCommand("list")}
	case CodeNotReady:
		return a.adviseBackend(e, "The machine is retained.", "Apply again to resume it, or destroy to delete it.")
	case CodeNotReleased:
		return a.adviseBackend(e, "The lease is retained and its machine may still exist.", "Destroy again to resume.")
	case CodeBackend:
		return a.adviseBackend(e, "Nothing was concluded about the machine.", "Retry when the backend responds.")
	case CodeBackendError:
		return a.adviseBackend(e, "The machine is retained.", "A retry will not resolve this error: correct its cause first.")
	case CodeLedger:
		return []string{"No machine is created or deleted unless the ledger has recorded it first. " +
			"Check that the ledger is reachable and writable, or select another with CRABBOX_LEDGER, then run again to resume. " +
			"To check it:", a.FormatCommand("doctor")}
	case CodeInterrupted:
		return []string{"Run it again to resume."}
	case CodeNotFound:
		sourceNote := ""
		if a.Source != "" {
			sourceNote = "The ledger that was read is " + SanitizeText(a.Source) + ". CRABBOX_LEDGER selects another. "
		}
		return []string{sourceNote + "To list the project's leases:", a.FormatCommand("list", "--all")}
	default:
		return nil
	}
}

// formatLogTail formats the machine's last lines, prefixed so that none can be parsed as a command.
func formatLogTail(e *Error) []string {
	if e.LogTail == "" {
		return nil
	}
	lines := strings.Split(e.LogTail, "\n")
	for i, line := range lines {
		lines[i] = "  | " + SanitizeText(line)
	}
	return []string{"The end of its log:", strings.Join(lines, "\n")}
}

func adviseExited(e *Error) []string {
	nextStep := "This lease never runs its command again: correct the cause and set a new lease_id, or destroy to delete the machine."
	oneShotAdvice := "set wait_for_ready = false and apply again."
	if e.Name != "" {
		nextStep = "Correct the cause and apply again, or destroy to delete the machine."
		oneShotAdvice = "set wait_for_ready = false and keep_running = false, so that no apply starts it again. " +
			"Run `untaint` first to retain this machine."
	}
	return append(formatLogTail(e), "The machine is retained. "+nextStep+" An image whose default command is a shell exits immediately: "+
		`set command, for example to ["sleep", "infinity"]. If the command is expected to exit, `+oneShotAdvice)
}

// adviseNamed returns the advice that differs for a named lease, which has no ID for the user to change.
func (a Advisor) adviseNamed(e *Error) []string {
	switch {
	case e.Name == "":
	case e.AdoptionFailed && e.Code != CodeConflict && e.Code != CodeLedger:
		return a.adviseBackend(e, "The machine is retained, and its lease retains its earlier holder.",
			"Correct the cause and apply again to adopt it. Until then a destroy of this resource does not delete it.")
	case e.Reason == OwnerMismatch:
		return adviseOwner("name", string(e.Name))
	case e.Reason == NameInUse:
		return append([]string{"This step did not modify that lease's machine. Use another name, or set if_exists: " +
			`"adopt" adopts a lease with the same settings, and "replace" also deletes one with different settings. Or end that lease first:`,
			a.FormatCommand("release", string(e.LeaseID))}, adviseEnv(e)...)
	case e.Reason == Retired, e.Reason == PastDeadline:
		return []string{"A lease that has ended cannot be resumed. The next apply creates a new machine for the name."}
	case e.Reason == UnrecordedMachine && e.Remedy == RemedyImport:
		return []string{"This step did not modify that machine. If it belongs to another user, use their ledger or another name. " +
			"If you own it, import it into this ledger, and the next apply follows if_exists:", a.FormatCommand("import", e.ImportID, "--yes")}
	case e.Code == CodeRejected:
		return []string{"No machine was created. Correct the cause and apply again."}
	case e.Code == CodeUncertain && e.Remedy == "":
		return []string{"The lease is retained, because its machine may exist. Apply again to end it and create another, or run destroy."}
	case e.Code == CodeNotReady:
		return a.adviseBackend(e, "The machine is retained.",
			"Apply again, or destroy to delete it. If the resource is tainted, apply replaces the machine unless you run `untaint`.")
	}
	return nil
}

// adviseBackend returns the outcome of a failed backend call, followed by the remedy for its cause.
func (a Advisor) adviseBackend(e *Error, outcome, retry string) []string {
	if errors.Is(e.Err, ErrDenied) {
		return []string{outcome + " The backend refused the credential: correct it, or grant the missing permission, and run again."}
	}
	if errors.Is(e.Err, ErrUnreachable) && e.LeaseID != "" && e.Code != CodeNotReady {
		return []string{outcome + " " + retry + " If the backend is permanently unavailable, retire the lease with clean-up unverified:",
			a.FormatCommand("forget", string(e.LeaseID))}
	}
	return []string{outcome + " " + retry}
}

func adviseOwner(attribute, reference string) []string {
	return []string{"Nothing was changed. Use another " + attribute + `, set the same "owner" in both provider blocks, ` +
		"or import the lease. ADDRESS is the resource's address, and OpenTofu accepts the same arguments:",
		"  " + shellescape.QuoteCommand([]string{"terraform", "import", "ADDRESS", reference})}
}

const immutableIntentAdvice = "A lease's machine cannot be changed. Restore the configuration, or set a new lease_id to replace the machine."

func adviseEnv(e *Error) []string {
	if !e.EnvChanged {
		return nil
	}
	return []string{"For new leases, put a value that differs between runs, such as a runner token, in env_wo. " +
		"It is never compared, so a retry resumes."}
}

func (a Advisor) adviseConflict(e *Error) []string {
	id := string(e.LeaseID)
	var advice []string
	switch e.Reason {
	case IntentChanged:
		advice = append([]string{immutableIntentAdvice}, adviseEnv(e)...)
		if e.EnvChanged { // state may be lost, and then destroy does not reach the machine
			advice = append(advice, "If the earlier value is lost, end the lease, which deletes its machine and retires its ID:",
				a.FormatCommand("release", id))
		}
		return advice
	case ScopeChanged:
		advice = []string{"If the settings specify the wrong installation, correct them."}
	case Retired, PastDeadline:
		advice = []string{"Set a new lease_id to create a new machine."}
	case OwnerMismatch:
		return adviseOwner("lease_id", id)
	case IDInUse:
		advice = []string{`Use another lease_id, or set if_exists = "adopt" to adopt the lease.`}
	case UnrecordedMachine:
		advice = []string{"If the machine belongs to another user, use their ledger or another lease_id."}
	default:
	}
	switch e.Remedy {
	case RemedyImport:
		return append(advice, "If you own it, import it into this ledger, and the next apply adopts it:",
			a.FormatCommand("import", e.ImportID, "--yes"))
	case RemedyRebind:
		return append(advice, "The machine still carries the lease's marker, as it does after a snapshot rollback, "+
			"a restore or a new CA. To accept it as the lease's own:", a.FormatCommand("rebind", id))
	case RemedyRelease:
		return append(advice, "To end the lease, deleting its own machine and no other:", a.FormatCommand("release", id))
	case RemedyForget:
		return append(advice, "If the lease's machine no longer exists, retire the lease without modifying any machine:",
			a.FormatCommand("forget", id))
	default:
	}
	if e.Reason == IdentityMismatch || e.Reason == StillVisible {
		return []string{"To display the lease's record:", a.FormatCommand("show", id)}
	}
	return advice
}

// FormatCommand returns an operator command, indented, as it can be pasted into a shell.
func (a Advisor) FormatCommand(args ...string) string {
	line := append([]string{cmp.Or(a.Executable, Program)}, args...)
	if a.Ledger != "" {
		line = append(line, "--ledger", a.Ledger)
	}
	if a.Project != "" {
		line = append(line, "--project", a.Project)
	}
	return "  " + shellescape.QuoteCommand(line)
}

// SanitizeText sanitizes text for one line of a terminal: the result can start no new line and no escape
// sequence, and cannot reorder adjacent text.
func SanitizeText(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return ' '
	}, text)
}
