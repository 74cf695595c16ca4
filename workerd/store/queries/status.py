"""The status of a daemon: what its master says, with what only the store knows."""

from contextlib import closing
from typing import Any

from workerd.core.catalog import Catalog
from workerd.core.errors import StoreError
from workerd.store.queries.reader import Reader, totals


def complete_status(status: dict[str, Any], catalog: Catalog) -> dict[str, Any]:
    try:
        with closing(Reader(catalog)) as reader:
            queues = reader.queues()
            return status | {"jobs": totals(queues), "queues": queues, "hosts": reader.hosts()}
    except StoreError as error:  # the workers are still worth showing
        problems = {"store": str(error)} | status["problems"]
        return status | {"jobs": None, "queues": {}, "hosts": [], "problems": problems}
