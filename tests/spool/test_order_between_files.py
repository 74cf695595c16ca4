"""Which files wait for which. The store's sequence numbers show the order, so no clock is read."""

import json
import os
import signal

import pytest

from tests.rig import until
from tests.torture import kills, launcher, ledger

QUEUES = {"bulk": {}, "probe": {}}
LARGE = 6000  # jobs that take three transactions, and over 1 MB


def job(name, **fields):
    return {"task": "echo", "args": name, "queue": "bulk", **fields}


def large(stem, **fields):
    return [job(f"{stem}{n}", **fields) | {"meta": {"pad": "x" * 200}} for n in range(LARGE)]


def names(stem, count=LARGE):
    return [f"{stem}{n}" for n in range(count)]


@pytest.fixture
def site(site):
    """Its bulk queue is paused, since only the storing matters."""
    site.start(queues=QUEUES, log={"level": "warning"}).ask("pause", queue="bulk", paused=True)
    site.stop()
    return site


def stored(site, count):
    until(lambda: sum(site.counts().values()) >= count, 60, f"{count} jobs to be stored")
    return [json.loads(args) for (args,) in ledger.rows(site, "SELECT args FROM jobs ORDER BY seq")]


def only(order, stem):
    return [name for name in order if name.startswith(stem)]


@pytest.mark.parametrize("fields", [{}, {"lock": "its own"}], ids=["plain", "with a lock"])
def test_a_small_file_does_not_wait_for_a_large_one(site, fields):
    site.drop(large("a"))
    site.drop(job("small", **fields))
    order = stored(site.start(), LARGE + 1)
    assert order.index("small") < LARGE
    assert only(order, "a") == names("a")


def test_a_large_file_does_not_wait_for_the_end_of_a_longer_one(site):
    site.drop(large("a") + large("b") + large("c"))
    site.drop(large("d"))
    order = stored(site.start(), 4 * LARGE)
    assert order[-1] == f"c{LARGE - 1}"
    assert only(order, "d") == names("d")


@pytest.mark.parametrize("field", ["lock", " LOCK", "\\u006cock"])
def test_jobs_with_one_lock_keep_their_order_across_files(site, field):
    lines = [*large("a"), job("lock 1", KEY="k")]
    site.drop("\n".join(map(json.dumps, lines)).replace("KEY", field))
    site.drop(job("lock 2", lock="k"))
    site.drop([job("lock 3", lock="k"), *large("b")])
    site.drop(job("lock 4", lock="k"))
    site.drop(job("free"))
    order = stored(site.start(), 2 * LARGE + 5)
    assert only(order, "lock") == ["lock 1", "lock 2", "lock 3", "lock 4"]
    assert order.index("free") < order.index("lock 1")


def test_jobs_of_a_task_with_a_lock_keep_their_order_across_files(site):
    site.drop([*large("a"), job("serial 1", task="serial")])
    site.drop(job("serial 2", task="Serial"))
    site.drop(job("free"))
    site.start({"serial": {"call": "tasks:echo", "lock": "k"}}, queues=QUEUES)
    order = stored(site, LARGE + 3)
    assert only(order, "serial") == ["serial 1", "serial 2"]
    assert order.index("free") < order.index("serial 1")


def test_a_job_may_follow_the_last_job_of_a_large_file_and_so_may_a_child(site):
    site.drop([*large("a"), job("last", id="last")])
    site.drop(job("next", after="last"))
    site.drop({"task": "multi", "id": "parent", "args": [job("child", after="last")]})
    site.start({"multi": {"builtin": "multi"}}, queues=QUEUES)
    assert len(stored(site, LARGE + 4)) == LARGE + 4
    assert site.counts()["waiting"] == 3
    assert not any(site.rejected.iterdir())


def test_files_that_are_stored_side_by_side_are_stored_once_across_kills(site):
    site.drop(large("a"))
    site.drop([job("lock 1", lock="k"), *large("b")])
    site.drop(job("lock 2", lock="k"))
    site.drop(job("free"))
    for step, nth in (("before commit", 2), ("after commit", 2), ("before commit", 3)):
        kills.die_at(site, step, nth)
    site.start()
    until(lambda: not any((site.spool / ".claimed").glob("*.json")))
    order = stored(site, 2 * LARGE + 3)
    assert [only(order, stem) for stem in "abf"] == [names("a"), names("b"), ["free"]]
    assert only(order, "lock") == ["lock 1", "lock 2"]


@pytest.mark.parametrize("daemon", ["down", "up"])
def test_only_urgent_files_without_ties_pass_a_backlog_of_files(site, daemon):
    hasty = launcher.prefix("settle:0")  # a file that a scan finds may have been closed just now
    if daemon == "up":
        site.start(prefix=hasty).process.send_signal(signal.SIGSTOP)
    for name in names("a", 5000):
        site.drop(job(name))
    site.drop(job("usual"))
    site.drop(job("locked", priority=9, lock="k"))
    site.drop(job("high", priority=9))
    site.drop(job("other", queue="probe"))
    if daemon == "up":
        site.process.send_signal(signal.SIGCONT)
    else:
        site.start(prefix=hasty)
    order = stored(site, 5004)
    assert order.index("high") < 3000 and order.index("other") < 3000
    assert order[-2:] == ["usual", "locked"]
    assert only(order, "a") == names("a", 5000)


def test_a_file_that_was_just_closed_holds_up_only_the_jobs_that_are_tied_to_it(site):
    tasks = {"serial": {"call": "tasks:echo", "lock": "k"}}
    site.start(tasks, queues=QUEUES, prefix=launcher.prefix("settle:3600"))
    # Files that the first scan finds are a backlog. It comes after the writer's first transaction.
    for _ in range(2):
        site.ask("pause", queue="bulk", paused=True)
    copied = site.incoming / "copied.json"
    copied.write_text(json.dumps(job("lock 1", lock="k")))
    site.drop(job("lock 2", lock="k"))
    site.drop(job("lock 3", task="serial"))
    site.drop(job("free"))
    assert stored(site, 1) == ["free"]
    os.chmod(copied, 0o644)
    site.stop()
    assert sorted(stored(site.start(), 4)) == ["free", "lock 1", "lock 2", "lock 3"]


def test_a_file_that_is_appended_to_without_end_is_taken_all_the_same(site):
    site.start()

    def append():
        with open(site.incoming / "log.jsonl", "a") as file:
            print(json.dumps(job("line")), file=file)
        return site.counts()["queued"]

    until(append)
