import shutil
from pathlib import Path

import pytest

from tests.rig import Site


def _with_flows(site):
    shutil.copy(Path(__file__).with_name("flows.py"), site.folder)
    site.base["discover"] = ["flows"]
    return site


@pytest.fixture
def flows(site):
    """A site that has the tasks of `flows.py`."""
    return _with_flows(site)


@pytest.fixture(scope="module")
def _running(tmp_path_factory):
    site = _with_flows(Site(tmp_path_factory.mktemp("flows")))
    try:
        yield site.start(workers=1)
    finally:
        site.close()


@pytest.fixture
def daemon(_running):
    """The same, already running with one worker, and with an empty ledger."""
    for name in ("ledger", "mended"):
        (_running.folder / name).unlink(missing_ok=True)
    return _running
