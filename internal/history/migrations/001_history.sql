-- One row. Every write updates it first, so that several policyd take turns.
CREATE TABLE history_state (
    writes           INTEGER NOT NULL,
    -- Rises when stored requests change.
    version          INTEGER NOT NULL,
    -- The wall clock when it was last believed. Retention counts back from it.
    clock_ms         INTEGER NOT NULL,
    -- The size cap has dropped what came before.
    floor_ms         INTEGER NOT NULL,
    -- The latest imported request whose log had no fractions of a second.
    whole_seconds_ms INTEGER NOT NULL
);
INSERT INTO history_state VALUES (0, 1, 0, 0, 0);

-- A process, as its latest batch describes it.
CREATE TABLE history_runs (
    run            INTEGER NOT NULL PRIMARY KEY,
    replica        TEXT    NOT NULL,
    sequence       INTEGER NOT NULL,
    policy_version INTEGER NOT NULL,
    protection     TEXT    NOT NULL,
    stopped        BOOLEAN NOT NULL,
    end_ms         INTEGER NOT NULL,
    stored_ms      INTEGER NOT NULL
);

-- Consecutive batches that were received. What lies between two stretches of a run is a gap.
CREATE TABLE history_stretches (
    run            INTEGER NOT NULL,
    first_sequence INTEGER NOT NULL,
    last_sequence  INTEGER NOT NULL,
    first_index    INTEGER NOT NULL,
    end_index      INTEGER NOT NULL,
    from_ms        INTEGER NOT NULL,
    to_ms          INTEGER NOT NULL,
    PRIMARY KEY (run, last_sequence)
) WITHOUT ROWID;

CREATE TABLE history_blocks (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    run        INTEGER NOT NULL,
    -- Orders a run's blocks: the index of the first request or, for imports, its time.
    position   INTEGER NOT NULL,
    requests   INTEGER NOT NULL,
    from_ms    INTEGER NOT NULL,
    to_ms      INTEGER NOT NULL,
    bytes      INTEGER NOT NULL,
    text_bytes INTEGER NOT NULL,
    damaged    BOOLEAN NOT NULL,
    head       BLOB    NOT NULL
);
CREATE INDEX history_blocks_in_order ON history_blocks (run, position, requests, from_ms, to_ms, bytes, text_bytes, damaged);

CREATE TABLE history_sections (
    block  INTEGER NOT NULL REFERENCES history_blocks (id) ON DELETE CASCADE,
    number INTEGER NOT NULL,
    data   BLOB    NOT NULL,
    PRIMARY KEY (block, number)
);
{{if .Postgres}}ALTER TABLE history_sections ALTER COLUMN data SET STORAGE EXTERNAL;{{end}}

CREATE TABLE history_evictions (
    rule_id  INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    hour_ms  INTEGER NOT NULL,
    evicted  INTEGER NOT NULL,
    PRIMARY KEY (rule_id, revision, hour_ms)
) WITHOUT ROWID;

-- The host names behind named sources.
CREATE TABLE history_names (
    source  INTEGER NOT NULL PRIMARY KEY,
    name    TEXT    NOT NULL,
    last_ms INTEGER NOT NULL
);

-- The latest malformed batches, for inspection.
CREATE TABLE history_rejects (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    stored_ms INTEGER NOT NULL,
    reason    TEXT    NOT NULL,
    batch     BLOB    NOT NULL
);

-- One row.
CREATE TABLE history_catalogue (data BLOB NOT NULL);
INSERT INTO history_catalogue VALUES ('');
