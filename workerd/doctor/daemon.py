"""Whether a daemon could start on this catalog, and what one that runs says is wrong."""

from collections.abc import Iterator

from workerd.config.load import Loader
from workerd.core.errors import CatalogError, NotRunning, WorkerdError
from workerd.core.pools import with_pool_name
from workerd.doctor import sqlite
from workerd.doctor.findings import Finding, command, edit
from workerd.doctor.site import Site
from workerd.operate import ask


def health(site: Site, explained: set[str]) -> Iterator[Finding]:
    """The problems of `explained` pools are left out, since another check knows the exact fix."""
    yield from _catalog_mistakes(site.catalog.file)
    try:
        status = ask(site.catalog.state, "status", 10)
    except NotRunning:  # as before the first start
        return
    except WorkerdError as error:
        yield Finding("warning", str(error), _workerd(site, "status"))
        return
    if status["state"] != "ready":
        yield Finding("warning", f"the daemon is {status['state']}", _workerd(site, "status"))
        return
    for part, problem in status["problems"].items():
        if part == "pool" and "pools" in status:  # an older daemon lists none
            lines = [
                with_pool_name(name, pool["problem"])
                for name, pool in status["pools"].items()
                if pool["problem"] and name not in explained
            ]
        else:
            lines = problem.splitlines()
        for line in lines:
            yield Finding("problem", f"{part}: {line}", _fix(site, part))
    if status.get("failed_reload"):
        text = "the last reload failed, so the old catalog and code are in use"
        yield Finding("warning", text, f"{_workerd(site, 'check')} && {_workerd(site, 'reload')}")


def _catalog_mistakes(file: str) -> Iterator[Finding]:
    try:
        Loader(file, as_caller=True)  # this shell may lack the daemon's variables
    except CatalogError as error:
        for problem in error.problems:
            yield Finding("problem", problem, edit(file))


def _fix(site: Site, part: str) -> str:
    if part == "pool":
        return f"{_workerd(site, 'check')}  # then put back what is missing"
    if part == "store" and not site.catalog.store:
        file = f"{site.catalog.state}/jobs.db"
        with site.as_daemon():
            if sqlite.is_locked(file):
                fuser = command("fuser", "-v", file)
                return f"{fuser}  # then close the program that is not workerd"
    return f"{_workerd(site, 'status')}  # and see WorkerdUnhealthy in the runbook"


def _workerd(site: Site, subcommand: str) -> str:
    return command("workerd", subcommand, "-c", site.catalog.file)
