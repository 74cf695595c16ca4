"""Verbs, `replace` and run-time schedules, in transactions whose times a test chooses."""

import json
from contextlib import closing

import pytest

from tests.store.demand import workers_for
from tests.store.test_schedules import MINUTELY, Host, ids, jobs
from workerd.core.attempt import Ending, Outcome, ProgressReport
from workerd.core.request import Rejection, decode
from workerd.core.validate import Validator
from workerd.store.db.sqlite import IN_MEMORY, Sqlite
from workerd.store.jobs import outcomes, refusals
from workerd.store.jobs.claim import Claimer
from workerd.store.schedules import run_time
from workerd.store.schedules.by_hand import pause_schedule
from workerd.store.schedules.ticking import Schedules
from workerd.store.submit import Sent, submit


@pytest.fixture
def db():
    with closing(Sqlite(IN_MEMORY, write=True)) as made:
        yield made


@pytest.fixture
def host(db, tmp_path):
    return Host(db, tmp_path, "a", {}).start(0)


def send(host, *documents, second=1, uid=None):
    """The reason for each that was refused."""

    def work(tx):
        requests = [decode(json.dumps(each).encode()) for each in documents]
        return submit(tx, Validator(tx.catalog), [Sent(requests, "test", tx.now, uid)])

    return [each.reason for each in host.transact(second, work) if isinstance(each, Rejection)]


def echo(value=None, **fields):
    return {"task": "echo", "args": {"v": value}, **fields}


def verb(name, /, **args):
    return {"task": f"workerd.{name}", "args": args}


def unended(db):
    return [(job.id, json.loads(job.args)["v"]) for job in jobs(db) if not job.finished_at]


def tick(host, second):
    def work(tx):
        entries = list(map(run_time.entry_of, run_time.due(tx.db, tx.now).values()))
        host.schedules.tick(tx, entries, 0)

    host.transact(second, work)


def ticks(db):
    return [id for id in ids(db) if "@" in id]


def test_verbs_and_jobs_of_one_batch_are_taken_in_order(db, host):
    first, second = echo(1, id="a", unique="k"), echo(2, id="b", unique="k")
    [reason] = send(host, verb("cancel", job="a"), first, verb("cancel", job="a"), second)
    assert "there is no job" in reason
    assert unended(db) == [("b", 2)]


def test_a_verb_that_is_sent_again_under_its_id_is_not_done_again(db, host):
    cancel = verb("cancel", job="a") | {"id": "once"}
    assert not send(host, echo(id="a"), cancel, verb("retry", job="a"), cancel)
    assert not send(host, cancel)
    assert unended(db) == [("a", None)]


@pytest.mark.parametrize(
    ("document", "reason"),
    [
        ({"task": "workerd.cancel"}, "Expected `object`"),
        (verb("cancel", job="a", force=True), "unknown field `force`"),
        (verb("cancel", job="a") | {"delay": 5}, "delay: a verb is done at once"),
        (verb("signal", job="a"), "missing required field `name`"),
        (verb("retry", job="\0"), "there is no job"),
        (verb("put_schedule", name="a b", **MINUTELY), "is not a name"),
        (verb("put_schedule", name="s", task="echo"), "cron: say when it ticks"),
        (verb("put_schedule", name="s", task="ehco", every=1), 'did you mean "echo"'),
        (verb("put_schedule", name="s", task="workerd.cancel", every=1), "unknown task"),
        (verb("put_schedule", name="s", task="echo", evry=1), 'did you mean "every"'),
        (verb("put_schedule", name="s", task="echo", cron=5), "is not text"),
        (verb("put_schedule", name="s", task="echo", cron="@reboot"), "that host's catalog"),
        (verb("put_schedule", name="s", **MINUTELY, timezone="Mars"), "unknown time zone"),
        (verb("put_schedule", name="s", **MINUTELY, missed="all"), "missed: unknown value"),
        (verb("put_schedule", name="s", **MINUTELY, id="x"), "id: a tick's id"),
        (verb("put_schedule", name="s", **MINUTELY, args="x" * 20_000), "is over 16"),
    ],
)
def test_a_bad_verb_is_refused_with_its_cause_and_changes_nothing(db, host, document, reason):
    [given] = send(host, echo(id="a"), document)
    assert reason in given
    assert ids(db) == ["a"] and not run_time.page(db, "", 1)


@pytest.mark.parametrize("key", [{"id": "a"}, {"unique": "k"}, {"id": "a", "unique": "k"}])
def test_of_many_replacements_in_one_batch_only_the_last_is_left(db, host, key):
    send(host, echo("stored", lock="l", **key))
    assert not send(host, *(echo(n, replace=True, lock="l", **key) for n in range(5)))
    assert [value for _, value in unended(db)] == [4]
    assert [job.state for job in jobs(db)] == ["cancelled"] * 5 + ["queued"]


def test_a_replacement_that_is_sent_again_replaces_nothing(db, host):
    again = echo(id="a", replace=True, revision="r1")
    send(host, again, verb("cancel", job="a"))
    assert not send(host, again)
    assert not unended(db)


def test_a_replacement_that_is_refused_leaves_the_old_job(db, host):
    send(host, echo(1, id="a"), echo(2, id="b", after="a"), uid=1000)
    for fields in ({"after": "absent"}, {"after": "a"}, {"after": "b"}, {"queue": "absent"}):
        assert send(host, echo(id="a", replace=True, **fields), uid=1000)
    assert send(host, echo(id="a", replace=True), uid=1001)
    assert unended(db) == [("a", 1), ("b", 2)]


