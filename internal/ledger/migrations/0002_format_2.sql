-- Columns and indexes only: a new table would need new grants on PostgreSQL.
ALTER TABLE crabbox_leases ADD COLUMN scope_details TEXT NOT NULL DEFAULT 'null';
ALTER TABLE crabbox_leases ADD COLUMN leftovers TEXT NOT NULL DEFAULT 'null';
ALTER TABLE crabbox_leases ADD COLUMN refusal TEXT NOT NULL DEFAULT '';
ALTER TABLE crabbox_leases ADD COLUMN collided BIGINT NOT NULL DEFAULT 0;
ALTER TABLE crabbox_leases ADD COLUMN rejected_attempts TEXT NOT NULL DEFAULT 'null';

CREATE INDEX crabbox_leases_doubtful ON crabbox_leases (released_at)
    WHERE reason IN ('vanished', 'never_observed') OR rejected_attempts <> 'null';

ALTER TABLE crabbox_leases ADD COLUMN name TEXT NOT NULL DEFAULT '';
ALTER TABLE crabbox_leases ADD COLUMN displaced BIGINT NOT NULL DEFAULT 0;
ALTER TABLE crabbox_leases ADD COLUMN labels TEXT NOT NULL DEFAULT 'null';
ALTER TABLE crabbox_leases ADD COLUMN ttl BIGINT NOT NULL DEFAULT 0;
ALTER TABLE crabbox_leases ADD COLUMN renewed_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE crabbox_leases ADD COLUMN renewal_pending BIGINT NOT NULL DEFAULT 0;

CREATE UNIQUE INDEX crabbox_leases_claim ON crabbox_leases (name)
    WHERE name <> '' AND displaced = 0 AND phase NOT IN ('released', 'rejected');
CREATE INDEX crabbox_leases_name ON crabbox_leases (name, submitted_at) WHERE name <> '';

ALTER TABLE crabbox_history ADD COLUMN actor_ci_user TEXT NOT NULL DEFAULT '';
