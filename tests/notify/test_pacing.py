"""How many messages a day of trouble makes, on a store with a clock that the test moves."""

from contextlib import closing

import pytest

from workerd.core.alerts import Kind
from workerd.core.catalog import Catalog, Notify
from workerd.store.alerts import outbox
from workerd.store.alerts.table import Alerts
from workerd.store.db.sqlite import Sqlite
from workerd.store.jobs.transaction import Transaction

CATALOG = Catalog(host="here", notify=Notify(mail=["ops"]))
START = 1_800_000_000


@pytest.fixture
def told(tmp_path):
    """Calls `step` at each of these seconds, and gives each message with its second."""

    def run(step, seconds):
        with closing(Sqlite(f"{tmp_path}/jobs.db", write=True)) as db, db.writing():
            for second in seconds:
                tx = Transaction(db, CATALOG, START + second)
                alerts = Alerts(tx)
                step(alerts, tx.now, second)
                alerts.tell()
                alerts.save()
                tx.close()
            messages = outbox.oldest(db, 10_000)
        return [(each.at - START, each.subject.partition(": ")[2]) for each in messages]

    return run


def fail(alerts, now, cause="", task="sync"):
    alerts.about(Kind.FAILED, task).happen(alerts.settings, now, lambda: "", cause)


def succeed(alerts):
    alerts.about(Kind.FAILED, "sync").mended = True


def test_what_keeps_failing_is_counted_once_an_hour(told):
    assert told(lambda alerts, now, _: fail(alerts, now), range(0, 7300, 10)) == [
        (10, "2 jobs of sync failed"),
        (3610, "362 jobs of sync failed"),
        (7210, "722 jobs of sync failed"),
    ]


def test_callers_cannot_make_a_message_of_each_error(told):
    messages = told(lambda alerts, now, second: fail(alerts, now, str(second)), range(0, 3600, 20))
    assert len(messages) <= 5


def test_task_that_fails_now_and_then_makes_a_few_messages_an_hour(told):
    def step(alerts, now, second):
        if second % 120:
            succeed(alerts)
        else:
            fail(alerts, now)

    assert [second for second, _ in told(step, range(0, 3600, 10))] == [10, 130, 220, 250]


def test_nightly_that_fails_again_is_told_again(told):
    def step(alerts, now, second):
        if second % 86400 == 0:
            fail(alerts, now)

    assert [second for second, _ in told(step, [0, 10, 4000, 86400, 86410])] == [10, 86410]


def test_tasks_that_fail_together_share_a_message(told):
    def step(alerts, now, second):
        for number in range(0 if second else 300):
            fail(alerts, now, task=f"task{number:03}")

    assert told(step, [0, 10]) == [(10, "1 job of task000 failed (and 299 more)")]


def test_bad_health_is_told_once_and_only_if_it_lasts(told):
    def step(alerts, now, second):
        problem = "down" if second < 10 or 100 <= second < 9000 else ""
        alerts.about(Kind.UNHEALTHY, "pool").observe(alerts.settings, now, problem)

    assert told(step, range(0, 10_000, 10)) == [
        (110, "pool is unhealthy"),
        (9010, "pool is healthy again"),
    ]
