import json
from contextlib import closing

import pytest

from tests.store.demand import workers_for
from workerd.config.load import load_catalog
from workerd.store import cursors
from workerd.store.db import rows
from workerd.store.db.sqlite import Sqlite
from workerd.store.jobs.after_end import settle
from workerd.store.jobs.claim import Claimer
from workerd.store.jobs.transaction import Transaction
from workerd.store.schedules.ticking import Schedules

MIDNIGHT = 1_798_761_600
MINUTELY = {"task": "echo", "cron": "* * * * *", "overlap": "allow"}


@pytest.fixture
def db(tmp_path):
    with closing(Sqlite(str(tmp_path / "jobs.db"), write=True)) as made:
        yield made


@pytest.fixture
def host(db, tmp_path):
    return lambda schedules, name="a": Host(db, tmp_path, name, schedules)


class Host:
    """A daemon's use of the store, at the seconds after midnight that a test chooses."""

    def __init__(self, db, folder, name, schedules):
        file = folder / f"{name}.yaml"
        tasks = {"echo": {"command": ["echo"]}}
        file.write_text(json.dumps({"host": name, "tasks": tasks, "schedules": schedules}))
        self.db, self.schedules = db, Schedules(load_catalog(str(file)))

    def transact(self, second, work):
        catalog = self.schedules.catalog
        with self.db.writing():
            tx = Transaction(self.db, catalog, MIDNIGHT + second, catalog.host)
            answer = work(tx)
            settle(tx)
            tx.close()
        return answer

    def start(self, second, boot="first"):
        self.transact(second, lambda tx: self.schedules.adopt(tx, boot))
        return self

    def tick(self, second):
        def entries(tx):
            return self.schedules.entries(tx, list(self.schedules.timetables))

        return self.transact(second, lambda tx: self.schedules.tick(tx, entries(tx), 0))

    def claim(self, second):
        claim = self.transact(second, lambda tx: Claimer().claim(tx, workers_for(tx.catalog, 100)))
        return [ticket.id for ticket in claim.tickets]


def jobs(db):
    return rows.select(db, "ORDER BY seq")


def ids(db):
    return [job.id.replace("2027-01-01T", "") for job in jobs(db)]


def test_hosts_that_share_a_store_make_one_job_of_a_tick(db, host):
    db.shared = True
    hosts = [host({"beat": MINUTELY}, name).start(1) for name in "ab"]
    for second in (60, 60.5, 120):
        for each in hosts:
            each.tick(second)
        hosts.reverse()
    assert ids(db) == ["beat@00:01:00Z", "beat@00:02:00Z"]


def test_each_host_gets_and_runs_its_own_tick(db, host):
    db.shared = True
    hosts = {name: host({"beat": {**MINUTELY, "each_host": True}}, name).start(1) for name in "ab"}
    for each in hosts.values():
        each.tick(60)
    for name, each in hosts.items():
        assert each.claim(61) == [f"beat@2027-01-01T00:01:00Z@{name}"]


def test_host_leaves_the_cursors_of_schedules_that_it_never_had(db, host):
    db.shared = True
    host({"beat": MINUTELY}, "a").start(1)
    host({}, "b").start(2)
    assert list(cursors.load(db)) == ["beat"]


def test_changed_or_restored_schedule_has_missed_nothing(db, host):
    hourly = {**MINUTELY, "cron": "@hourly"}
    host({"changed": hourly, "restored": MINUTELY}).start(1)
    host({"changed": hourly}).start(2)
    assert host({"changed": MINUTELY, "restored": MINUTELY}).start(630).tick(630).skipped == []
    assert ids(db) == []


def test_ticks_made_up_run_one_at_a_time_and_are_not_born_expired(db, host):
    beat = {**MINUTELY, "overlap": "skip", "missed": "run_all", "expires_in": 20}
    host({"beat": beat}).start(1).tick(210)
    assert [job.state for job in jobs(db)] == ["queued", "waiting", "waiting"]


def test_job_fields_count_from_the_tick(db, host):
    beat = {**MINUTELY, "priority": 3, "delay": "5s", "expires_in": "30s", "args": {"a": 1}}
    host({"beat": beat}).start(1).tick(60.2)
    (job,) = jobs(db)
    assert (job.priority, job.args, job.source) == (3, '{"a":1}', "beat")
    assert (job.due_at, job.notes.expires_at) == (MIDNIGHT + 65, MIDNIGHT + 90)


def test_tick_that_the_store_refuses_is_counted(host):
    done = host({"beat": {**MINUTELY, "after": ["absent"]}}).start(1).tick(60)
    assert done.skipped == [("beat", "rejected", 1)]


def test_reboot_ticks_once_a_boot_and_not_for_a_reload(db, host):
    daemon = host({"boot": {"task": "echo", "cron": "@reboot"}})
    for second, boot in enumerate([None, "first", None, "first", "second"]):
        daemon.start(second, boot)
    assert ids(db) == ["boot@00:00:01Z", "boot@00:00:04Z"]


def test_clock_set_back_while_down_stalls_no_interval_and_repeats_no_daily_job(db, host):
    daemon = host(
        {
            "daily": {**MINUTELY, "cron": "1 0 * * *"},
            "beat": {"task": "echo", "every": 60, "overlap": "allow"},
        }
    )
    daemon.start(1).tick(60)
    daemon.start(0).tick(0)
    daemon.tick(60)
    assert ids(db) == ["daily@00:01:00Z", "beat@00:01:00Z", "beat@00:01:00Z.1"]
