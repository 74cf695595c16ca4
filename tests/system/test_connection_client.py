"""`workerd.Client(connection=...)` on a real PostgreSQL."""

import psycopg
import pytest
from psycopg.rows import dict_row

import workerd
from tests.system.postgres import PASSWORD, sql
from workerd.core.record import Record


@pytest.fixture
def running(site, store_url):
    site.base["store"] = store_url
    return site.start()


def test_job_commits_or_rolls_back_with_its_transaction(running, store_url):
    with psycopg.connect(store_url, row_factory=dict_row) as connection:
        client = workerd.Client(connection=connection)
        dropped = client.submit("mark", ["dropped"])
        with pytest.raises(workerd.WorkerdError, match="commit, then wait"):
            dropped.result()
        connection.rollback()
        kept = client.submit_many([{"task": "mark", "args": [name]} for name in "ab"])
        connection.commit()
        assert [each.result(30) for each in kept] == ["a", "b"]
        with pytest.raises(workerd.WorkerdError, match="it was rolled back"):
            dropped.result()
    assert sorted(running.lines()) == ["a", "b"]


@pytest.mark.parametrize("value", ["é\0'%s\\u0000\"{}", 2**64 - 1, "x" * 500_000], ids=type)
def test_record_is_the_same_as_everywhere_else(running, store_url, value):
    with psycopg.connect(store_url) as connection:
        handle = workerd.Client(connection=connection).submit("echo", [value])
        early = handle.record()
        connection.commit()
        record, shown = handle.wait(30), running.show(handle.id)
    assert (early["state"], early["args"], record["result"]) == ("queued", [value], value)
    assert record == {name: shown[name] for name in Record.__struct_fields__}
    assert early.keys() == record.keys()


def test_role_with_the_documented_grants_sees_a_rejection(running, store_url):
    sql(store_url, f"CREATE ROLE python_app LOGIN PASSWORD '{PASSWORD}'")
    sql(store_url, "GRANT USAGE ON SCHEMA workerd TO python_app")
    with psycopg.connect(store_url, user="python_app", autocommit=True) as connection:
        client = workerd.Client(connection=connection)
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            client.handle("a").record()
        sql(
            store_url, "GRANT EXECUTE ON FUNCTION workerd.enqueue, workerd.job_record TO python_app"
        )
        with pytest.raises(workerd.JobFailed, match='unknown task "ecko"'):
            client.submit("ecko").result(30)
