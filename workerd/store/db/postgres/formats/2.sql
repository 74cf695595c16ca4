-- What format 2 has only on PostgreSQL.

-- A table that is published for logical replication cannot be updated without a key.
ALTER TABLE format ADD only_row BOOLEAN PRIMARY KEY DEFAULT true CHECK (only_row);
ALTER TABLE counter ADD only_row BOOLEAN PRIMARY KEY DEFAULT true CHECK (only_row);
ALTER TABLE identity ADD PRIMARY KEY (name);

-- The server that took the last write, known by the time of its start.
ALTER TABLE format ADD server DOUBLE PRECISION NOT NULL
    DEFAULT date_part('epoch', pg_postmaster_start_time());
ALTER TABLE format ALTER server DROP DEFAULT;

ALTER TABLE leases
    ADD seconds DOUBLE PRECISION NOT NULL DEFAULT 12,
    ADD has_spool INTEGER NOT NULL DEFAULT 1;
-- When its host was last seen, once that has gone.
ALTER TABLE outlines ADD left_at DOUBLE PRECISION;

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
        'args', workerd.json_field(job, 'args'),
        'state', 'queued',
        'priority', workerd.json_field(job, 'priority'),
        'attempts', 0, 'result', NULL, 'result_omitted', NULL, 'error', NULL, 'progress', NULL,
        'background', NULL, 'pid', NULL, 'host', NULL, 'source', 'sql', 'merged_into', NULL,
        'created_at', workerd.rfc3339(sent_at),
        'due_at', NULL, 'started_at', NULL, 'finished_at', NULL
    )::text
    FROM workerd.inbox WHERE id = job_id LIMIT 1),
    (SELECT json_build_object(
        'id', id, 'task', task, 'queue', queue,
        'args', coalesce(jobs.args, payloads.args)::json,
        'state', state, 'priority', priority, 'attempts', attempts,
        'result', result::json,
        'result_omitted', workerd.json_field(notes, 'result_omitted'),
        'error', error::json,
        'progress', progress::json,
        'background', workerd.json_field(notes, 'background'),
        'pid', pid, 'host', host, 'source', source,
        'merged_into', workerd.json_field(notes, 'merged_into'),
        'created_at', workerd.rfc3339(created_at),
        'due_at', workerd.rfc3339(due_at),
        'started_at', workerd.rfc3339(started_at),
        'finished_at', workerd.rfc3339(finished_at)
    )::text
    FROM workerd.jobs LEFT JOIN workerd.payloads USING (seq) WHERE id = job_id)
) $$;
