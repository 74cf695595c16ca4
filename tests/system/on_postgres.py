"""A pytest plugin that puts every `Site` on a database of its own.

pytest -p tests.system.on_postgres tests/master/test_queues.py
"""

from contextlib import closing

import pytest

from tests.rig import Site
from tests.system.postgres import PostgresServer


@pytest.fixture(scope="session", autouse=True)
def _every_site_on_postgres():
    with closing(PostgresServer()) as server, pytest.MonkeyPatch.context() as patch:
        make = Site.__init__

        def make_on_postgres(site, *args, **options):
            make(site, *args, **options)
            site.base["store"] = server.new_database()

        patch.setattr(Site, "__init__", make_on_postgres)
        yield
