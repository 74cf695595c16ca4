import os
import tempfile
from pathlib import Path

import pytest

from tests.builtins.rig import Bench, Site

NOBODY = 65534


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path) as bench:
        yield bench


@pytest.fixture
def site():
    with Site() as site:
        yield site


@pytest.fixture
def other_site():
    with Site() as site:
        yield site


@pytest.fixture
def unprivileged():
    """A folder, and for the length of the test a user whom modes can stop."""
    for name in ("backup", "clean"):
        __import__(f"workerd.builtins.tasks.{name}")  # that user may not be able to read it
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            yield Path(folder)
    finally:
        os.seteuid(user)
