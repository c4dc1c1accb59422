-- Times and durations are microseconds, and 0 means unset. The SQL is common to both engines.
CREATE TABLE crabbox_leases (
    id           TEXT   NOT NULL PRIMARY KEY,
    revision     BIGINT NOT NULL,
    phase        TEXT   NOT NULL CHECK (phase IN ('submitted', 'rejected', 'bound', 'acquired', 'releasing', 'released')),
    kind         TEXT   NOT NULL,
    fingerprint  TEXT   NOT NULL,
    intent       TEXT   NOT NULL,
    scope        TEXT   NOT NULL,
    location     TEXT   NOT NULL,
    address      TEXT   NOT NULL,
    nonce        TEXT   NOT NULL,
    receipt      TEXT   NOT NULL,
    identity     TEXT   NOT NULL,
    submitted_at BIGINT NOT NULL,
    settle       BIGINT NOT NULL,
    deadline     BIGINT NOT NULL,
    acquired_at  BIGINT NOT NULL,
    released_at  BIGINT NOT NULL,
    reason       TEXT   NOT NULL,
    doubt        TEXT   NOT NULL DEFAULT '',
    holder       TEXT   NOT NULL,
    superseded   TEXT   NOT NULL
);

CREATE UNIQUE INDEX crabbox_leases_open ON crabbox_leases (scope, address)
    WHERE phase NOT IN ('released', 'rejected');
CREATE INDEX crabbox_leases_address ON crabbox_leases (address);
CREATE INDEX crabbox_leases_rejected ON crabbox_leases (submitted_at) WHERE phase = 'rejected';
CREATE INDEX crabbox_leases_unobserved ON crabbox_leases (submitted_at) WHERE reason = 'never_observed';

CREATE TABLE crabbox_history (
    lease_id   TEXT   NOT NULL REFERENCES crabbox_leases (id),
    revision   BIGINT NOT NULL,
    at         BIGINT NOT NULL,
    phase      TEXT   NOT NULL,
    note       TEXT   NOT NULL,
    actor_user TEXT   NOT NULL,
    actor_host TEXT   NOT NULL,
    actor_run  TEXT   NOT NULL,
    PRIMARY KEY (lease_id, revision)
);
