import psycopg
import pytest

from tests.store.make_format import FORMATS
from tests.store.old_store import RELEASED, check_it_opens_whole_and_finishes


@pytest.mark.parametrize("version", RELEASED)
def test_a_store_of_each_format_opens_whole_and_its_jobs_go_on(site, store_url, version):
    with psycopg.connect(store_url) as connection:
        connection.execute((FORMATS / f"{version}.postgres.sql").read_text())
    site.base["store"] = store_url
    check_it_opens_whole_and_finishes(site)
