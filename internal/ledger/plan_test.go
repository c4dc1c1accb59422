package ledger

import (
	"regexp"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestQueries_UseIndexes(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		l := openLedger(t, source)
		const series = "WITH RECURSIVE series (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < 5000) "
		executeSQL(t, l, series+`INSERT INTO crabbox_leases (id, revision, phase, acquired_at, released_at, reason, holder, superseded)
			SELECT 'id' || n, 1, CASE n % 500 WHEN 0 THEN 'acquired' WHEN 1 THEN 'rejected' ELSE 'released' END, 0, 0,
				CASE n % 500 WHEN 2 THEN 'never_observed' ELSE 'destroyed' END, '', 'null' FROM series`)
		executeSQL(t, l, series+`INSERT INTO crabbox_attempts SELECT 'id' || n, 0, CASE n % 500 WHEN 0 THEN 1 ELSE 0 END,
			'docker', '', 'null', 'here', 'null', '', 'a' || n, '', n, 0, 0, '', '', 0, 'null', 0 FROM series`)
		executeSQL(t, l, series+"INSERT INTO crabbox_names SELECT 'id' || n, CASE n % 500 WHEN 0 THEN 1 ELSE 0 END, '', 'name' || n, 0 FROM series")
		executeSQL(t, l, series+`INSERT INTO crabbox_history (lease_id, revision, at, phase, note, actor_user, actor_host, actor_run)
			SELECT 'id' || n, 1, n, '', '', '', '', '' FROM series`)
		explain, columns := "EXPLAIN QUERY PLAN ", func(step *string) []any { return []any{new(int), new(int), new(int), step} }
		if l.source.IsShared() {
			executeSQL(t, l, "ANALYZE") // normally run by autovacuum, which SQLite does not have
			explain, columns = "EXPLAIN ", func(step *string) []any { return []any{step} }
		}
		type planCase struct {
			statement, index string
			args             []any
		}
		newPlanCase := func(filter interface{ buildQuery() (string, parameters) }, index string) planCase {
			statement, args := filter.buildQuery()
			return planCase{statement, index, args}
		}
		project, lastRecord := new(lease.DefaultProject), &HistoryRecord{"id7", engine.HistoryEntry{At: time.UnixMicro(4000)}}
		for _, testCase := range []planCase{
			{selectByID, "crabbox_leases_pkey|autoindex_crabbox_leases_1", []any{"id7"}},
			{selectAddressUse, "crabbox_attempts_address", []any{"a7", "here"}},
			{selectLeases(conditionBySelection[engine.OpenLeases]), "crabbox_leases_open", nil},
			{selectLeases(conditionBySelection[engine.RejectedLeases]), "crabbox_leases_rejected", nil},
			{selectAssignedAddresses, "crabbox_attempts_open", []any{"here"}},
			{selectOpenInScope, "crabbox_attempts_open", []any{"here"}},
			{selectOpenByReference, "crabbox_attempts_open", []any{"", "a7", "a7", `%"a7"%`}},
			{selectCurrentByName, "crabbox_names_name", []any{"", "a"}},
			newPlanCase(Filter{Selection: engine.AllLeases, Project: project, Name: "a"}, "crabbox_names_name"),
			newPlanCase(Filter{Selection: engine.OpenLeases, Project: project, Name: "a", IsPrefix: true}, "crabbox_leases_open"),
			newPlanCase(HistoryFilter{Since: time.UnixMicro(4900), Project: project}, "crabbox_history_at"),
			newPlanCase(HistoryFilter{After: lastRecord}, `crabbox_history_at \(at>\? AND \(at,|Index Cond: .*ROW\(at,`),
			newPlanCase(HistoryFilter{IDs: []lease.ID{"id7", "id8"}, After: lastRecord, Project: project}, "crabbox_history_pkey|autoindex_crabbox_history_1"),
			{selectSitesWithPossibleOrphans, "crabbox_leases_orphans", []any{1}},
		} {
			steps, err := queryRows(t.Context(), l, columns, explain+testCase.statement, testCase.args...)
			env.Must(t, err)
			var plan string
			for _, step := range steps {
				plan += *step + "\n"
			}
			if !regexp.MustCompile(testCase.index).MatchString(plan) {
				t.Errorf("%s\ndoes not use %s:\n%s", testCase.statement, testCase.index, plan)
			}
		}
	})
}
