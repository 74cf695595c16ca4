"""Jobs in the transactions of SQLAlchemy, async psycopg and asyncpg, on a real PostgreSQL."""

import asyncio
import contextlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import psycopg
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import (
    AsyncSession,
    async_scoped_session,
    async_sessionmaker,
    create_async_engine,
)

import workerd
from tests.manual import follow, shell
from tests.rig import Site, free_port, until
from tests.system.postgres import sql
from tests.system.visitor import Visitor, serving
from workerd.core.errors import UsageError

ODD = "é\0 '%s' :p0 $1 \\u0000\"{}"
APPS_TEST = """
import asyncio
from shop.web import Session, place_order

def test_receipt(workerd_inline):
    async def order(seat):
        async with Session() as session:
            await place_order(f"{seat}@example.org", seat, session)
    asyncio.run(order("1"))
    asyncio.run(order("2"))
    assert workerd_inline.results() == ["sent to 1@example.org", "sent to 2@example.org"]
"""


@pytest.fixture(scope="module")
def url(postgres, tmp_path_factory):
    """Of a database on which a daemon runs."""
    with contextlib.closing(Site(tmp_path_factory.mktemp("site"))) as site:
        site.base["store"] = postgres.new_database()
        site.start(workers=1)
        yield site.base["store"]


def with_driver(url, driver):
    return url.replace("postgresql", f"postgresql+{driver}", 1)


def exists(url, handle):
    return sql(url, "SELECT workerd.job_record(%s)", handle.id) != [(None,)]


@contextlib.asynccontextmanager
async def opened(kind, url):
    """A connection, and a function that begins a transaction on it."""
    if kind == "asyncpg":
        async with asyncpg.create_pool(url, min_size=1) as pool, pool.acquire() as connection:
            yield connection, connection.transaction
    elif kind == "psycopg":
        connecting = psycopg.AsyncConnection.connect(url, autocommit=True, row_factory=dict_row)
        async with await connecting as connection:
            yield connection, connection.transaction
    else:
        engine = create_async_engine(with_driver(url, "psycopg" if kind == "core" else "asyncpg"))
        if kind == "scoped":
            connection = async_scoped_session(async_sessionmaker(engine), asyncio.current_task)
        else:
            connection = await engine.connect() if kind == "core" else AsyncSession(engine)
        yield connection, connection.begin
        await connection.close()
        await engine.dispose()


@pytest.mark.parametrize("kind", ["asyncpg", "psycopg", "session", "scoped", "core"])
def test_job_commits_or_rolls_back_with_an_async_transaction(url, kind):
    async def main():
        async with opened(kind, url) as (connection, transaction):
            client = workerd.Client(connection=connection)
            with pytest.raises(ZeroDivisionError):
                async with transaction():
                    dropped = await client.asubmit("echo", ["dropped"])
                    assert (await dropped.arecord())["state"] == "queued"
                    with pytest.raises(UsageError, match="commit, then wait"):
                        await dropped.aresult()
                    raise ZeroDivisionError
            async with transaction():
                kept = await client.asubmit_many({"task": "echo", "args": [n]} for n in (1, ODD))
                assert not exists(url, kept[0])
            assert [await each.aresult(30) for each in kept] == [1, ODD]
            assert not exists(url, dropped)
            with pytest.raises(UsageError, match="asubmit"):
                client.submit("echo")

    asyncio.run(main())


@pytest.mark.parametrize("kind", ["session", "scoped", "core"])
def test_job_commits_or_rolls_back_with_sqlalchemys_transaction(url, kind):
    engine = sqlalchemy.create_engine(with_driver(url, "psycopg"), poolclass=sqlalchemy.NullPool)
    if kind == "scoped":
        connection = orm.scoped_session(orm.sessionmaker(engine))
    else:
        connection = engine.connect() if kind == "core" else orm.Session(engine)
    with contextlib.closing(connection):
        client = workerd.Client(connection=connection)
        dropped = client.submit("echo", ["dropped"])
        connection.rollback()
        kept = [client.submit("echo", [ODD]), asyncio.run(client.asubmit("echo", [2]))]
        with connection.begin_nested() as savepoint:
            undone = client.submit("echo", ["undone"])
            savepoint.rollback()
        assert not any(exists(url, each) for each in kept)
        connection.commit()
        assert [each.result(30) for each in kept] == [ODD, 2]
    assert not exists(url, dropped) and not exists(url, undone)


