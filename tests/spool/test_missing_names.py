"""A file that only lacked a task or a queue is taken in again when a catalog brings the name."""

import json
import os

import pytest

from tests.rig import moment, until
from tests.torture import kills, ledger
from workerd.spool import rejected

MULTI = {"multi": {"builtin": "multi"}}
NEW = {"tasks": {**MULTI, "new": {"call": "tasks:mark"}}, "queues": {"fresh": {}}}


def deploy(site, how="reload", **catalog):
    site.configure(**(catalog or NEW))
    if how == "reload":
        site.ask("reload")
    else:
        site.stop()
        site.start()


def has_looked(site):
    """Wait until every file that the present catalog cures has been taken in and has run."""
    site.refusal("{broken")
    ledger.drain(site)


@pytest.mark.parametrize("how", ["reload", "start"])
def test_a_file_runs_once_its_task_or_its_queue_has_come(site, how):
    site.start(MULTI)
    site.refusal({"task": " New", "args": "task", "id": "a"})
    site.refusal({"task": "mark", "args": "queue", "queue": "fresh"})
    site.refusal({"task": "multi", "args": {"new": ["child"]}})
    deploy(site, how)
    site.wait_for_count(4)
    assert sorted(site.lines()) == ["child", "queue", "task"]
    assert site.show("a")["source"] == "1.json"
    until(lambda: not os.listdir(site.rejected))


def test_the_good_jobs_of_a_mixed_file_do_not_run_again_and_dependents_come_along(site):
    site.start(workers=1)
    site.refusal(
        [
            {"task": "mark", "args": "good"},
            {"task": "mark", "args": "third", "after": "second"},
            {"task": "new", "args": "first", "id": "first"},
            {"task": "mark", "args": "second", "id": "second", "after": "first"},
        ]
    )
    deploy(site)
    site.wait_for_count(4)
    has_looked(site)
    assert site.lines() == ["good", "first", "second", "third"]


def test_a_copy_that_a_crash_has_repeated_runs_once(site):
    site.configure().drop([{"task": "mark", "args": "good"}, {"task": "new", "args": "late"}])
    kills.die_at(site, "bad jobs copied", 1)
    site.start().reason("1.json.1")
    deploy(site)
    site.wait_for_count(2)
    has_looked(site)
    assert site.counts()["succeeded"] == 2


def test_a_file_that_lacks_two_names_gets_each_as_it_comes(site):
    site.start()
    site.refusal([{"task": "new", "args": "one"}, {"task": "newer", "args": "two"}])
    deploy(site)
    site.wait_for_count(1)
    deploy(site, tasks={"newer": {"call": "tasks:mark"}})
    site.wait_for_count(2)
    assert site.lines() == ["one", "two"]


def test_a_file_stays_if_it_has_another_fault_or_has_been_answered_or_is_too_old(site):
    site.start()
    files = [
        site.drop([{"task": "new", "args": 1}, {"task": "echo", "delay": "soon"}]).name,
        site.drop({"task": "new", "args": 2, "id": "told", "reply": True}).name,
        site.drop({"task": "new", "args": 3}).name,
    ]
    for name in files:
        site.reason(name)
    path = rejected.note_of(str(site.rejected / files[-1]))
    until(lambda: os.path.exists(path))
    with open(path, "r+") as note:
        noted = json.load(note)
        note.seek(0)
        note.truncate()
        json.dump(noted | {"rejected_at": noted["rejected_at"] - 3601}, note)
    deploy(site)
    has_looked(site)
    assert site.lines() == []
    assert site.reply("told")["error"]["kind"] == "rejected"
    assert all((site.rejected / name).exists() for name in files)


def test_delays_and_expiries_still_count_from_the_drop(site):
    site.start()
    name = site.drop({"task": "new", "args": 1, "id": "late", "delay": "1h"}).name
    site.reason(name)
    rejected_at = (site.rejected / name).stat().st_ctime
    deploy(site)
    assert moment(site.wait("late", "scheduled")["due_at"]) <= rejected_at + 3600
