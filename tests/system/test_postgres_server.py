"""What workerd asks of a server, and how it behaves in a database that it shares with an app."""

from contextlib import closing
from random import Random

import psycopg
import pytest

from tests.rig import until
from tests.system.postgres import PostgresServer, Replica, copy_by_dump, sql
from workerd.core.catalog import Catalog, Task
from workerd.core.job import Job
from workerd.core.record import rfc3339
from workerd.store.cluster import notify
from workerd.store.db.postgres import connection
from workerd.store.db.postgres.database import Postgres
from workerd.store.db.postgres.errors import ServerTooOld
from workerd.store.jobs import ready_queue
from workerd.store.jobs.accept import accept
from workerd.store.jobs.after_end import settle
from workerd.store.jobs.cancel import cancel_jobs
from workerd.store.jobs.transaction import Transaction

TABLES = (
    "SELECT relname FROM pg_class WHERE relnamespace = 'workerd'::regnamespace AND relkind = 'r'"
)
PAGES_READ = """
    SELECT sum(pg_stat_get_xact_blocks_fetched(oid))::bigint FROM pg_class
    WHERE relnamespace = 'workerd'::regnamespace
"""


@pytest.fixture
def made(store_url):
    with closing(Postgres(store_url, write=True)) as db, db.writing():
        pass
    return store_url


def test_jobs_run_in_a_database_that_publishes_all_its_tables(hosts, store_url):
    sql(store_url, "CREATE PUBLICATION everything FOR ALL TABLES")
    site = hosts("a").start()
    assert site.run("echo", [1], reply=True, lock="one")["result"] == 1
    keyless = "NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)"
    assert sql(store_url, f"{TABLES} AND {keyless}") == []


def test_a_dump_is_restored_with_its_jobs(hosts, postgres, store_url):
    site = hosts("a").start()
    site.ask("pause", queue="default", paused=True)
    site.wait(id := site.submit("echo", [1]), "queued")
    copy_by_dump(store_url, restored := postgres.new_database())
    other = hosts("b", store=restored).start()
    other.ask("pause", queue="default", paused=False)
    assert other.wait(id)["result"] == 1


def test_all_text_sorts_by_its_bytes(made):
    query = (
        "SELECT DISTINCT collation_name FROM information_schema.columns "
        "WHERE table_schema = 'workerd' AND data_type = 'text'"
    )
    assert sql(made, query) == [("C",)]


def test_sql_writes_a_time_as_python_does(made):
    random = Random(1)
    times = [random.uniform(0, 4e9) for _ in range(5000)]
    times += [1_800_000_000 + fraction for fraction in (0.0, 0.9999996, 1 / 128, 3 / 128)]
    written = sql(made, "SELECT workerd.rfc3339(each) FROM unnest(%s::float8[]) AS each", times)
    assert [text for (text,) in written] == list(map(rfc3339, times))


def test_a_server_that_is_too_old_is_refused_before_anything_is_made(store_url, monkeypatch):
    [(number,)] = sql(store_url, "SHOW server_version_num")
    version = int(number) // 10_000
    monkeypatch.setattr(connection, "OLDEST_SERVER", version + 1)
    with pytest.raises(ServerTooOld, match=f"PostgreSQL {version}; workerd needs {version + 1}"):
        Postgres(store_url, write=True).check()
    assert sql(store_url, "SELECT 1 FROM pg_namespace WHERE nspname = 'workerd'") == []


def test_a_database_in_sql_ascii_stops_the_start(site, postgres, store_url):
    sql(store_url, "CREATE DATABASE bytes TEMPLATE template0 ENCODING SQL_ASCII " + postgres.PLAIN)
    refusal = site.configure(store=postgres.url("bytes")).cli("run", status=1, timeout=60).stderr
    assert "its encoding is SQL_ASCII; workerd needs UTF8" in refusal


def test_of_several_servers_the_writable_one_is_found(site):
    with closing(PostgresServer()) as primary:
        url = primary.new_database()
        with closing(Replica(primary)) as replica:
            both = url.replace("@", f"@{replica.host}:{replica.port},")
            assert site.start(store=both).run("echo", [1])["result"] == 1
            site.stop()
            primary.stop()
            id = site.start().submit("echo", [2], reply=True)  # it starts with only a standby up
            replica.promote()
            assert site.reply(id)["result"] == 2


def backends(watcher):
    query = "SELECT pid, wait_event FROM pg_stat_activity WHERE application_name ~ %s"
    return dict(watcher.execute(query, ["^workerd (heartbeat )?[0-9a-f]+$"]).fetchall())


def test_while_the_standby_is_down_jobs_run_on_and_no_backend_is_added(hosts):
    with closing(PostgresServer()) as server:
        url = server.new_database()
        sites = [hosts(name, store=url, lease="6s").start(workers=1) for name in "ab"]
        running = sites[0].submit("hold")
        sites[0].wait(running, "running")
        with psycopg.connect(url, autocommit=True) as watcher:
            until(lambda: len(backends(watcher)) == 6)
            before = backends(watcher).keys()
            server.set("synchronous_standby_names", "absent")
            [(since,)] = watcher.execute("SELECT date_part('epoch', now())")
            later = [site.submit("echo", [1], id=site.base["host"]) for site in sites]
            until(lambda: {"SyncRep", "advisory"} <= set(backends(watcher).values()))
            renewed = "SELECT min(seen_at) FROM workerd.leases"
            until(lambda: watcher.execute(renewed).fetchone()[0] > since + 7, what="a lease's time")
            assert backends(watcher).keys() == before

            [waiter] = [pid for pid, event in backends(watcher).items() if event == "advisory"]
            for site in sites:
                assert "lapsed" not in site.log()
                site.kill(everything=True)
            until(lambda: waiter not in backends(watcher), what="a dead host's backend to end")
        server.set("synchronous_standby_names", "")
        for site in sites:
            site.start().release()
        assert [sites[0].wait(id)["state"] for id in (running, *later)] == ["succeeded"] * 3


def test_under_an_old_snapshot_a_turn_reads_no_more_pages_as_time_goes_on(made):
    catalog = Catalog(tasks={"echo": Task(call="tasks:echo")})

    def pages_for_jobs(db, names):
        pages = 0
        for name in names:
            with db.writing() as now:
                [(before,)] = db.rows(PAGES_READ)
                tx = Transaction(db, catalog, now, "host")
                tx.host.bookmarks = str(name)
                accept(tx, [Job(str(name), "echo", "default", 0, "test", "[]")])
                assert len(ready_queue.fronts(tx.db, [("default", "", 2)])[0]) == 1
                cancel_jobs(tx, list(tx.by_id([str(name)]).values()))
                settle(tx)
                notify.announce(tx)
                tx.close()
                pages += db.rows(PAGES_READ)[0][0] - before
        return pages

    with closing(Postgres(made, write=True)) as db, psycopg.connect(made) as dump:
        pages_for_jobs(db, range(10))
        dump.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        cancelled = "SELECT jobs FROM workerd.counts WHERE state = 'cancelled'"
        assert dump.execute(cancelled).fetchall() == [(10,)]
        early, _, late = (
            pages_for_jobs(db, range(*span)) for span in ((10, 210), (210, 1500), (1500, 1700))
        )
        assert late < 1.5 * early
        assert dump.execute(cancelled).fetchall() == [(10,)]
    assert sql(made, cancelled) == [(1700,)]
