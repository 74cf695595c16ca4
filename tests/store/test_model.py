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
