import pytest

from tests.rig import Site


@pytest.fixture
def site(tmp_path):
    """A folder with a catalog and `tests/sample_tasks.py`, in which real daemons run."""
    made = Site(tmp_path)
    yield made
    made.close()
