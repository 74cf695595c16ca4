"""Write formats/N.sqlite.sql and N.postgres.sql: the stores of a daemon that was killed at work.

Run it once for each format, in a checkout of the release that has it:
`PYTHONPATH=. python PATH/TO/make_format.py N`. The files of a released format never change.
"""

import io
import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from glob import glob
from pathlib import Path

import apsw.shell

from tests.rig import Site, until
from tests.system.postgres import PostgresServer

FORMATS = Path(__file__).with_name("formats")
HOST_ID = "0123456789abcdef"
FOR_EVER = "9000d"
CATALOG = {
    "host": "old",
    "workers": 4,
    "queues": {"paused": {}},
    "retention": {"succeeded": FOR_EVER, "failed": FOR_EVER},
    "tasks": {
        "multi": {"builtin": "multi", "timeout": FOR_EVER},
        "flaky": {"retries": 1, "backoff": "10s"},
        "once": {"call": "tasks:hold", "on_crash": "fail"},
    },
    "schedules": {
        "ticking": {"task": "echo", "args": "tick", "every": "1s"},
        "stopped": {"task": "echo", "every": "1h"},
    },
}
FAR = "4000-01-01T00:00:00Z"
JOBS = [
    {"id": "succeeded", "task": "echo", "args": {"value": "é" * 5000}, "reply": True},
    {"id": "printed", "task": "nap"},
    {"id": "gathered", "task": "multi", "args": {"echo": [1, 2]}},
    {"id": "failed", "task": "evaluate", "args": "raise workerd.Fail('it broke')", "reply": True},
    {"id": "cancelled", "task": "echo", "run_at": FAR},
    {"id": "expired", "task": "echo", "expires_at": "2001-01-01T00:00:00Z"},
    {"id": "scheduled", "task": "echo", "run_at": FAR},
    {"id": "retrying", "task": "flaky", "args": 1},
    {"id": "queued", "task": "echo", "args": 1, "queue": "paused", "unique": "key"},
    {"id": "merged", "task": "echo", "args": 1, "queue": "paused", "unique": "key"},
    {"id": "expiring", "task": "echo", "queue": "paused", "expires_in": "10s"},
    {"id": "running", "task": "hold", "lock": "one"},
    {"id": "once", "task": "once"},
    {"id": "locked", "task": "echo", "args": 2, "lock": "one"},
    {"id": "after", "task": "echo", "args": 3, "after": ["succeeded", "running"]},
    {"id": "parent", "task": "multi", "args": [{"task": "echo", "args": 4}, {"task": "hold"}]},
    {"id": "unexpanded", "task": "multi", "args": {"echo": [5]}, "after": "parent"},
]
LARGE_RESULT = "é" * 20_000
WORKFLOW = """
job = workerd.current_job()
result = [job.step("first", mark, "first"), job.wait_for("late"), job.wait_for("early")]
"""
JOBS_SINCE_FORMAT_2 = [
    {"id": "large", "task": "echo", "args": LARGE_RESULT},
    {"id": "workflow", "task": "evaluate", "args": WORKFLOW},
    {"task": "workerd.signal", "args": {"job": "workflow", "name": "early", "value": "kept"}},
    {"task": "workerd.put_schedule", "args": {"name": "put", "task": "echo", "every": "1h"}},
    *(
        {"id": id, "task": "echo", "args": id, "queue": "paused", "tenant": id[0]}
        for id in ("a1", "a2", "b1")
    ),
]
# These are so short that the daemon lines them up on a worker, and holds them as queued.
SHORT = [{"id": f"short{number}", "task": "sleep", "args": 0.005} for number in range(60)]


def name_host(site):
    (site.spool / ".claimed").mkdir(parents=True)
    (site.spool / ".claimed/home").write_text(HOST_ID)


def kill_at_work(site, version):
    name_host(site)
    site.start(**CATALOG).ask("pause", queue="paused", paused=True)
    site.ask("pause_schedule", name="stopped", paused=True)
    (site.replies / ".draft").mkdir()  # so that replies stay owed
    if version >= 2:
        site.drop(JOBS_SINCE_FORMAT_2)
        site.wait("workflow", "waiting")
    site.drop(JOBS)
    for id in ("running", "once", "parent@2"):
        site.wait(id, "running")
    site.wait("retrying", "scheduled")
    site.wait("gathered")
    site.ask("cancel", ids=["cancelled"])
    until(lambda: site.json("jobs", "--task", "echo")[0]["source"] == "ticking")
    site.drop(SHORT)
    site.wait("short5")
    site.kill(everything=True)
    with site.reader() as reader, reader.db.reading():
        [(holdings,)] = reader.db.rows("SELECT holdings FROM hosts")
    host = json.loads(holdings)
    assert host["held"]["default"].keys() - host["running"].keys(), "none was held; run it again"


def dump_sqlite(site, version):
    kill_at_work(site, version)
    dump, store = io.StringIO(), apsw.Connection(str(site.state / "jobs.db"))
    apsw.shell.Shell(stdout=dump, db=store).process_command(".dump")
    pragmas = [f"PRAGMA {n} = {store.pragma(n)};" for n in ("application_id", "user_version")]
    return dump.getvalue().splitlines() + pragmas


def dump_postgres(site, version):
    program = shutil.which("pg_dump") or max(glob("/usr/lib/postgresql/*/bin/pg_dump"))
    with closing(PostgresServer()) as server:
        site.base["store"] = url = server.new_database()
        kill_at_work(site, version)
        dump = subprocess.check_output([program, "--inserts", "--no-owner", url], text=True)
    return dump.splitlines()


def main(version):
    for kind, dump in (("sqlite", dump_sqlite), ("postgres", dump_postgres)):
        with tempfile.TemporaryDirectory() as folder, closing(Site(folder)) as site:
            lines = [
                line for line in dump(site, version) if line and not line.startswith(("--", "\\"))
            ]
        text = "\n".join(lines).replace(folder, "/srv/app").replace(str(Path.cwd()), "/opt/workerd")
        (FORMATS / f"{version}.{kind}.sql").write_text(text + "\n")


if __name__ == "__main__":
    main(int(sys.argv[1]))
