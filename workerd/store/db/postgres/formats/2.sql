-- What format 2 has only on PostgreSQL.

-- A table that is published for logical replication cannot be updated without a key.
ALTER TABLE format ADD only_row BOOLEAN PRIMARY KEY DEFAULT true CHECK (only_row);
ALTER TABLE identity ADD PRIMARY KEY (name);

-- As in format 1, the condition keeps it to queries that name its first column.
DROP INDEX edges_unmet;
CREATE INDEX edges_unmet ON edges (needs, job) WHERE met = 0 AND needs IS NOT NULL;

-- The server that took the last write, known by the time of its start.
ALTER TABLE format ADD server DOUBLE PRECISION NOT NULL
    DEFAULT date_part('epoch', pg_postmaster_start_time());
ALTER TABLE format ALTER server DROP DEFAULT;

ALTER TABLE leases
    ADD seconds DOUBLE PRECISION NOT NULL DEFAULT 12,
    ADD has_spool INTEGER NOT NULL DEFAULT 1;
-- When its host was last seen, once that has gone.
ALTER TABLE outlines ADD left_at DOUBLE PRECISION;

-- Who has called `enqueue`, unless that role has the rights of its owner; and in which transaction.
-- A role that may read every job is marked as in `store/jobs/privacy.py`.
ALTER TABLE inbox ADD sender TEXT, ADD sent_in TEXT;
ALTER TABLE inbox
    ALTER sender SET DEFAULT
        CASE
            WHEN pg_has_role(session_user, current_user, 'USAGE') THEN NULL
            WHEN has_function_privilege(session_user, 'workerd.job_record(text)', 'EXECUTE')
                THEN 'reading role ' || session_user
            ELSE 'role ' || session_user
        END,
    ALTER sent_in SET DEFAULT pg_current_xact_id()::text;

-- The fraction is rounded apart from the seconds, and half to even, as Python does it.
CREATE OR REPLACE FUNCTION rfc3339(seconds double precision) RETURNS text LANGUAGE sql STABLE
RETURN to_char(
    to_timestamp(floor(seconds)) AT TIME ZONE 'UTC'
        + round((seconds - floor(seconds)) * 1e6::double precision) * interval '1 microsecond',
    'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'
);

-- PostgreSQL cannot look into JSON that has an escaped NUL, so a noncharacter stands in for it.
CREATE FUNCTION readable_json(document text) RETURNS json LANGUAGE sql IMMUTABLE
RETURN replace(document, E'\\u0000', E'\\uFdD0')::json;

CREATE FUNCTION json_field(document text, name text) RETURNS json LANGUAGE sql IMMUTABLE
RETURN replace((readable_json(document) -> name)::text, E'\\uFdD0', E'\\u0000')::json;

-- A job's record, for an app that has only its connection. It is one statement, so that a job on
-- its way from the inbox is seen in one place or the other.
CREATE OR REPLACE FUNCTION job_record(job_id text) RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
SELECT coalesce(
    (SELECT json_build_object(
        'id', id,
        'task', workerd.json_field(job, 'task'),
        'queue', workerd.json_field(job, 'queue'),
        'tenant', workerd.json_field(job, 'tenant') #>> '{}',
        'args', workerd.json_field(job, 'args'),
        'state', 'queued',
        'priority', workerd.json_field(job, 'priority'),
        'attempts', 0, 'result', NULL, 'result_omitted', NULL, 'error', NULL, 'progress', NULL,
        'background', NULL, 'pid', NULL, 'host', NULL, 'source', 'sql', 'merged_into', NULL,
        'revision', workerd.json_field(job, 'revision') #>> '{}',
        'created_at', workerd.rfc3339(sent_at),
        'due_at', NULL, 'started_at', NULL, 'finished_at', NULL
    )::text
    FROM workerd.inbox WHERE id = job_id LIMIT 1),
    (SELECT json_build_object(
        'id', id, 'task', task, 'queue', queue, 'tenant', tenant,
        'args', coalesce(jobs.args, payloads.args)::json,
        'state', state, 'priority', priority, 'attempts', attempts,
        'result', coalesce(result, (
            SELECT convert_from(string_agg(data, '' ORDER BY start), 'UTF8') FROM workerd.results
            WHERE results.result_key = jobs.result_key AND result_size IS NOT NULL
        ))::json,
        'result_omitted', workerd.json_field(notes, 'result_omitted'),
        'error', error::json,
        'progress', progress::json,
        'background', workerd.json_field(notes, 'background'),
        'pid', pid, 'host', host, 'source', source,
        'merged_into', workerd.json_field(notes, 'merged_into'),
        'revision', workerd.json_field(notes, 'revision'),
        'created_at', workerd.rfc3339(created_at),
        'due_at', workerd.rfc3339(due_at),
        'started_at', workerd.rfc3339(started_at),
        'finished_at', workerd.rfc3339(finished_at)
    )::text
    FROM workerd.jobs LEFT JOIN workerd.payloads USING (seq) WHERE id = job_id)
) $$;

