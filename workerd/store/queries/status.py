"""The status of a daemon: what its master says, with what only the store knows."""

from contextlib import closing
from typing import Any

from workerd.core.catalog import DEFAULT_POOL, Catalog
from workerd.core.errors import StoreError
from workerd.core.pools import Runner
from workerd.store.queries.reader import Reader, totals


def complete_status(status: dict[str, Any], catalog: Catalog) -> dict[str, Any]:
    status = _as_of_this_version(status)
    try:
        with closing(Reader(catalog)) as reader:
            queues = reader.queues_with_tenants()
            hosts = list(map(_as_of_this_version, reader.hosts()))
            return status | {"jobs": totals(queues), "queues": queues, "hosts": hosts}
    except StoreError as error:  # the workers are still worth showing
        problems = {"store": str(error)} | status["problems"]
        return status | {"jobs": None, "queues": {}, "hosts": [], "problems": problems}


def _as_of_this_version(status: dict[str, Any]) -> dict[str, Any]:
    """A daemon that has run since before an upgrade says nothing of pools."""
    unstated = {"pool": DEFAULT_POOL, "runs": str(Runner.PLAIN)}
    workers = [unstated | worker for worker in status["workers"]]
    lacking: dict[str, Any] = {"missing_code": {}, "pools": {}, "background": [], "deaths": []}
    return lacking | status | {"workers": workers}
