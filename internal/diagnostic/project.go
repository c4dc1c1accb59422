package diagnostic

import (
	"errors"
	"fmt"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// The codes of projects and pools.
const (
	// CodeQuota: the project is at max_leases, and nothing was recorded or created.
	CodeQuota Code = "quota_exceeded"
	// CodePolicyDenied: the ledger's role may not change a policy.
	CodePolicyDenied Code = "policy_denied"
	// CodeOwnerMismatch: another stack manages the policy or the pool.
	CodeOwnerMismatch Code = "owner_mismatch"
	// CodePoolNotFound: from_pool matches no pool of the project.
	CodePoolNotFound Code = "pool_not_found"
	// CodePoolNotFilled: a pool's machine could not be created, or did not become ready.
	CodePoolNotFilled Code = "pool_not_filled"
	// CodePoolFailing warns of a pool whose creates fail.
	CodePoolFailing Code = "pool_refill_failing"
	// CodeOtherProject warns of a lease in state that is not in the provider's project.
	CodeOtherProject Code = "project_mismatch"
)

// NewPolicyDeniedError is the error of a role that may only read policies.
func NewPolicyDeniedError(project lease.Project, cause error) *Error {
	return &Error{Code: CodePolicyDenied, Err: fmt.Errorf("the policy of the project %q was not changed; "+
		"apply crabbox_project with the role that owns the ledger's tables: %w", project, cause)}
}

// NewOwnerMismatchError refuses to create a policy or a pool that another stack manages.
func NewOwnerMismatchError(noun, name string, recorded, caller lease.Owner) *Error {
	return &Error{Code: CodeOwnerMismatch, ImportID: name, Err: fmt.Errorf(
		"the %s %q is managed by %s, and this run's owner is %s. Nothing was changed. Use another name, or import it", noun, name, recorded, caller)}
}

// NewRetainedForSuccessorWarning reports that a destroy has not deleted a policy or a pool that a later object has created again.
func NewRetainedForSuccessorWarning(noun, name string) Warning {
	return newWarning(CodeSuperseded, name, "The "+noun+" was not deleted, because a later Terraform object manages it.")
}

// NewPoolMissingWarning reports that the ledger lacks a pool that is in state.
func (a Advisor) NewPoolMissingWarning(pool lease.Pool) Warning {
	return newWarning(CodePoolNotFound, pool.Name, "This ledger has never had the pool, so it is removed from state. If the ledger is incorrect, "+
		"do not apply this plan. If it was lost, the pool's idle machines still exist. To list them:", a.FormatCommand("reap", "--dry-run"))
}

// NewPoolNotFoundError is the error of a pool that does not exist.
func NewPoolNotFoundError(pool lease.Pool) *Error {
	return &Error{Code: CodePoolNotFound, Err: fmt.Errorf("the project %q has no pool %q in this ledger. "+
		"Apply its crabbox_pool first, with the same ledger and project", pool.Project, pool.Name)}
}

// NewPoolInOtherScopeError refuses a run whose backend settings do not reach a pool's machines.
func NewPoolInOtherScopeError(pool lease.Pool, reached lease.Scope) *Error {
	return NewConflictError("", ScopeChanged, "", "the pool %q is in the installation %s, but the %s settings reach %s", pool.Name, pool.Scope, pool.Kind, reached)
}

// NewPoolNotFilledError assigns its code to the failure of a pool's apply, or returns nil if there was none.
func NewPoolNotFilledError(pool lease.Pool, cause error) error {
	if cause == nil || errors.Is(cause, ErrInterrupted) || HasCode(cause, CodeQuota) || HasCode(cause, CodeLedger) {
		return cause
	}
	return &Error{Code: CodePoolNotFilled, Name: lease.Name(pool.Name), Err: cause, LogTail: WithCode("", CodePoolNotFilled, cause).LogTail}
}

// NewPoolFailingWarning reports that a pool's latest creates have failed.
func NewPoolFailingWarning(pool lease.Pool) Warning {
	return newWarning(CodePoolFailing, pool.Name, fmt.Sprintf("Refills have failed %d consecutive times, and the next is due at %s. The last error:",
		pool.FailureCount, pool.RetryAt.UTC().Format(time.RFC3339)), SanitizeText(pool.LastError))
}

// NewInOtherProjectWarning reports that a change of the provider's project has not moved a lease.
func NewInOtherProjectWarning(l lease.Lease, configured lease.Project) Warning {
	return newWarning(CodeOtherProject, l.ID, fmt.Sprintf("The lease is in the project %q, and the provider's project is %q. "+
		"The lease remains in its project, under that project's limits. A replacement is created in %[2]q.", l.Project, configured))
}
