-- Times are Unix milliseconds. A route is named, so its events outlive its edits and its deletion.

-- One row. Every write locks it first.
CREATE TABLE webhook_queue (
    id            INTEGER PRIMARY KEY CHECK (id = 1),
    key_check     TEXT NOT NULL, -- Digests of the secrets that all replicas must share; empty until first used.
    signing_check TEXT NOT NULL
);
INSERT INTO webhook_queue VALUES (1, '', '');

-- An event is its own job, so it cannot have two.
CREATE TABLE webhook_events (
    seq         INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE, -- A digest of route, tenant and event_id.
    route       TEXT NOT NULL,
    tenant      TEXT NOT NULL,
    event_id    TEXT NOT NULL,
    event_type  TEXT NOT NULL,
    task_id     TEXT NOT NULL,
    state       TEXT NOT NULL,
    cause       TEXT NOT NULL,
    body_bytes  INTEGER NOT NULL,
    attempts    INTEGER NOT NULL DEFAULT 0,
    failures    INTEGER NOT NULL DEFAULT 0, -- Since it was last queued. A crash is no failure.
    received_at INTEGER NOT NULL,
    due_at      INTEGER, -- The next attempt while received; the end of the lease while processing.
    forget_at   INTEGER
);
CREATE INDEX webhook_events_by_route ON webhook_events (route, seq);
CREATE INDEX webhook_events_by_state ON webhook_events (state, route, seq);
CREATE INDEX webhook_events_due ON webhook_events (route, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX webhook_events_to_forget ON webhook_events (forget_at) WHERE forget_at IS NOT NULL;

CREATE TABLE webhook_payloads (
    event        INTEGER PRIMARY KEY,
    route        TEXT NOT NULL,
    received_at  INTEGER NOT NULL,
    content_type TEXT NOT NULL,
    sealed       BLOB NOT NULL
);
CREATE INDEX webhook_payloads_by_age ON webhook_payloads (route, received_at);

-- The signed bytes under which a job has been seen, where its id is not signed.
CREATE TABLE webhook_fingerprints (
    id    TEXT PRIMARY KEY,
    event INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX webhook_fingerprints_by_event ON webhook_fingerprints (event);

CREATE TABLE webhook_attempts (
    event       INTEGER NOT NULL,
    number      INTEGER NOT NULL,
    started_at  INTEGER NOT NULL,
    duration_ms INTEGER NOT NULL,
    status      INTEGER NOT NULL,
    cause       TEXT NOT NULL,
    PRIMARY KEY (event, number)
) WITHOUT ROWID;

CREATE TABLE webhook_tasks (
    id         TEXT PRIMARY KEY, -- A digest of route and task id.
    expires_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX webhook_tasks_by_end ON webhook_tasks (expires_at);

CREATE TABLE webhook_counts (
    route TEXT NOT NULL,
    name  TEXT NOT NULL, -- A verdict, "delivered", or a bucket of age.
    total INTEGER NOT NULL,
    PRIMARY KEY (route, name)
) WITHOUT ROWID;
