"""Write formats/N.sql, a store of today's format: `python -m tests.store.make_format`.

Run it once for each format, before that is released. The files of older formats never change.
"""

import io
import tempfile
from contextlib import closing
from pathlib import Path

import apsw.shell

from tests.rig import Site, until
from workerd.store.db import schema

FORMATS = Path(__file__).with_name("formats")
CATALOG = {"queues": {"paused": {}}, "host": "old"}
JOBS = [
    {"id": "succeeded", "task": "echo", "args": {"value": "é" * 3000}, "reply": True},
    {"id": "printed", "task": "nap"},
    {"id": "failed", "task": "evaluate", "args": "raise workerd.Fail('it broke')"},
    {"id": "scheduled", "task": "echo", "run_at": "4000-01-01T00:00:00Z"},
    {"id": "queued", "task": "echo", "args": 1, "queue": "paused"},
    {"id": "running", "task": "hold", "lock": "one"},
    {"id": "waiting", "task": "echo", "args": 2, "after": ["running"], "lock": "one"},
]


def main():
    with tempfile.TemporaryDirectory() as folder, closing(Site(folder)) as site:
        site.start(**CATALOG).ask("pause", queue="paused", paused=True)
        site.drop(JOBS)
        until(lambda: [site.counts()[s] for s in ("succeeded", "failed", "running")] == [2, 1, 1])
        site.kill(everything=True)
        dump, store = io.StringIO(), apsw.Connection(str(site.state / "jobs.db"))
        apsw.shell.Shell(stdout=dump, db=store).process_command(".dump")
        lines = [line for line in dump.getvalue().splitlines() if not line.startswith("--")]
        lines += [f"PRAGMA {n} = {store.pragma(n)};" for n in ("application_id", "user_version")]
        text = "\n".join(filter(None, lines)).replace(folder, "/srv/app")
        (FORMATS / f"{schema.VERSION}.sql").write_text(text + "\n")


if __name__ == "__main__":
    main()
