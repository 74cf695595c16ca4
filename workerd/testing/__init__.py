"""The pytest plugin. Under either fixture, every client's jobs go to the test and nowhere else."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collections.abc import Iterator

    from workerd.testing.inline import InlineJobs
    from workerd.testing.jobs import Jobs


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("workerd_catalog", "the catalog of workerd's fixtures; default: workerd.yaml")


@pytest.fixture(scope="session")
def workerd_catalog(pytestconfig: pytest.Config) -> str:
    """The catalog's path. Override this fixture, or set the option of the same name."""
    return str(pytestconfig.rootpath / (pytestconfig.getini("workerd_catalog") or "workerd.yaml"))


@pytest.fixture
def workerd_inline(workerd_catalog: str) -> Iterator[InlineJobs]:
    """Jobs run in the test's process as soon as they are due, by a clock that the test moves."""
    from contextlib import closing

    from workerd.testing.inline import Inline, InlineJobs
    from workerd.testing.jobs import diverted

    route = Inline(workerd_catalog)
    with closing(route.store), diverted(InlineJobs(route)) as jobs:
        yield jobs


@pytest.fixture
def workerd_daemon(
    workerd_catalog: str, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Jobs]:
    """Jobs run on a real daemon, with a spool and a store of its own."""
    from workerd.testing.daemon import temporary_daemon
    from workerd.testing.jobs import Jobs, diverted

    folder = str(tmp_path_factory.mktemp("workerd"))
    with temporary_daemon(workerd_catalog, folder) as spool, diverted(Jobs(spool)) as jobs:
        yield jobs
