from contextlib import closing

import pytest

from tests.system.postgres import PostgresServer


@pytest.fixture(scope="session")
def postgres():
    with closing(PostgresServer()) as server:
        yield server


@pytest.fixture
def store_url(postgres):
    """An empty database. `site.base["store"] = store_url` puts a site on it."""
    return postgres.new_database()
