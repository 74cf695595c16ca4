import tempfile
from contextlib import ExitStack, closing

import pytest

from tests.rig import Site
from tests.system.postgres import PostgresServer


@pytest.fixture(scope="session")
def postgres():
    with closing(PostgresServer()) as server:
        yield server


@pytest.fixture
def store_url(postgres):
    """An empty database. `site.base["store"] = store_url` puts a site on it."""
    return postgres.new_database()


@pytest.fixture
def hosts(tmp_path, store_url):
    """Makes sites that share one database: `hosts("a").start()`."""
    with ExitStack() as stack:

        def make(name, **base):
            site = stack.enter_context(closing(Site(tempfile.mkdtemp(prefix=name, dir=tmp_path))))
            site.base |= {"store": store_url, "host": name, **base}
            return site

        yield make
