package ledger

import (
	"context"
	"database/sql"
	"fmt"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func newPolicyRow(p *lease.Policy) row {
	return row{
		{"name", bindText(&p.Project)}, {"owner", bindJSON(&p.Owner)}, {"holder", bindText(&p.Holder)},
		{"max_leases", bindJSON(&p.MaxLeases)}, {"default_ttl", bindDuration(&p.DefaultTTL)}, {"max_ttl", bindDuration(&p.MaxTTL)},
	}
}

func listPolicyFields(p *lease.Policy) []any { return newPolicyRow(p).listFields() }

var (
	selectPolicies = "SELECT " + newPolicyRow(new(lease.Policy)).listNames("") + " FROM crabbox_projects"
	upsertPolicy   = newPolicyRow(new(lease.Policy)).buildUpsert("crabbox_projects", 1)
)

// GetPolicy implements [engine.Ledger].
func (l *Ledger) GetPolicy(ctx context.Context, project lease.Project) (policy lease.Policy, err error) {
	err = l.runQueries(ctx, func(ctx context.Context, q querier) (err error) {
		policy, err = readPolicy(ctx, q, project)
		return err
	})
	return policy, err
}

func readPolicy(ctx context.Context, q querier, project lease.Project) (lease.Policy, error) {
	policies, err := scanRows(ctx, q, listPolicyFields, selectPolicies+" WHERE name = $1", string(project))
	if len(policies) == 0 {
		return lease.Policy{Project: project}, err
	}
	return *policies[0], err
}

// ListPolicies returns the policies that are defined, ordered by project.
func (l *Ledger) ListPolicies(ctx context.Context) (policies []lease.Policy, _ error) {
	rows, err := queryRows(ctx, l, listPolicyFields, selectPolicies+" ORDER BY name")
	for _, policy := range rows {
		policies = append(policies, *policy)
	}
	return policies, err
}

// UpdatePolicy stores the policy as modified by update, unless that returns an error. A policy with no owner is
// deleted. It changes no lease.
func (l *Ledger) UpdatePolicy(ctx context.Context, project lease.Project, update func(*lease.Policy) error) (policy lease.Policy, err error) {
	err = l.runProjectTransaction(ctx, project, func(ctx context.Context, tx *sql.Tx) (err error) {
		if policy, err = readPolicy(ctx, tx, project); err != nil {
			return err
		}
		if err := update(&policy); err != nil {
			return refusedError{err}
		}
		if policy.IsDefined() {
			_, err = tx.ExecContext(ctx, upsertPolicy, listPolicyFields(&policy)...)
		} else {
			_, err = tx.ExecContext(ctx, "DELETE FROM crabbox_projects WHERE name = $1", string(project))
		}
		if hasSQLState(err, codeInsufficientPrivilege) {
			return refusedError{diagnostic.NewPolicyDeniedError(project, engine.MarkDenied(fmt.Errorf("ledger %s: %w", l.source, err)))}
		}
		return err
	})
	return policy, err
}

// runProjectTransaction runs a transaction that excludes other transactions that check or change the project's limits.
func (l *Ledger) runProjectTransaction(ctx context.Context, project lease.Project, operation func(context.Context, *sql.Tx) error) error {
	return l.runWriteTransaction(ctx, func(ctx context.Context, tx *sql.Tx) error {
		if err := l.lockProject(ctx, tx, project); err != nil {
			return err
		}
		return operation(ctx, tx)
	})
}

func (l *Ledger) lockProject(ctx context.Context, tx *sql.Tx, project lease.Project) error {
	return l.dialect.acquireLock(ctx, tx, "project "+string(project))
}
