"""The tables, as steps from one format version to the next. A released step never changes.

`{key}` stands for the database's 64-bit integer primary key, and `{random}` for a new name.
"""

import os

from workerd.core.errors import StoreError

STEPS = [
    """
    CREATE TABLE jobs (
        seq {key},
        state TEXT NOT NULL,
        task TEXT NOT NULL,
        queue TEXT NOT NULL,
        id TEXT NOT NULL,
        priority INTEGER NOT NULL,
        source TEXT NOT NULL,
        created_at DOUBLE PRECISION NOT NULL,
        due_at DOUBLE PRECISION NOT NULL,
        wake_at DOUBLE PRECISION,
        attempts INTEGER NOT NULL DEFAULT 0,
        started_at DOUBLE PRECISION,
        finished_at DOUBLE PRECISION,
        pid INTEGER,
        host TEXT,
        unique_key TEXT,
        lock_key TEXT,
        lock_turn BIGINT,
        parent BIGINT,
        size BIGINT,
        -- For the indexes alone (see rows.py). They name no column that a plain success changes,
        -- which lets PostgreSQL leave every index as it is.
        rare_state TEXT,
        open_key TEXT,
        awaited_by BIGINT,
        notes TEXT,
        args TEXT,
        progress TEXT,
        error TEXT,
        saved TEXT,
        result TEXT
    );
    CREATE UNIQUE INDEX jobs_by_id ON jobs (id);
    CREATE INDEX jobs_by_task ON jobs (task, seq);
    -- A plain job that succeeds never enters the indexes below.
    CREATE INDEX jobs_by_state ON jobs (rare_state, seq) WHERE rare_state IS NOT NULL;
    CREATE INDEX jobs_by_timer ON jobs (wake_at) WHERE wake_at IS NOT NULL;
    CREATE INDEX jobs_by_lock ON jobs (lock_key, lock_turn) WHERE lock_turn IS NOT NULL;
    CREATE INDEX jobs_by_unique ON jobs (open_key) WHERE open_key IS NOT NULL;
    CREATE INDEX jobs_by_parent ON jobs (parent, seq) WHERE parent IS NOT NULL;
    CREATE INDEX jobs_by_awaiter ON jobs (awaited_by) WHERE awaited_by IS NOT NULL;

    -- Large arguments, which an update of the job would otherwise write again.
    CREATE TABLE payloads (seq {key}, args TEXT NOT NULL);

    -- Every attempt but a silent success, which the job's own row describes.
    CREATE TABLE attempts (
        seq BIGINT NOT NULL,
        number INTEGER NOT NULL,
        outcome TEXT NOT NULL,
        pid INTEGER,
        host TEXT,
        started_at DOUBLE PRECISION,
        finished_at DOUBLE PRECISION,
        error TEXT,
        output BYTEA,
        PRIMARY KEY (seq, number)
    );

    -- Queued jobs that no host holds, in bundles of those that joined together.
    CREATE TABLE line (
        turn {key},
        queue TEXT NOT NULL,
        lane TEXT NOT NULL,
        priority INTEGER NOT NULL,
        due_at DOUBLE PRECISION NOT NULL,
        seqs TEXT NOT NULL
    );
    CREATE INDEX line_by_turn ON line (queue, lane, priority DESC, turn);
    CREATE INDEX line_by_age ON line (queue, due_at);

    CREATE TABLE edges (
        needs BIGINT NOT NULL,
        job BIGINT NOT NULL,
        met INTEGER NOT NULL,
        PRIMARY KEY (needs, job)
    );
    CREATE INDEX edges_by_job ON edges (job, met);

    -- Jobs whose files in replies/ are behind.
    CREATE TABLE replies (turn {key}, home TEXT NOT NULL, seq BIGINT NOT NULL);
    CREATE INDEX replies_by_job ON replies (seq);

    CREATE TABLE hosts (home TEXT PRIMARY KEY, busy INTEGER NOT NULL, holdings TEXT NOT NULL);
    CREATE TABLE queues (
        name TEXT PRIMARY KEY,
        paused INTEGER NOT NULL DEFAULT 0,
        next_start DOUBLE PRECISION NOT NULL DEFAULT 0
    );
    CREATE TABLE schedules (name TEXT PRIMARY KEY, standing TEXT NOT NULL);
    CREATE TABLE counts (
        state TEXT NOT NULL,
        queue TEXT NOT NULL,
        jobs BIGINT NOT NULL,
        PRIMARY KEY (state, queue)
    );
    CREATE TABLE counter (last BIGINT NOT NULL);
    INSERT INTO counter VALUES (0);

    -- Tells this store from every other, by whatever address a host reaches it.
    CREATE TABLE identity (name TEXT NOT NULL);
    INSERT INTO identity VALUES ('{random}');
    """,
    """
    ALTER TABLE jobs ADD waits_for TEXT;
    UPDATE jobs SET waits_for = CASE
        WHEN lock_turn > 0 THEN 'lock'
        WHEN notes LIKE '%"expanded":true%' THEN 'children'
        WHEN notes LIKE '%"merged_into":"' || (
            SELECT min(need.id) FROM edges JOIN jobs AS need ON need.seq = edges.needs
            WHERE edges.job = jobs.seq
        ) || '"%' THEN 'merge'
        ELSE 'after'
    END WHERE rare_state = 'waiting';
    ALTER TABLE jobs ADD timer TEXT;
    UPDATE jobs SET timer = CASE
        WHEN waits_for = 'children' THEN 'timeout'
        WHEN state = 'scheduled' AND wake_at = due_at THEN 'due'
        ELSE 'expiry'
    END WHERE wake_at IS NOT NULL;
    CREATE INDEX jobs_with_children ON jobs (seq) WHERE waits_for = 'children';
    CREATE INDEX edges_unmet ON edges (needs, job) WHERE met = 0;

    -- Work that a transaction has left to later ones (see chores.py).
    CREATE TABLE chores (turn {key}, kind TEXT NOT NULL, seq BIGINT NOT NULL);
    CREATE INDEX chores_by_job ON chores (seq);

    -- What is wrong, and the messages about it that have yet to arrive (see store/alerts/).
    CREATE TABLE alerts (name TEXT PRIMARY KEY, standing TEXT NOT NULL);
    CREATE TABLE messages (
        turn {key},
        topic TEXT NOT NULL,
        due_at DOUBLE PRECISION NOT NULL,
        held_until DOUBLE PRECISION NOT NULL,
        message TEXT NOT NULL
    );

    -- Large results, in parts (see results.py).
    CREATE TABLE results (
        result_key BIGINT NOT NULL,
        start BIGINT NOT NULL,
        data BYTEA NOT NULL,
        PRIMARY KEY (result_key, start)
    );
    ALTER TABLE jobs ADD needs_size BIGINT;
    ALTER TABLE jobs ADD result_key BIGINT;
    ALTER TABLE jobs ADD result_size BIGINT;
    CREATE INDEX jobs_by_result ON jobs (result_key) WHERE result_key IS NOT NULL;
    ALTER TABLE jobs ADD dropped_by BIGINT;
    ALTER TABLE jobs ADD next_args TEXT;
    ALTER TABLE jobs ADD sender TEXT;

    -- What submitters sent that came to nothing (see refusals.py).
    CREATE TABLE refusals (
        turn {key},
        id TEXT NOT NULL,
        sent_at DOUBLE PRECISION NOT NULL,
        verb TEXT NOT NULL,
        outcome TEXT NOT NULL,
        source TEXT NOT NULL,
        reason TEXT NOT NULL
    );
    CREATE INDEX refusals_by_id ON refusals (id);

    -- Only a schedule that was made at run time has these (see run_time.py).
    ALTER TABLE schedules ADD definition TEXT;
    ALTER TABLE schedules ADD next_at DOUBLE PRECISION;
    ALTER TABLE schedules ADD expected_by DOUBLE PRECISION;
    CREATE INDEX schedules_by_deadline ON schedules (expected_by) WHERE expected_by IS NOT NULL;
    CREATE INDEX schedules_by_tick ON schedules (next_at) WHERE next_at IS NOT NULL;
    CREATE INDEX schedules_of_catalogs ON schedules (name) WHERE definition IS NULL;

    -- Tenants take turns (see tenant_lane.py).
    ALTER TABLE jobs ADD tenant TEXT;
    ALTER TABLE line ADD tenant TEXT NOT NULL DEFAULT '';
    ALTER TABLE line ADD behind INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE line ADD place BIGINT;
    ALTER TABLE line ADD wake_at DOUBLE PRECISION;
    DROP INDEX line_by_turn;
    CREATE INDEX line_by_turn ON line (queue, lane, behind, tenant, priority DESC, turn);
    CREATE INDEX line_by_place ON line (queue, lane, priority DESC, place) WHERE place IS NOT NULL;
    CREATE INDEX line_by_wake ON line (queue, wake_at) WHERE wake_at IS NOT NULL;
    CREATE TABLE tenant_rates (
        queue TEXT NOT NULL,
        tenant TEXT NOT NULL,
        next_start DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (tenant, queue)
    );
    CREATE INDEX tenant_rates_by_time ON tenant_rates (next_start);

    -- What jobs have been sent (see signals.py). One that has been used has no value.
    CREATE TABLE signals (
        seq BIGINT NOT NULL,
        id TEXT NOT NULL,
        turn BIGINT NOT NULL,
        name TEXT NOT NULL,
        sent_at DOUBLE PRECISION NOT NULL,
        value TEXT,
        PRIMARY KEY (seq, id)
    );
    CREATE INDEX signals_unused ON signals (seq, name, turn) WHERE value IS NOT NULL;

    -- The steps that jobs have finished (see steps.py).
    CREATE TABLE steps (
        seq BIGINT NOT NULL,
        position BIGINT NOT NULL,
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        count INTEGER NOT NULL,
        state TEXT NOT NULL,
        attempt INTEGER NOT NULL,
        started_at DOUBLE PRECISION NOT NULL,
        finished_at DOUBLE PRECISION NOT NULL,
        value TEXT NOT NULL,
        PRIMARY KEY (seq, position)
    );
    """,
]
VERSION = len(STEPS)


def steps_from(version: int, store: str) -> list[str]:
    if version > VERSION:
        raise StoreError(
            f"{store} has format {version}, made by a newer workerd; this one reads up to "
            f"{VERSION}. Upgrade workerd; the store was left untouched"
        )
    return [step.replace("{random}", os.urandom(4).hex()) for step in STEPS[version:]]
