"""Hooks for jobs that have failed for good, and the reports to Sentry that rest on them."""

import gzip
import http.server
import json
import queue
import threading

import pytest

from tests.rig import until

HOOKS = """
import workerd
from tasks import mark

@workerd.on_failure
def broken(record):
    if record.pop("id") == "boom":
        raise RuntimeError("a bug in the hook")

@workerd.on_failure
async def note(record):
    mark(f"{__name__} {record['id']} {record['error']['kind']}")
"""
TASKS = {
    "boom": {"retries": 1, "backoff": 0, "on_failure": "alert"},
    "alert": {"command": ["false"]},
    "flaky": {"retries": 2, "backoff": 0},
    "evaluate": {"retries": 1, "backoff": 0},
    "sleep": {"timeout": "50ms"},
}
JOBS = [
    {"id": "boom", "task": "boom", "args": ["it is broken"]},
    {"id": "hang", "task": "sleep", "args": 60},
    {"id": "crash", "task": "crash"},
    {"id": "spent", "task": "evaluate", "args": "raise workerd.Retry"},
    {"id": "result", "task": "evaluate", "args": "result = object()"},
    {"id": "misfit", "task": "echo", "args": {"name": "secret-value"}},
    {"id": "next", "task": "echo", "after": ["boom"]},
    {"id": "recovers", "task": "flaky", "args": 2},
    {"id": "expires", "task": "echo", "after": ["crash"], "expires_at": "2020-01-01T00:00:00Z"},
]
FAILED = ["boom", "crash", "hang", "misfit", "result", "spent"]


def run_jobs(site):
    """Until all have ended, with the jobs that follow from them."""
    site.drop(JOBS)
    for job in JOBS:
        site.wait(job["id"])
    until(lambda: site.counts()["succeeded"] + site.counts()["failed"] >= 17)
    return site


def test_hooks_run_once_for_each_job_that_fails_for_good_however_it_does(site):
    (site.folder / "hooked.py").write_text(HOOKS)
    run_jobs(site.start(TASKS, discover=["hooked"])).stop()
    heard = dict(line.split()[1:] for line in site.lines())
    [alert] = heard.keys() - {*FAILED, "next"}
    assert len(site.lines()) == 8 and alert.startswith("boom@failure.")
    kinds = [heard[id] for id in ("hang", "crash", "misfit", "next", alert)]
    assert kinds == ["timeout", "crash", "rejected", "dependency", "exit"]
    assert site.counts()["failed"] == 9  # with the job of the broken hook, which brings no other


def test_a_pools_own_hooks_win_and_hear_of_a_job_that_the_daemons_death_ended(site):
    for module in ("hooked", "other"):
        (site.folder / f"{module}.py").write_text(HOOKS)
    tasks = {"hold": {"pool": "own", "on_crash": "fail"}, "boom": {"pool": "bare"}}
    pools = {"own": {"discover": ["other"], "size": 1}, "bare": {"size": 1}}
    site.start(tasks, workers=1, discover=["hooked"], pools=pools)
    assert "unknown task" in site.refusal({"task": "workerd.on_failure", "args": [{}]})
    site.submit("hold", id="held")
    until(site.lines)
    site.kill(everything=True)
    site.start().submit("boom", id="bare")
    until(lambda: len(site.lines()) == 3)
    assert sorted(site.lines()[1:]) == ["hooked bare exception", "other held interrupted"]


@pytest.fixture
def sentry():
    """Stands in for Sentry's server: its DSN, and the bodies that it is sent."""
    bodies = queue.SimpleQueue()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if b'"exception"' in (body := gzip.decompress(body)):
                bodies.put(body)
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://key@127.0.0.1:{server.server_port}/1", bodies
        server.shutdown()


def test_sentry_gets_one_event_for_each_failed_job_and_none_for_one_that_recovers(site, sentry):
    dsn, bodies = sentry
    run_jobs(site.configure(TASKS, discover=["workerd.sentry"], env={"SENTRY_DSN": dsn}).start())
    until(lambda: bodies.qsize() >= 7)
    site.stop()
    items = [line for _ in range(bodies.qsize()) for line in bodies.get().splitlines()]
    events = [each for each in map(json.loads, items) if "exception" in each]
    by_job = {each["tags"]["job"].replace("boom@", "alert@")[:6]: each for each in events}
    assert len(events) == 7 and sorted(by_job) == ["alert@", *FAILED]
    [raised] = by_job["boom"]["exception"]["values"]
    assert (raised["type"], raised["value"]) == ("ValueError", "it is broken")
    [frame] = raised["stacktrace"]["frames"]
    assert (frame["function"], frame["context_line"]) == ("boom", "raise ValueError(message)")
    assert by_job["hang"]["tags"] == {"task": "sleep", "job": "hang", "queue": "default"}
    assert by_job["hang"]["fingerprint"] == ["sleep", "timeout"]
    assert "secret" not in json.dumps(events)
