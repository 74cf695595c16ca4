"""`workerd_inline` follows the daemon's rules, on a clock that the test moves."""

from tests.testing.test_fixtures import run_pytest

CATALOG = """
limits: {result: 1MB}
discover: [shop]
queues: {mail: {rate: 1/h}}
tasks:
  multi: {builtin: multi}
"""
SHOP = """
import asyncio, time
import workerd

RAN = []

@workerd.task
def note(what):
    RAN.append(what)
    return what

@workerd.task
def daily():
    RAN.append("day")
    daily.using(delay="1d").submit()

@workerd.task
def endless():
    raise workerd.Snooze(0)

@workerd.task(retries=2, backoff="1m", on_failure="note")
def resume():
    job = workerd.current_job()
    RAN.append(job.saved)
    job.checkpoint(job.attempt)
    raise OSError("down")

@workerd.task(timeout="1ms", retries=1, retry_on=[TimeoutError])
def slow():
    time.sleep(0.002)

FAILED = []
workerd.on_failure(FAILED.append)

@workerd.task(retries=0)
def hoard():
    workerd.current_job().checkpoint("x" * 2_000_000)

@workerd.task
def waits():
    return note.using(reply=True).submit("child").result()

@workerd.task
def report():
    job = workerd.current_job()
    job.progress(1, 2)
    job.checkpoint(job.attempt)
    return job.task, job.saved

@workerd.task
async def areport():
    await asyncio.sleep(0)
    return workerd.current_job().task, report()
"""
TESTS = """
import asyncio, socket
from datetime import UTC, datetime, timedelta
import pytest, workerd
from sqlalchemy import create_engine, orm
from sqlalchemy.ext.asyncio import async_scoped_session, async_sessionmaker
from shop import *

@pytest.fixture(autouse=True)
def nothing_has_run():
    RAN.clear()

def states(jobs):
    return [each["state"] for each in jobs.records()]

def test_a_task_that_submits_itself_runs_once_a_day(workerd_inline):
    start = workerd_inline.now
    daily.submit()
    assert RAN == ["day"]
    with pytest.raises(TimeoutError, match=r"daily.* is scheduled.*advance.*due in 1d"):
        workerd_inline.results()
    workerd_inline.advance(timedelta(days=2, hours=23))
    assert RAN == ["day"] * 3
    workerd_inline.advance()
    assert RAN == ["day"] * 4 and workerd_inline.now - start == timedelta(days=3)

def test_jobs_run_in_the_order_of_their_times_and_expire(workerd_inline):
    note.using(run_at=datetime.now(UTC) + timedelta(hours=1)).submit("hour")
    soon = note.using(delay=0.3).submit("soon")
    note.using(after=soon, expires_in=0.2).submit("never")
    note.using(after=soon, priority=5).submit("then")
    workerd_inline.advance(0.1)
    workerd_inline.advance(0.2)
    assert RAN == ["soon", "then"]
    workerd_inline.advance(workerd_inline.now + timedelta(seconds=3599.7))
    assert states(workerd_inline) == ["succeeded", "succeeded", "expired", "succeeded"]

def test_unique_merges_and_refuses_as_in_production(workerd_inline):
    later = note.using(unique="key", delay=30)
    for what in ("first", "first", "other"):
        later.submit(what)
    workerd_inline.advance(30)
    first, merged, refused = workerd_inline.wait_all()
    assert RAN == ["first"] and (merged["merged_into"], merged["result"]) == (first["id"], "first")
    assert refused["error"]["kind"] == "rejected"

def test_retries_back_off_keep_checkpoints_and_end_in_on_failure(workerd_inline):
    handle = resume.using(reply=True, lock="one").submit()
    note.using(lock="one").submit("next")
    with pytest.raises(TimeoutError, match="OSError: down"):
        asyncio.run(handle.aresult())
    workerd_inline.advance("59s")
    assert RAN == [None]
    workerd_inline.advance("1h")
    assert RAN[:3] == [None, 1, 2] and "next" in RAN[3:] and handle.wait() in RAN[3:]
    assert FAILED == [handle.wait()]

def test_multi_jobs_run_and_rates_and_callbacks_do_not(workerd_inline):
    children = [note.using(queue="mail").job(number) for number in range(600)]
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        workerd.Client().submit("multi", children, callback=url)
    assert RAN == list(range(600))
    assert states(workerd_inline) == ["succeeded"] * 601 + ["queued"]

def test_a_job_can_be_replaced_cancelled_and_retried(workerd_inline):
    later = note.using(id="remind", delay="1d", replace=True, reply=True)
    later.submit("old")
    handle = later.submit("new")
    handle.cancel().result()
    workerd_inline.advance("2d")
    assert RAN == []
    handle.retry()
    assert handle.result() == "new" and RAN == ["new"]

def test_a_schedule_that_the_test_makes_ticks_as_time_moves(workerd_inline):
    schedules = workerd.Client().schedules
    schedules.put("digest", task="note", args=["tick"], cron="0 9 * * *", timezone="UTC")
    workerd_inline.advance("3d")
    schedules.delete("digest")
    workerd_inline.advance("3d")
    assert RAN == ["tick"] * 3

def test_an_attempt_that_outlasts_its_timeout_fails_and_is_retried(workerd_inline):
    slow.submit()
    workerd_inline.advance("1h")
    [record] = workerd_inline.wait_all()
    assert record["state"] == "failed"
    assert (record["error"]["kind"], record["attempts"]) == ("timeout", 2)

def test_a_job_can_wait_for_another(workerd_inline):
    assert waits.using(reply=True).submit().result() == "child"

def test_submits_from_many_threads_all_run(workerd_inline):
    async def view():
        handles = await asyncio.gather(*map(note.using(reply=True).asubmit, range(20)))
        return [await each.aresult() for each in handles]
    assert asyncio.run(view()) == list(range(20))

def test_a_job_follows_the_transaction_of_its_session(workerd_inline):
    session = orm.Session(create_engine("sqlite://"))
    send = note.using(workerd.Client(connection=session)).submit
    dropped = send("dropped")
    session.rollback()
    with pytest.raises(workerd.WorkerdError, match="rolled back"):
        dropped.result()
    send("closed")
    session.close()
    with session.begin_nested():
        kept = send("kept")
    savepoint = session.begin_nested()
    with session.begin_nested():
        send("undone")
    savepoint.rollback()
    with pytest.raises(workerd.WorkerdError, match="commit, then wait"):
        kept.result()
    assert RAN == []
    session.commit()
    assert kept.result() == "kept"
    assert RAN == workerd_inline.results() == ["kept"]

def test_a_job_waits_for_the_commit_of_an_async_session(workerd_inline, monkeypatch):
    session = async_scoped_session(async_sessionmaker(), asyncio.current_task)
    monkeypatch.setattr(workerd.Client, "default", workerd.Client(connection=session))
    async def view():
        handle = await note.asubmit("kept")
        later = await note.using(delay="1h").asubmit("cancelled")
        await later.acancel()
        assert RAN == []
        await session.commit()
        return await handle.aresult()
    assert asyncio.run(view()) == "kept"
    assert [each["state"] for each in workerd_inline.wait_all()] == ["succeeded", "cancelled"]

def test_a_checkpoint_past_the_limit_fails_as_in_production(workerd_inline):
    with pytest.raises(workerd.JobFailed, match="limits.result"):
        hoard.using(reply=True).submit().result()

def test_a_client_with_a_url_needs_no_reply(workerd_inline, tmp_path):
    client = workerd.Client(url=f"unix:{tmp_path}/none", token="unused")
    assert client.submit("note", [1]).result() == 1

def test_a_loop_with_no_delay_is_an_error_and_no_hang(workerd_inline):
    workerd_inline.route.most_attempts = 20
    with pytest.raises(workerd.WorkerdError, match="does endless submit itself"):
        endless.submit()

def test_a_task_that_uses_its_job_can_be_called_directly():
    assert report() == ("report", 1)
    assert asyncio.run(areport()) == ("areport", ("report", 1))
    with pytest.raises(RuntimeError):
        workerd.current_job()
"""


def test_inline_jobs_follow_the_daemons_rules(tmp_path):
    said = run_pytest(tmp_path, {"workerd.yaml": CATALOG, "shop.py": SHOP, "test_shop.py": TESTS})
    assert f"{TESTS.count('def test_')} passed in" in said, said
