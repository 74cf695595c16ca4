import pytest

from tests.rig import Site
from tests.web.rig import Api


@pytest.fixture
def fresh(site):
    """An API whose daemon the test starts."""
    return Api(site)


@pytest.fixture(scope="module")
def api(request, tmp_path_factory):
    """One running daemon for a module's tests, configured by its `CATALOG` and `HTTP`."""
    site = Site(tmp_path_factory.mktemp("web"))
    try:
        made = Api(site, **getattr(request.module, "HTTP", {}))
        yield made.start(**getattr(request.module, "CATALOG", {}))
    finally:
        site.close()
