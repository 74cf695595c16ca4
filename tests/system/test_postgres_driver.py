import re
from contextlib import closing
from random import Random

import pytest

from tests.store.model import Model
from tests.system.postgres import sql
from workerd.core.errors import StoreError
from workerd.store.db.postgres.connection import Connection
from workerd.store.db.postgres.database import Postgres

GROWING = {"jobs", "line", "line_rows", "edges", "attempts", "payloads", "replies", "tenant_rates"}
SCANS = {"Seq Scan", "Index Scan", "Index Only Scan", "Bitmap Heap Scan"}
NEVER_FILTERED = r"\((tenant =|wake_at <=) "  # that would pass over every tenant of a queue
FIRST_COLUMNS = (
    "SELECT DISTINCT ON (indexrelid) indexrelid::regclass::text, attname::text FROM pg_index "
    "JOIN pg_attribute ON attrelid = indrelid AND attnum IN (indkey[0], indkey[1]) "
    "WHERE attname <> 'generation' ORDER BY indexrelid, attnum <> indkey[0]"
)
FILL = """
    INSERT INTO workerd.jobs (seq, state, task, queue, id, priority, source, created_at, due_at)
    SELECT n, 'succeeded', 'plain', 'default', n, 0, '', 0, 0 FROM generate_series(1, 50000) AS n
"""


@pytest.fixture
def db(store_url):
    with closing(Postgres(store_url, write=True)) as made:
        yield made


def test_every_value_comes_back_as_it_went_in_alone_and_in_a_column(db):
    random = Random(1)
    pieces = [
        "\\",
        '"',
        "'",
        "{",
        "}",
        ",",
        " ",
        "\n",
        "\t",
        "\x01",
        "n",
        "u",
        "NULL",
        "é",
        "😀",
        "?",
    ]
    columns = ("seq", "number", "outcome", "started_at", "error", "output")
    with db.writing():
        for batch in range(200):
            rows = [
                (
                    random.choice([-1, 1]) * (2**62 + batch),
                    number,
                    "".join(random.choices(pieces, k=random.randint(0, 3))),
                    random.choice([None, 0, 1e-7, 1e22, 1_800_000_000 + random.random()]),
                    random.choice([None, "", "null"]),
                    random.choice([None, b"", random.randbytes(9)]),
                )
                for number in range(random.randint(1, 4))
            ]
            db.run("DELETE FROM attempts")
            db.insert("attempts", columns, rows)
            query = f"SELECT {', '.join(columns)} FROM attempts WHERE outcome"
            texts = [row[2] for row in rows]
            assert db.rows(f"{query} IN ? ORDER BY number", texts) == rows
            assert rows[0] in db.rows(f"{query} = ? AND outcome <> '?!'", texts[0])


def test_text_sorts_by_its_bytes_whatever_the_locale(db):
    names = ["", "@host", "B", "_", "a", "é"]
    with db.writing():
        db.insert("queues", ("name",), [(name,) for name in names])
        assert [name for (name,) in db.rows("SELECT name FROM queues ORDER BY name")] == names


def test_a_statement_that_fails_unawaited_fails_its_transaction(db):
    with pytest.raises(StoreError, match="queues_pkey") as caught, db.writing():
        db.run("UPDATE counter SET last = 5")
        db.insert("queues", ("name",), [("private",), ("private",)])
    assert "private" not in str(caught.value)
    with db.writing():
        assert db.rows("SELECT last FROM counter") == [(0,)]


def test_an_answer_that_was_asked_ahead_is_never_stale(db):
    for number in range(3):
        with db.writing():
            assert db.usual_rows("counter", "SELECT last FROM counter") == [(number,)]
            db.run("UPDATE counter SET last = last + 1")
            assert db.usual_rows("counter", "SELECT last FROM counter") == [(number + 1,)]


def test_commits_are_durable_whatever_the_database_prefers(db, store_url):
    name = store_url.rpartition("/")[2]
    sql(store_url, f"ALTER DATABASE {name} SET synchronous_commit = off")
    with db.writing():
        assert db.rows("SHOW synchronous_commit") == [("on",)]


def nodes(plan):
    yield plan
    for child in plan.get("Plans", ()):
        yield from nodes(child)


def scans_of_whole_tables(db):
    """In the plans of the statements that this connection has prepared."""
    found = []
    with db.writing():
        first_columns = dict(db.rows(FIRST_COLUMNS))
        prepared = (
            "SELECT name, statement, cardinality(parameter_types) FROM pg_prepared_statements"
        )
        for name, statement, count in db.rows(prepared):
            if not re.search(rf"(FROM|UPDATE) ({'|'.join(GROWING)})\b", statement):
                continue
            if statement.startswith("EXPLAIN") or not count:  # the model's checks read everything
                continue
            [([explained],)] = db.rows(
                f'EXPLAIN (FORMAT JSON) EXECUTE "{name}"({", ".join(["NULL"] * count)})'
            )
            for node in nodes(explained["Plan"]):
                if node.get("Relation Name") in GROWING and node["Node Type"] in SCANS:
                    first = first_columns.get(node.get("Index Name"))
                    is_indexed = re.search(rf"\({first} ", node.get("Index Cond", ""))
                    if not is_indexed or re.search(NEVER_FILTERED, node.get("Filter", "")):
                        found.append((statement[-200:], node.get("Index Name")))
    return found


def test_no_writer_scans_a_table_whatever_size_it_had_when_the_plan_was_made(db, store_url):
    model = Model(db, 1)
    limited = [{"task": "plain", "queue": "tenants", "tenant": tenant} for tenant in "xy" * 3]
    model.commit(model.daemons[0], model.submitting(limited))
    model.run(250)
    scans = {"never analyzed": scans_of_whole_tables(db)}
    tables = ", ".join(f"workerd.{table}" for table in GROWING - {"line"})
    for size, change in {"small": "SELECT", "empty": f"TRUNCATE {tables}", "large": FILL}.items():
        sql(store_url, change)
        sql(store_url, "VACUUM ANALYZE")
        scans[size] = scans_of_whole_tables(db)
    assert not any(scans.values()), "\n".join(f"{k}: {s}" for k in scans for s in scans[k])


def test_queries_that_keep_following_each_other_take_one_round_trip_and_stay_true(db, monkeypatch):
    waits = []
    answers = Connection.answers
    monkeypatch.setattr(Connection, "answers", lambda *given: waits.append(1) or answers(*given))
    names = ["a", "b", "c"]
    paused = "SELECT paused FROM queues WHERE name = ?"
    with db.writing():
        db.insert("queues", ("name",), [(name,) for name in names])
    for number in range(1, 5):
        with db.writing():
            db.run("UPDATE queues SET paused = ?", number)
            waits.clear()
            assert [db.rows(paused, name) for name in names] == [[(number,)]] * 3
    assert len(waits) == 2  # with the commit
    with db.writing():
        db.rows(paused, "a")
        db.run("DELETE FROM queues WHERE name = 'b'")
        assert db.rows(paused, "b") == []
