-- What format 1 has only on PostgreSQL. It is released, so what it makes never changes.

CREATE TABLE format (version INTEGER NOT NULL);
INSERT INTO format VALUES (0);

-- With statistics from a small table, the planner may scan all of an index for one of its later
-- columns. A condition keeps it to queries that name the first.
DROP INDEX jobs_by_task, line_by_turn, line_by_age, edges_by_job;
CREATE INDEX jobs_by_task ON jobs (task, seq) WHERE task IS NOT NULL;
CREATE INDEX line_by_turn ON line (queue, lane, priority DESC, turn) WHERE queue IS NOT NULL;
CREATE INDEX line_by_age ON line (queue, due_at) WHERE queue IS NOT NULL;
CREATE INDEX edges_by_job ON edges (job, met) WHERE job IS NOT NULL;
CREATE INDEX replies_by_home ON replies (home, turn) WHERE home IS NOT NULL;

-- A job's outcome then fits on the page of its row, and so needs no new index entry.
ALTER TABLE jobs SET (fillfactor = 42);

-- Rewritten by every commit, which compression would slow.
ALTER TABLE hosts ALTER holdings SET STORAGE EXTERNAL;
ALTER TABLE line ALTER seqs SET STORAGE EXTERNAL;

CREATE TABLE leases (
    home TEXT PRIMARY KEY,
    daemon TEXT NOT NULL, -- one run of it; empty once it has stopped or is taken for dead
    seen_at DOUBLE PRECISION NOT NULL,
    writer TEXT NOT NULL, -- the label of its connection that may hold the lock
    report TEXT NOT NULL
);

CREATE TABLE outlines (
    home TEXT PRIMARY KEY, version BIGINT NOT NULL, outline TEXT NOT NULL
);

-- Of the stores that `migrate-store` has copied.
CREATE TABLE origins (fingerprint TEXT PRIMARY KEY);
CREATE SEQUENCE news;
SELECT nextval('news');
CREATE SEQUENCE inbox_rung;

CREATE TABLE inbox (
    number BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id TEXT NOT NULL,
    job TEXT NOT NULL,
    sent_at DOUBLE PRECISION NOT NULL
);

CREATE FUNCTION enqueue(job text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    sent_at numeric := extract(epoch FROM clock_timestamp());
    -- PostgreSQL cannot unescape NUL. The job itself is kept as it was written.
    parsed json := replace(job, E'\\u0000', E'\\u0001');
    id text;
BEGIN
    IF json_typeof(parsed) IS DISTINCT FROM 'object' THEN
        RAISE invalid_parameter_value USING MESSAGE =
            'a job must be one JSON object, such as {"task": "NAME", "args": {}}';
    END IF;
    SELECT value INTO id FROM json_each_text(parsed) WITH ORDINALITY
        WHERE lower(btrim(key)) = 'id' ORDER BY ordinality DESC;
    id := coalesce(
        id,
        lpad(to_hex((sent_at * 1e6)::bigint), 13, '0') || left(gen_random_uuid()::text, 8)
    );
    INSERT INTO workerd.inbox (id, job, sent_at) VALUES (id, job, sent_at);
    -- Commits that notify wait for each other, so at most one in 10 ms does.
    IF (SELECT abs(sent_at * 1000 - last_value) >= 10 FROM workerd.inbox_rung) THEN
        PERFORM setval('workerd.inbox_rung', (sent_at * 1000)::bigint);
        PERFORM pg_notify('workerd', 'inbox');
    END IF;
    RETURN id;
END $$;

REVOKE ALL ON FUNCTION enqueue FROM PUBLIC;
CREATE INDEX inbox_by_id ON inbox USING hash (id);

CREATE FUNCTION rfc3339(seconds double precision) RETURNS text LANGUAGE sql STABLE
RETURN to_char(to_timestamp(seconds) AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"');

CREATE FUNCTION job_record(job_id text) RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
SELECT coalesce(
    (SELECT replace(json_build_object(
        'id', id, 'task', sent -> 'task', 'queue', sent -> 'queue', 'args', sent -> 'args',
        'state', 'queued', 'priority', sent -> 'priority', 'attempts', 0, 'result', NULL,
        'error', NULL, 'progress', NULL, 'pid', NULL, 'host', NULL, 'source', 'sql',
        'merged_into', NULL, 'created_at', workerd.rfc3339(sent_at), 'due_at', NULL,
        'started_at', NULL, 'finished_at', NULL
    )::text, E'\\uFdD0', E'\\u0000')
    FROM workerd.inbox, CAST(replace(job, E'\\u0000', E'\\uFdD0') AS json) AS sent
    WHERE id = job_id LIMIT 1),
    (SELECT json_build_object(
        'id', id, 'task', task, 'queue', queue,
        'args', coalesce(jobs.args, payloads.args)::json, 'state', state,
        'priority', priority, 'attempts', attempts, 'result', result::json,
        'error', error::json, 'progress', progress::json, 'pid', pid, 'host', host,
        'source', source, 'merged_into', substring(notes FROM '"merged_into":"([^"]*)"'),
        'created_at', workerd.rfc3339(created_at), 'due_at', workerd.rfc3339(due_at),
        'started_at', workerd.rfc3339(started_at),
        'finished_at', workerd.rfc3339(finished_at)
    )::text
    FROM workerd.jobs LEFT JOIN workerd.payloads USING (seq) WHERE id = job_id)
) $$;

REVOKE ALL ON FUNCTION job_record FROM PUBLIC;
