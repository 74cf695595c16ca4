from contextlib import closing

import pytest

from tests.store.model import Model
from workerd.store.db.postgres.database import Postgres


@pytest.mark.parametrize("seed", range(100, 104))
def test_no_history_exceeds_a_limit_or_strands_a_job(store_url, seed):
    with closing(Postgres(store_url, write=True)) as db:
        Model(db, seed, 3 if seed % 2 else None).run(300)
