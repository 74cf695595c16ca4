import pytest

import workerd
from workerd.api.client import batch

HOOKS = """
import os
import workerd
from tasks import mark

@workerd.on_worker_start
async def start():
    mark(f"start {os.getpid()}")

@workerd.on_worker_exit
def stop():
    mark(f"exit {os.getpid()}")

@workerd.around_job
def note(job):
    mark(f"before {job.task} {job.meta.get('traceparent')}")
    try:
        yield
    except ValueError as error:
        mark(f"caught {error}")
    else:
        mark("after")
"""


def test_hooks_run_in_the_worker_and_see_the_submitters_trace_context(site, monkeypatch):
    (site.folder / "hooked.py").write_text(HOOKS)
    site.start(workers=1, discover=["hooked"])
    monkeypatch.setattr(batch, "SUBMIT_HOOKS", [])
    workerd.on_submit(lambda meta: meta.update(traceparent="00-ab-cd-01"))
    client, (pid,) = workerd.Client(site.spool), site.workers()
    client.submit("mark", ["job"], reply=True).result(30)
    failed = client.submit("boom", reply=True, meta={"traceparent": "own"}).wait(30)
    site.stop()
    assert site.lines() == [
        *(f"start {pid}", "before mark 00-ab-cd-01", "job", "after"),
        *("before boom own", "caught it broke", f"exit {pid}"),
    ]
    assert failed["error"]["message"] == "ValueError: it broke"


def test_hook_that_swallows_an_error_does_not_run_the_job_again(site):
    (site.folder / "hooked.py").write_text(HOOKS)
    site.start(workers=1, discover=["hooked"])
    assert site.run("evaluate", ["mark('ran'); raise ValueError"])["state"] == "failed"
    assert site.lines().count("ran") == 1


def test_around_job_refuses_a_function_that_never_yields():
    with pytest.raises(TypeError, match="one `yield`"):
        workerd.around_job(lambda job: None)
