package ledger

import (
	"context"
	"database/sql"
	"errors"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
)

// selectLedgerInfo selects the first ledger that the role is configured to use. PostgreSQL silently skips a
// schema that the role has no USAGE privilege on, so this reads search_path itself. With the default path, a
// grant on a ledger in another schema also matches.
//
// It queries the catalog, as to_regclass reads a cache that an advisory lock does not refresh.
const selectLedgerInfo = `WITH path AS (
		SELECT replace(coalesce(replace(m[1], '""', '"'), lower(m[2])), '$user', current_user) AS name, position_in_path
		FROM regexp_matches(current_setting('search_path'), '"((?:[^"]|"")*)"|([^,[:space:]]+)', 'g')
			WITH ORDINALITY AS entry (m, position_in_path))
	SELECT quote_ident(n.nspname), quote_ident(current_user), path.position_in_path IS NOT NULL, has_schema_privilege(n.oid, 'USAGE'),
		coalesce(row_security_active(c.oid), false) AND NOT EXISTS (SELECT FROM pg_catalog.pg_policy WHERE polrelid = c.oid),
		quote_ident(pg_get_userbyid(c.relowner)), pg_has_role(c.relowner, 'USAGE')
	FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
		LEFT JOIN path ON path.name = n.nspname
	WHERE c.relname IN ('crabbox_format', 'crabbox_leases') AND c.relkind IN ('r', 'p') AND (path.position_in_path IS NOT NULL
		OR current_setting('search_path') = '"$user", public'
			AND has_table_privilege(c.oid, 'SELECT') AND NOT pg_has_role(c.relowner, 'USAGE'))
	ORDER BY path.position_in_path NULLS LAST, c.relname DESC LIMIT 1`

// ledgerInfo is a ledger's catalog metadata.
type ledgerInfo struct {
	// version is 0 for a database with no ledger in it.
	version       int
	schema, owner string
	isOwner       bool
}

// inspectLedger refuses a ledger that exists but is hidden from the role, and so would read as empty.
func (postgres) inspectLedger(ctx context.Context, q querier) (info ledgerInfo, err error) {
	var role string
	var onPath, usable, rowsHidden bool
	err = q.QueryRowContext(ctx, selectLedgerInfo).Scan(&info.schema, &role, &onPath, &usable, &rowsHidden, &info.owner, &info.isOwner)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return info, checkSearchPath(ctx, q)
	case err != nil:
		return info, err
	case !onPath:
		return info, newPermanentError("the role has a grant on the ledger in the schema %s, which is not on its search_path. "+
			"Add search_path=%[1]s to the URL, or search_path=public for a separate ledger", info.schema)
	case !usable:
		return info, newPermanentError("the role may not use the ledger's schema. As the schema's owner, run: "+
			"GRANT USAGE ON SCHEMA %s TO %s", info.schema, role)
	case rowsHidden:
		return info, newPermanentError("row-level security with no policy hides every lease from the role. As the owner, run: "+
			"ALTER TABLE %s.crabbox_leases DISABLE ROW LEVEL SECURITY", info.schema)
	}
	info.version, err = readFormat(ctx, q)
	return info, err
}

// checkSearchPath refuses a session in which no ledger can be found, regardless of the database's contents.
func checkSearchPath(ctx context.Context, q querier) error {
	var isEmpty bool
	if err := q.QueryRowContext(ctx, "SELECT current_schema() IS NULL").Scan(&isEmpty); err != nil || !isEmpty {
		return err
	}
	return newPermanentError("the session's search_path contains no usable schema. pg_restore or pg_dump through PgBouncer " +
		"clears it on pooled connections: run RECONNECT on PgBouncer's console")
}

// copyGrants copies the owner and the grants of crabbox_leases to the tables of format 3. Of those, crabbox_projects
// is granted only SELECT, so that a runner cannot change its own limits.
const copyGrants = `DO $$
DECLARE
	tables text[] := ARRAY['crabbox_attempts', 'crabbox_names', 'crabbox_slots', 'crabbox_pools', 'crabbox_projects'];
	statement text;
BEGIN
	FOR statement IN
		SELECT format('ALTER TABLE %I OWNER TO %s', name, relowner::regrole)
		FROM pg_catalog.pg_class, unnest(tables) AS name WHERE oid = 'crabbox_leases'::regclass
		UNION ALL
		SELECT format('GRANT %s ON %I TO %s%s', privilege_type, name,
			CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END)
		FROM pg_catalog.pg_class, aclexplode(relacl), unnest(tables) AS name
		WHERE oid = 'crabbox_leases'::regclass AND grantee <> relowner AND (name <> 'crabbox_projects' OR privilege_type = 'SELECT')
	LOOP
		EXECUTE statement;
	END LOOP;
END $$`

// revokePolicyGrants removes the write access that ALTER DEFAULT PRIVILEGES grants on a new crabbox_projects.
const revokePolicyGrants = `DO $$
DECLARE statement text;
BEGIN
	FOR statement IN
		SELECT format('REVOKE %s ON crabbox_projects FROM %s', privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
		FROM pg_catalog.pg_class, aclexplode(relacl) WHERE oid = 'crabbox_projects'::regclass AND grantee <> relowner AND privilege_type <> 'SELECT'
	LOOP
		EXECUTE statement;
	END LOOP;
END $$`

// extendGrants runs [copyGrants] if the role owns the ledger, for grants that were added after the migration.
func (p postgres) extendGrants(ctx context.Context, db *sql.DB) error {
	info, err := p.inspectLedger(ctx, db)
	if err == nil && info.isOwner {
		_, err = db.ExecContext(ctx, copyGrants)
	}
	return err
}

// checkMigratable refuses an older ledger whose tables the role may not alter.
func (info ledgerInfo) checkMigratable() error {
	if info.version == 0 || info.version == Format || info.isOwner {
		return nil
	}
	return newPermanentError("it has format %d, and only its owner, %s, can migrate it to format %d. "+
		"Run `%s migrate` with that role in %s. The other roles require no new grant",
		info.version, info.owner, Format, diagnostic.Program, EnvVar)
}
