import psycopg
import pytest

from tests.store.make_format import FORMATS
from tests.store.old_store import RELEASED, check_it_opens_whole_and_finishes
from tests.system.postgres import sql
from workerd.store.db import schema


@pytest.mark.parametrize("version", RELEASED)
def test_a_store_of_each_format_opens_whole_and_its_jobs_go_on(site, store_url, version):
    with psycopg.connect(store_url) as connection:
        connection.execute((FORMATS / f"{version}.postgres.sql").read_text())
    site.base["store"] = store_url
    if version < schema.VERSION:  # other hosts may still run on it
        assert "all hosts" in site.configure().cli("cancel", "scheduled", status=1).stderr
        assert sql(store_url, "SELECT version FROM workerd.format") == [(version,)]
    check_it_opens_whole_and_finishes(site, version)
