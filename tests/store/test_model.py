import re
from contextlib import closing

import pytest

from tests.store.model import Model
from workerd.core.job import State
from workerd.store.db.sqlite import Sqlite


@pytest.mark.parametrize("shared", [False, True], ids=["one host", "three hosts"])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("allowance", [None, 3], ids=["at once", "as chores"])
def test_no_history_exceeds_a_limit_or_strands_a_job(tmp_path, seed, shared, allowance):
    with closing(Sqlite(str(tmp_path / "jobs.db"), write=True)) as db:
        db.shared = shared  # the rules for several hosts need nothing of PostgreSQL
        model = Model(db, seed, allowance)
        model.run(300)
    assert model.seen.keys() >= set(State) - {State.EXPIRED}


def test_no_rule_reads_the_whole_of_a_table_that_grows_with_the_jobs(tmp_path, monkeypatch):
    statements = {}
    execute = Sqlite._execute

    def noting(db, sql, parameters):
        statements[sql] = parameters
        return execute(db, sql, parameters)

    with closing(Sqlite(str(tmp_path / "jobs.db"), write=True)) as db:
        model = Model(db, seed=0)
        transact = model.transact

        def transact_and_note(*args):  # the model's own checks read whole tables
            with monkeypatch.context() as patch:
                patch.setattr(Sqlite, "_execute", noting)
                return transact(*args)

        model.transact = transact_and_note
        model.run(300)
        whole = re.compile(r"SCAN (jobs|edges?|line|attempts|payloads|results)( USING INDEX.*)?")
        scans = [
            sql
            for sql, parameters in statements.items()
            for *_, step in execute(db, f"EXPLAIN QUERY PLAN {sql}", parameters)
            if whole.fullmatch(step)
        ]
    assert any("UPDATE edges" in sql for sql in statements)
    assert not scans
