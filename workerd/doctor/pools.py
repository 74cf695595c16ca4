"""Whether each pool has the environment files and the Python that the catalog gives it."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from workerd.config.environment import read_env_file
from workerd.config.worker_setup import worker_command
from workerd.core.catalog import Pool
from workerd.core.errors import CatalogError
from workerd.core.pools import pools_of
from workerd.doctor.findings import Finding, command, edit
from workerd.doctor.permissions import closed_parents
from workerd.doctor.site import Actor, Site, may


def surroundings(site: Site) -> Iterator[Finding]:
    for name, pool in pools_of(site.catalog).items():
        yield from (replace(each, pool=name) for each in _of_pool(site, name, pool))


def _of_pool(site: Site, name: str, pool: Pool) -> Iterator[Finding]:
    for file in pool.env_file:
        if not pool.user:  # else root reads it
            yield from _closed_to(site.user_of(name), file)
        yield from _env_file(file)
    if pool.virtualenv:
        yield from _virtualenv(site, name, pool.virtualenv)


def _env_file(file: str) -> Iterator[Finding]:
    """Its mode is checked with those of the other secrets."""
    try:
        read_env_file(file)
    except CatalogError as error:
        for problem in error.problems:
            yield Finding("problem", problem, edit(file))


def _virtualenv(site: Site, pool: str, folder: str) -> Iterator[Finding]:
    try:
        python = worker_command(site.catalog, pool, "workerd.worker.template")[0]
    except CatalogError as error:
        fix = command("python3", "-m", "venv", folder)
        yield Finding("problem", str(error), f"{fix}  # and install the app's packages in it")
        return
    # It is a link, often to a Python in somebody's home.
    user = site.user_of(pool)
    closed = [*_closed_to(user, f"{folder}/bin"), *_closed_to(user, python)]
    yield from closed
    with user.acting():
        can_run = may(python, os.X_OK)
    if not (can_run or closed):
        fix = command("setfacl", "-R", "-m", f"u:{user.name}:rX", folder, python)
        yield Finding("problem", f"{user.name} may not run {python}", fix)


def _closed_to(user: Actor, path: str) -> Iterator[Finding]:
    return closed_parents(path, user.name, f"u:{user.name}", user.acting())
