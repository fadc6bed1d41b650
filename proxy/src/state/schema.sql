CREATE TABLE meta (name text PRIMARY KEY, value text NOT NULL);
INSERT INTO meta VALUES ('format', '1');

-- One row. Its lock puts changes of tier in order, so a replica asks only for those after its own.
CREATE TABLE revision (number bigint NOT NULL);
INSERT INTO revision VALUES (0);

CREATE TABLE tiers (
    agent text NOT NULL,
    end_user text NOT NULL,
    tier text NOT NULL,
    reason text NOT NULL,
    changed_by text NOT NULL,
    changed_at bigint NOT NULL,
    revision bigint NOT NULL,
    PRIMARY KEY (agent, end_user)
);
CREATE INDEX tiers_by_revision ON tiers (revision);

CREATE TABLE strikes (
    id text PRIMARY KEY,
    agent text NOT NULL,
    end_user text NOT NULL,
    expires_at bigint NOT NULL
);
CREATE INDEX strikes_by_subject ON strikes (agent, end_user);
CREATE INDEX strikes_by_expiry ON strikes (expires_at);

CREATE TABLE approvals (
    id text PRIMARY KEY,
    fingerprint text NOT NULL,
    agent text NOT NULL,
    end_user text NOT NULL,
    source text NOT NULL,
    relations text NOT NULL,
    status text NOT NULL,
    requested_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    decided_by text NOT NULL,
    sealed text NOT NULL
);
CREATE UNIQUE INDEX approvals_in_force ON approvals (fingerprint) WHERE status IN ('pending', 'approved', 'denied');
CREATE INDEX approvals_by_status ON approvals (status, expires_at);

CREATE TABLE data_keys (name text PRIMARY KEY, wrapped text NOT NULL);

CREATE TABLE secrets (
    name text PRIMARY KEY,
    scope text NOT NULL,
    sealed text NOT NULL,
    changed_at text NOT NULL
);
