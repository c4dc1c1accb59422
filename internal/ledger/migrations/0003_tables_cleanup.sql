-- Runs once the rejected attempts have been copied to crabbox_attempts.
DROP INDEX crabbox_leases_open;
DROP INDEX crabbox_leases_address;
DROP INDEX crabbox_leases_rejected;
DROP INDEX crabbox_leases_unobserved;
DROP INDEX crabbox_leases_doubtful;
DROP INDEX crabbox_leases_claim;
DROP INDEX crabbox_leases_name;

ALTER TABLE crabbox_leases DROP COLUMN intent;
ALTER TABLE crabbox_leases DROP COLUMN rejected_attempts;
ALTER TABLE crabbox_leases DROP COLUMN kind;
ALTER TABLE crabbox_leases DROP COLUMN fingerprint;
ALTER TABLE crabbox_leases DROP COLUMN scope;
ALTER TABLE crabbox_leases DROP COLUMN scope_details;
ALTER TABLE crabbox_leases DROP COLUMN location;
ALTER TABLE crabbox_leases DROP COLUMN address;
ALTER TABLE crabbox_leases DROP COLUMN nonce;
ALTER TABLE crabbox_leases DROP COLUMN submitted_at;
ALTER TABLE crabbox_leases DROP COLUMN settle;
ALTER TABLE crabbox_leases DROP COLUMN deadline;
ALTER TABLE crabbox_leases DROP COLUMN receipt;
ALTER TABLE crabbox_leases DROP COLUMN refusal;
ALTER TABLE crabbox_leases DROP COLUMN collided;
ALTER TABLE crabbox_leases DROP COLUMN identity;
ALTER TABLE crabbox_leases DROP COLUMN name;
ALTER TABLE crabbox_leases DROP COLUMN displaced;

CREATE INDEX crabbox_leases_open ON crabbox_leases (project, pool) WHERE phase NOT IN ('released', 'rejected');
CREATE INDEX crabbox_leases_rejected ON crabbox_leases (project) WHERE phase = 'rejected';
CREATE INDEX crabbox_leases_orphans ON crabbox_leases (released_at) WHERE reason IN ('vanished', 'never_observed') OR rejected_count > 0;