-- Nearly every commit rewrites a row of the tables below. While anybody has an old snapshot open,
-- as pg_dump does, PostgreSQL keeps all those versions, and each lookup would pass over them.
-- So their indexes begin with a generation, and the living rows can move on to a new one. Each is
-- used through a view of the current generation, which has the name of the common table.
CREATE TABLE generations (
    number BIGINT PRIMARY KEY,
    of_line BIGINT NOT NULL -- stays behind while that table is too large to move
);
INSERT INTO generations VALUES (0, 0);
CREATE VIEW generation AS SELECT number, of_line FROM generations ORDER BY number DESC LIMIT 1;
CREATE FUNCTION stored_generation() RETURNS generation LANGUAGE sql STABLE
RETURN (SELECT generation FROM generation);
-- workerd's transactions look it up once, and keep it in settings.
CREATE FUNCTION generation() RETURNS bigint LANGUAGE sql STABLE RETURN coalesce(
    nullif(current_setting('workerd.generation', true), '')::bigint, (stored_generation()).number
);
CREATE FUNCTION generation_of_line() RETURNS bigint LANGUAGE sql STABLE RETURN coalesce(
    nullif(current_setting('workerd.generation_of_line', true), '')::bigint,
    (stored_generation()).of_line
);

ALTER TABLE counter ADD generation BIGINT DEFAULT 0 PRIMARY KEY;
ALTER TABLE counts ADD generation BIGINT DEFAULT 0,
    DROP CONSTRAINT counts_pkey, ADD PRIMARY KEY (generation, state, queue);
ALTER TABLE hosts ADD generation BIGINT DEFAULT 0,
    DROP CONSTRAINT hosts_pkey, ADD PRIMARY KEY (generation, home);
ALTER TABLE queues ADD generation BIGINT DEFAULT 0,
    DROP CONSTRAINT queues_pkey, ADD PRIMARY KEY (generation, name);
ALTER TABLE line ADD generation BIGINT NOT NULL DEFAULT 0;
DROP INDEX line_by_turn, line_by_age, line_by_place, line_by_wake;
-- They all begin alike, so each has a condition that keeps it to the queries that it was made for.
CREATE INDEX line_by_turn ON line (generation, queue, lane, behind, tenant, priority DESC, turn)
    WHERE lane IS NOT NULL;
CREATE INDEX line_by_place ON line (generation, queue, lane, priority DESC, place)
    WHERE place IS NOT NULL;
CREATE INDEX line_by_wake ON line (generation, queue, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX line_by_age ON line (generation, queue, due_at) WHERE due_at IS NOT NULL;

ALTER TABLE counter RENAME TO counter_rows;
ALTER TABLE counts RENAME TO counts_rows;
ALTER TABLE hosts RENAME TO hosts_rows;
ALTER TABLE queues RENAME TO queues_rows;
ALTER TABLE line RENAME TO line_rows;
CREATE VIEW counter AS SELECT * FROM counter_rows WHERE generation = generation();
CREATE VIEW counts AS SELECT * FROM counts_rows WHERE generation = generation();
CREATE VIEW hosts AS SELECT * FROM hosts_rows WHERE generation = generation();
CREATE VIEW queues AS SELECT * FROM queues_rows WHERE generation = generation();
CREATE VIEW line AS SELECT *, ctid FROM line_rows WHERE generation = generation_of_line();
ALTER VIEW counter ALTER generation SET DEFAULT generation();
ALTER VIEW counts ALTER generation SET DEFAULT generation();
ALTER VIEW hosts ALTER generation SET DEFAULT generation();
ALTER VIEW queues ALTER generation SET DEFAULT generation();
ALTER VIEW line ALTER generation SET DEFAULT generation_of_line();

-- Writers call it now and then, just before a commit. It does nothing unless some snapshot is old.
CREATE FUNCTION leave_dead_rows_behind() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    next bigint := generation() + 1;
    next_of_line bigint := generation_of_line();
    oldest integer := greatest(
        (SELECT max(age(coalesce(backend_xmin, backend_xid))) FROM pg_stat_activity),
        (SELECT max(age(xmin)) FROM pg_replication_slots),
        (SELECT max(age(transaction)) FROM pg_prepared_xacts)
    );
BEGIN
    IF oldest < 100 THEN
        RETURN;
    END IF;
    UPDATE counter SET generation = next;
    UPDATE counts SET generation = next;
    UPDATE hosts SET generation = next;
    UPDATE queues SET generation = next;
    IF NOT EXISTS (SELECT FROM line WHERE lane >= '' ORDER BY queue OFFSET 500) THEN
        next_of_line := next;
        UPDATE line SET generation = next WHERE lane >= '';
    END IF;
    INSERT INTO generations VALUES (next, next_of_line);
    DELETE FROM generations WHERE number = next - 1;
END $$;