def test_cancel_joins_an_async_transaction_too(url):
    async def main():
        async with opened("asyncpg", url) as (connection, transaction):
            later = await workerd.Client(connection=connection).asubmit("echo", [1], delay="1d")
            async with transaction():
                await later.acancel()
            assert (await later.await_end(30))["state"] == "cancelled"

    asyncio.run(main())


def test_submit_that_is_cancelled_writes_nothing_after_the_rollback(url):
    async def main():
        loop = asyncio.get_running_loop()
        reading = asyncio.Event()

        def jobs():
            loop.call_soon_threadsafe(reading.set)
            asyncio.run_coroutine_threadsafe(asyncio.wait([request]), loop).result()
            yield {"task": "echo", "id": "cancelled"}
            loop.call_soon_threadsafe(reading.set)

        async with opened("asyncpg", url) as (connection, transaction):
            client = workerd.Client(connection=connection)

            async def serve():
                async with transaction():
                    await client.asubmit_many(jobs())

            request = asyncio.create_task(serve())
            await reading.wait()
            reading.clear()
            request.cancel()
            await reading.wait()
            await (await client.asubmit("echo", [1])).aresult(30)
            assert await client.handle("cancelled").arecord() is None

    asyncio.run(main())


def test_submits_do_not_wait_for_the_threads_that_connecting_needs(url):
    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        async with opened("session", url.replace("127.0.0.1", "localhost")) as (session, begin):
            async with begin():
                handle = await workerd.Client(connection=session).asubmit("echo", [3])
            assert await handle.aresult(30) == 3

    asyncio.run(main())


def test_what_has_no_transaction_on_postgresql_is_refused(url):
    async def main():
        async with asyncpg.create_pool(url, min_size=0) as pool:
            for wrong in (pool, engine, orm.sessionmaker(engine), url):
                with pytest.raises(UsageError, match="no transaction for the job to join"):
                    workerd.Client(connection=wrong)

    engine = sqlalchemy.create_engine("sqlite://")
    asyncio.run(main())
    with orm.Session(engine) as session, pytest.raises(UsageError, match="is to sqlite"):
        workerd.Client(connection=session).submit("echo")


def test_fastapi_page_sends_one_receipt_for_each_order(site, store_url, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", store_url)
    assert follow("fastapi.md", site, settings="pool: {size: 1}")
    port, visitor = free_port(), Visitor()
    command = [sys.executable, "-m", "uvicorn", "shop.web:app", "--port", port]
    with serving(command, port, cwd=site.folder) as url:
        seats = ["12A", "12A", "12B"]
        answers = [visitor.get(f"{url}/orders?email=a@example.org&seat={n}", b"") for n in seats]
        assert [status for status, _, _ in answers] == [200, 409, 200]
        ended = {"state": "succeeded", "result": "sent to a@example.org"}
        for _, body, _ in answers[::2]:
            page = f"{url}/jobs/{json.loads(body)['job']}"
            until(lambda page=page: json.loads(visitor.get(page)[1]) == ended)
        assert [visitor.get(f"{url}/jobs/{id}")[0] for id in ("unknown", "%20")] == [404, 404]
    assert sql(store_url, "SELECT receipt_sent FROM orders") == [(True,), (True,)]
    assert len(site.json("jobs")) == 2
    (site.folder / "test_shop.py").write_text(APPS_TEST)
    assert "1 passed" in shell("python -m pytest -q test_shop.py", site)
