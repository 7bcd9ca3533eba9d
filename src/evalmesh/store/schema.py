"""The tables as they are today, in SQL that both databases accept.

A change here needs a migration, and a new `REVISIONS` entry. docs/schema.md describes the columns.
"""

REVISIONS = ("0001", "0002")
"""The migrations, oldest first. Knowing them here saves importing Alembic to open a current store."""

VERSION_TABLE = "evalmesh_version"

SCHEMA = """
CREATE TABLE evalmesh_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY);

CREATE TABLE evalmesh_entries (
    id TEXT NOT NULL PRIMARY KEY,
    kind TEXT NOT NULL,
    parent_id TEXT NOT NULL,  -- Empty rather than null, which a unique index would let repeat.
    name TEXT NOT NULL,
    item_count INTEGER NOT NULL,
    document TEXT NOT NULL
);
CREATE UNIQUE INDEX evalmesh_entries_name ON evalmesh_entries (kind, parent_id, name);

-- A dataset is its uploads, end to end. Items whose upload has no row here are staged.
CREATE TABLE evalmesh_uploads (
    dataset_id TEXT NOT NULL, id TEXT NOT NULL, start INTEGER NOT NULL, size INTEGER NOT NULL,
    PRIMARY KEY (dataset_id, id)
);
CREATE TABLE evalmesh_dataset_items (
    dataset_id TEXT NOT NULL, upload_id TEXT NOT NULL, position INTEGER NOT NULL, document TEXT NOT NULL,
    PRIMARY KEY (dataset_id, upload_id, position)
);

CREATE TABLE evalmesh_runs (
    number INTEGER NOT NULL PRIMARY KEY,
    id TEXT NOT NULL,
    name TEXT NOT NULL,
    suite TEXT NOT NULL,
    project_id TEXT,
    application_id TEXT,
    dataset_id TEXT NOT NULL,
    series TEXT NOT NULL,  -- Shared by the runs that had the same data.
    created DOUBLE PRECISION NOT NULL,
    updated DOUBLE PRECISION NOT NULL,
    next_position BIGINT,  -- Set only for a live run, whose writers take positions from it.
    lease TEXT NOT NULL,
    document TEXT NOT NULL,
    tally TEXT,  -- This and the summary are caches, which summaries.py keeps.
    summary TEXT
);
CREATE UNIQUE INDEX evalmesh_runs_id ON evalmesh_runs (id);
CREATE UNIQUE INDEX evalmesh_runs_live ON evalmesh_runs (name) WHERE next_position IS NOT NULL;

CREATE TABLE evalmesh_items (
    run INTEGER NOT NULL,
    position BIGINT NOT NULL,  -- Each repeat of an item has its own.
    repeat INTEGER NOT NULL DEFAULT 0,
    status TEXT NOT NULL,
    duration_ms DOUBLE PRECISION NOT NULL,  -- The task's latency, to sort by.
    key_digest BIGINT NOT NULL,
    inputs_digest BIGINT NOT NULL,
    question_digest BIGINT NOT NULL DEFAULT 0,
    expected_digest BIGINT NOT NULL DEFAULT 0,
    cluster_digest BIGINT NOT NULL DEFAULT 0,
    record_id TEXT,
    created DOUBLE PRECISION,
    trace_id TEXT,
    document TEXT NOT NULL,
    PRIMARY KEY (run, position)
);
-- The status leads, or PostgreSQL may prefer this index to the key, and read a whole run to find an item.
CREATE INDEX evalmesh_items_status ON evalmesh_items (status, run, position);
CREATE UNIQUE INDEX evalmesh_items_record ON evalmesh_items (run, record_id) WHERE record_id IS NOT NULL;
CREATE INDEX evalmesh_items_created ON evalmesh_items (run, created, position) WHERE created IS NOT NULL;

CREATE TABLE evalmesh_periods (
    run INTEGER NOT NULL, length BIGINT NOT NULL, start BIGINT NOT NULL, tally TEXT NOT NULL,
    PRIMARY KEY (run, length, start)
);

CREATE TABLE evalmesh_metrics (
    run INTEGER NOT NULL,
    number INTEGER NOT NULL,
    evaluation TEXT NOT NULL,
    name TEXT NOT NULL,  -- Empty for the task.
    PRIMARY KEY (run, number)
);

-- A metric's rows lie together, so a filter or a sort reads no other metric's.
CREATE TABLE evalmesh_outcomes (
    run INTEGER NOT NULL,
    metric INTEGER NOT NULL,
    source TEXT NOT NULL DEFAULT '',  -- Empty for a check or a task, and 'person' for a label.
    position BIGINT NOT NULL,
    repeat INTEGER NOT NULL DEFAULT 0,
    status TEXT NOT NULL,
    value DOUBLE PRECISION,
    degraded INTEGER NOT NULL DEFAULT 0,
    place INTEGER NOT NULL,  -- In the item's list of outcomes.
    latency_ms DOUBLE PRECISION NOT NULL,
    input_tokens BIGINT,
    output_tokens BIGINT,
    cached_tokens BIGINT,
    cost DOUBLE PRECISION,
    reused INTEGER,
    output_digest BIGINT,
    document TEXT,
    PRIMARY KEY (run, metric, source, position, repeat)
) {clustered};
CREATE INDEX evalmesh_outcomes_text ON evalmesh_outcomes (run, position) WHERE document IS NOT NULL;
-- Without it, PostgreSQL reads all of a run's scores to find its few labels.
CREATE INDEX evalmesh_outcomes_labels ON evalmesh_outcomes (run, metric, position) WHERE source <> '';

CREATE TABLE evalmesh_verdicts (
    digest TEXT NOT NULL PRIMARY KEY, expires DOUBLE PRECISION NOT NULL, document TEXT NOT NULL
);
CREATE INDEX evalmesh_verdicts_expires ON evalmesh_verdicts (expires)
"""