def test_a_replaced_job_that_was_lined_up_is_cancelled_when_it_comes_back(db, host):
    send(host, echo(1, id="a"))
    claim = host.transact(1, lambda tx: Claimer().claim(tx, workers_for(tx.catalog, 1)))
    assert not send(host, echo(2, id="a", replace=True))
    host.transact(1, lambda tx: outcomes.release(tx, claim.tickets))
    assert unended(db) == [("a", 2)]
    assert json.loads(jobs(db)[0].error)["kind"] == "replaced"


def start_unnoticed(host, job, replacement):
    """The worker has started the job, but the store takes the replacement before it hears that."""
    send(host, job)
    claim = host.transact(1, lambda tx: Claimer().claim(tx, workers_for(tx.catalog, 1)))
    assert not send(host, replacement | {"replace": True})
    return claim.tickets[0]


@pytest.mark.parametrize(
    ("key", "ending", "state"),
    [
        ({"id": "a"}, Ending.SUCCEEDED, "succeeded"),
        ({"id": "a"}, Ending.YIELDED, "cancelled"),
        ({"id": "a"}, Ending.CRASH, "cancelled"),
        ({"unique": "k"}, Ending.YIELDED, "queued"),
    ],
)
def test_a_job_that_loses_its_id_as_it_starts_gets_no_further_attempt(db, host, key, ending, state):
    ticket = start_unnoticed(host, echo(1, **key), echo(2, **key))
    host.transact(2, lambda tx: outcomes.record_outcomes(tx, [Outcome(ticket, ending, 0, 0, 1)]))
    old, new = jobs(db)
    assert (old.state, new.state) == (state, "queued")
    assert json.loads(old.error or "{}").get("kind") == {"cancelled": "replaced"}.get(state)


def test_a_job_that_has_outrun_a_replacement_by_key_is_not_replaced_by_id(host):
    ticket = start_unnoticed(host, echo(id="a", unique="k"), echo(unique="k"))
    host.transact(2, lambda tx: outcomes.record_reports(tx, [ProgressReport(ticket, 0, 1)]))
    [reason] = send(host, echo(id="a", replace=True))
    assert "has started" in reason


def test_no_retry_brings_a_replaced_job_back(db, host):
    send(host, echo(1, id="a", unique="k"), echo(2, id="b", unique="k", replace=True))
    [reason] = send(host, verb("retry", job="a"))
    assert "a newer job has taken its place" in reason
    assert unended(db) == [("b", 2)]


def test_only_the_newest_refusals_are_kept(db, host):
    send(host, *({"task": "", "id": n} for n in range(refusals.MOST_KEPT + 1)))
    assert [len(refusals.of_job(db, id)) for id in ("0", "1")] == [0, 1]
    host.transact(31 * 86400, refusals.forget_old)
    assert not refusals.of_job(db, "1")


def test_a_run_time_schedule_follows_the_same_rules_as_the_catalogs(db, tmp_path):
    keys = {"task": "echo", "every": "1m", "missed": "run_all", "max_missed": 2, "priority": 3}
    host = Host(db, tmp_path, "a", {"one": keys}).start(1)
    send(host, verb("put_schedule", name="two", **keys))
    for second in (60, 120, 400):
        host.tick(second)
        tick(host, second)
    made = {
        name: [(job.id[3:], job.state, job.priority) for job in jobs(db) if job.source == name]
        for name in ("one", "two")
    }
    assert made["one"] == made["two"] and len(made["one"]) == 3


def test_putting_a_schedule_again_keeps_its_place_owner_and_pause(db, host):
    put = verb("put_schedule", name="s", **MINUTELY)
    send(host, put, uid=1000)
    send(host, put, second=61)
    tick(host, 61)
    assert ticks(db) == ["s@00:01:00Z"] and jobs(db)[-1].dropped_by == 1000
    host.transact(62, lambda tx: pause_schedule(tx, "s"))
    send(host, put, second=63, uid=1000)
    tick(host, 120)
    assert run_time.page(db, "", 1)[0].state.skipped == {"paused": 1}


def test_a_run_time_schedule_obeys_the_catalogs_policy(db, host):
    put = verb("put_schedule", name="s", **MINUTELY)
    send(host, put)
    host.schedules.catalog.tasks["echo"].submit = False
    host.schedules = Schedules(host.schedules.catalog)
    assert "`submit: false`" in send(host, put)[0]
    tick(host, 60)
    assert ticks(db) == []


def test_a_tick_whose_task_has_left_the_catalog_is_counted_and_the_schedule_stays(db, host):
    send(host, verb("put_schedule", name="s", **MINUTELY))
    catalog = host.schedules.catalog
    echo_task = catalog.tasks.pop("echo")
    host.schedules = Schedules(catalog)
    tick(host, 60)
    catalog.tasks["echo"] = echo_task
    host.schedules = Schedules(catalog)
    tick(host, 120)
    assert ticks(db) == ["s@00:02:00Z"]
    assert run_time.page(db, "", 1)[0].state.skipped == {"rejected": 1}


def test_a_catalog_takes_only_its_own_names_from_run_time_schedules(db, host, tmp_path):
    send(host, *(verb("put_schedule", name=name, **MINUTELY) for name in ("kept", "taken")))
    Host(db, tmp_path, "b", {"taken": MINUTELY}).start(2)
    assert [each.name for each in run_time.page(db, "", 9)] == ["kept"]
    assert "the catalog's" in send(host, verb("delete_schedule", name="taken"))[0]


def test_a_clock_set_back_while_down_stalls_no_run_time_schedule(db, host):
    send(host, verb("put_schedule", name="s", **MINUTELY), second=7200)
    tick(host, 7260)
    host.start(1)
    for second in (1, 60):
        tick(host, second)
    assert ticks(db) == ["s@02:01:00Z", "s@00:01:00Z.1"]
