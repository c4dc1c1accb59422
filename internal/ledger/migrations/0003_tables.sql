-- Restoring the backup of an earlier format leaves these tables behind. They have no foreign keys,
-- which would make that restore fail.
DROP TABLE IF EXISTS crabbox_attempts;
DROP TABLE IF EXISTS crabbox_names;
DROP TABLE IF EXISTS crabbox_projects;
DROP TABLE IF EXISTS crabbox_slots;
DROP TABLE IF EXISTS crabbox_pools;

-- Position 0 is a lease's current attempt. Positions 1 to crabbox_leases.rejected_count are its rejected
-- ones, oldest first. is_open repeats the lease's phase, for the unique indexes.
CREATE TABLE crabbox_attempts (
    lease_id       TEXT   NOT NULL,
    position       BIGINT NOT NULL,
    is_open        BIGINT NOT NULL,
    kind           TEXT   NOT NULL,
    fingerprint    TEXT   NOT NULL,
    intent         TEXT   NOT NULL,
    scope          TEXT   NOT NULL,
    scope_details  TEXT   NOT NULL,
    location       TEXT   NOT NULL,
    address        TEXT   NOT NULL,
    nonce          TEXT   NOT NULL,
    submitted_at   BIGINT NOT NULL,
    settle_time    BIGINT NOT NULL,
    deadline       BIGINT NOT NULL,
    operation_id   TEXT   NOT NULL,
    error_response TEXT   NOT NULL,
    collided       BIGINT NOT NULL,
    identity       TEXT   NOT NULL,
    native_expiry  BIGINT NOT NULL,
    PRIMARY KEY (lease_id, position)
);
INSERT INTO crabbox_attempts
SELECT id, 0, CASE WHEN phase IN ('released', 'rejected') THEN 0 ELSE 1 END, kind, fingerprint, intent, scope, scope_details,
    location, address, nonce, submitted_at, settle, deadline, receipt, refusal, collided, identity,
    CASE WHEN kind IN ('agent_sandbox', 'daytona') AND identity <> 'null' THEN 1 ELSE 0 END
FROM crabbox_leases;
CREATE UNIQUE INDEX crabbox_attempts_open ON crabbox_attempts (scope, address) WHERE is_open = 1;
CREATE INDEX crabbox_attempts_address ON crabbox_attempts (address);

-- The default project is the empty string.
CREATE TABLE crabbox_names (
    lease_id  TEXT   NOT NULL PRIMARY KEY,
    is_open   BIGINT NOT NULL,
    project   TEXT   NOT NULL,
    name      TEXT   NOT NULL,
    displaced BIGINT NOT NULL
);
INSERT INTO crabbox_names
SELECT id, CASE WHEN phase IN ('released', 'rejected') THEN 0 ELSE 1 END, '', name, displaced FROM crabbox_leases WHERE name <> '';
CREATE UNIQUE INDEX crabbox_names_open ON crabbox_names (project, name) WHERE is_open = 1 AND displaced = 0;
CREATE INDEX crabbox_names_name ON crabbox_names (name);

CREATE TABLE crabbox_projects (
    name        TEXT   NOT NULL PRIMARY KEY,
    owner       TEXT   NOT NULL,
    holder      TEXT   NOT NULL,
    max_leases  TEXT   NOT NULL,
    default_ttl BIGINT NOT NULL,
    max_ttl     BIGINT NOT NULL
);

-- The queue for max_leases. lease_id is the latest lease that the request has submitted.
CREATE TABLE crabbox_slots (
    project      TEXT   NOT NULL,
    slot_key     TEXT   NOT NULL,
    requested_at BIGINT NOT NULL,
    expires_at   BIGINT NOT NULL,
    replaces     TEXT   NOT NULL,
    lease_id     TEXT   NOT NULL DEFAULT '',
    PRIMARY KEY (project, slot_key)
);
CREATE INDEX crabbox_slots_expiry ON crabbox_slots (project, expires_at);

CREATE TABLE crabbox_pools (
    project       TEXT   NOT NULL,
    name          TEXT   NOT NULL,
    owner         TEXT   NOT NULL,
    holder        TEXT   NOT NULL,
    deleted       BIGINT NOT NULL,
    size          BIGINT NOT NULL,
    kind          TEXT   NOT NULL,
    spec          TEXT   NOT NULL,
    fingerprint   TEXT   NOT NULL,
    scope         TEXT   NOT NULL,
    wait_for      TEXT   NOT NULL,
    max_age       BIGINT NOT NULL,
    timeout       BIGINT NOT NULL,
    failure_count BIGINT NOT NULL,
    last_error    TEXT   NOT NULL,
    retry_at      BIGINT NOT NULL,
    PRIMARY KEY (project, name)
);

ALTER TABLE crabbox_leases RENAME COLUMN doubt TO unprovable_reason;
ALTER TABLE crabbox_leases ADD COLUMN project TEXT NOT NULL DEFAULT '';
ALTER TABLE crabbox_leases ADD COLUMN rejected_count BIGINT NOT NULL DEFAULT 0;
ALTER TABLE crabbox_leases ADD COLUMN grace_period BIGINT NOT NULL DEFAULT 0;
ALTER TABLE crabbox_leases ADD COLUMN settings_revision BIGINT NOT NULL DEFAULT 0;
ALTER TABLE crabbox_leases ADD COLUMN deadline_revision BIGINT NOT NULL DEFAULT 0;
ALTER TABLE crabbox_leases ADD COLUMN stop_pending BIGINT NOT NULL DEFAULT 0;
ALTER TABLE crabbox_leases ADD COLUMN stopped_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE crabbox_leases ADD COLUMN owner TEXT NOT NULL DEFAULT '{}';
ALTER TABLE crabbox_leases ADD COLUMN imported BIGINT NOT NULL DEFAULT 0;
ALTER TABLE crabbox_leases ADD COLUMN pool TEXT NOT NULL DEFAULT '';
ALTER TABLE crabbox_leases ADD COLUMN probe_pending BIGINT NOT NULL DEFAULT 0;

-- The default grace period, 24 hours.
UPDATE crabbox_leases SET grace_period = 86400000000 WHERE name <> '' AND kind NOT IN ('agent_sandbox', 'daytona');
-- An earlier format recorded an import only in the history.
UPDATE crabbox_leases SET imported = 1 WHERE phase = 'bound'
    AND EXISTS (SELECT 1 FROM crabbox_history h WHERE h.lease_id = id AND h.note LIKE 'imported from its marker%');

ALTER TABLE crabbox_history ADD COLUMN event TEXT NOT NULL DEFAULT '';
ALTER TABLE crabbox_history ADD COLUMN cause TEXT NOT NULL DEFAULT '';
ALTER TABLE crabbox_history ADD COLUMN comment TEXT NOT NULL DEFAULT '';
ALTER TABLE crabbox_history ADD COLUMN owner TEXT NOT NULL DEFAULT '{}';
CREATE INDEX crabbox_history_at ON crabbox_history (at, lease_id, revision);
