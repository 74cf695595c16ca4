"""A store of each format opens whole, and a newer one is refused."""

from contextlib import closing

import apsw
import pytest

from tests.store.make_format import FORMATS
from tests.store.old_store import RELEASED, check_it_opens_whole_and_finishes
from tests.torture import ledger
from workerd.core.errors import StoreError
from workerd.store.db import schema
from workerd.store.db.sqlite import Sqlite


def store_of_format(site, version, more=""):
    site.state.mkdir()
    with closing(apsw.Connection(str(site.state / "jobs.db"))) as store:
        store.execute((FORMATS / f"{version}.sqlite.sql").read_text() + more).fetchall()
        store.pragma("journal_mode", "wal")
    return site.state / "jobs.db"


def layout(path):
    with closing(Sqlite(str(path), write=True)) as db:
        names = db.rows("SELECT type, name FROM sqlite_master ORDER BY name")
        return [(name, db.rows(f"PRAGMA {kind}_info({name})")) for kind, name in names]


@pytest.mark.parametrize("version", RELEASED)
def test_a_store_of_each_format_opens_whole_and_its_jobs_go_on(site, version):
    store = store_of_format(site, version)
    assert layout(store) == layout(site.folder / "new.db")
    check_it_opens_whole_and_finishes(site, version)


@pytest.mark.parametrize("command", ["run", "jobs"])
def test_a_newer_format_is_refused_and_left_untouched(site, command):
    store = store_of_format(site, 1, f"PRAGMA user_version = {schema.VERSION + 1}")
    before = store.read_bytes()
    assert "made by a newer workerd" in site.configure().cli(command, status=1, timeout=60).stderr
    assert store.read_bytes() == before


@pytest.mark.parametrize("words", [["jobs"], ["cancel", "scheduled"], ["pause", "default"]])
def test_a_command_leaves_an_older_format_alone_and_asks_for_a_restart(site, words):
    store = store_of_format(site, 1)
    before = store.read_bytes()
    assert "restart the daemon" in site.configure().cli(*words, status=1).stderr
    assert store.read_bytes() == before


def test_a_backup_before_the_first_start_keeps_the_older_format(site):
    store = store_of_format(site, 1)
    site.configure().cli("backup", site.folder / "copy.db")
    for file in (store, site.folder / "copy.db"):
        with closing(apsw.Connection(str(file))) as db:
            assert db.pragma("user_version") == 1
            assert db.execute("SELECT state FROM jobs WHERE id = 'failed'").get == "failed"


def test_new_steps_apply_in_order_and_all_or_not_at_all(site, monkeypatch):
    store = str(store_of_format(site.configure(), 1))
    steps = [*schema.STEPS, "ALTER TABLE jobs ADD colour TEXT", "UPDATE jobs SET colour = 'red'"]
    monkeypatch.setattr(schema, "VERSION", len(steps))
    monkeypatch.setattr(schema, "STEPS", [*steps[:-1], "UPDATE jobs SET no_such_column = 1"])
    with pytest.raises(StoreError, match="no_such_column"):
        Sqlite(store, write=True)
    with pytest.raises(StoreError, match="older format"):
        Sqlite(store, write=False)
    monkeypatch.setattr(schema, "STEPS", steps)
    for _ in range(2):
        Sqlite(store, write=True).close()
    assert ledger.rows(site, "SELECT DISTINCT colour FROM jobs") == [("red",)]
