import pytest

from tests.rig import Site


@pytest.fixture
def site(tmp_path):
    """A folder with a catalog and `tests/sample_tasks.py`, in which real daemons run."""
    made = Site(tmp_path)
    yield made
    made.close()


@pytest.fixture(scope="module")
def shared(request, tmp_path_factory):
    """One running daemon for a module's tests, configured by the module's `CATALOG`."""
    made = Site(tmp_path_factory.mktemp("shared"))
    try:
        yield made.configure(**getattr(request.module, "CATALOG", {})).start()
    finally:
        made.close()
