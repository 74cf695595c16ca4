"""What endpoints work with: the master for writes, and the store, in threads, for reads."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from workerd.config.http import Tokens
from workerd.core.catalog import Catalog, Http
from workerd.core.errors import StoreError
from workerd.store.queries.reader import Reader
from workerd.web.history import History
from workerd.web.link import Link
from workerd.web.rejected_index import RejectedIndex

T = TypeVar("T")


class Backend:
    def __init__(self, link: Link, catalog: Catalog, tokens: Tokens) -> None:
        self.link = link
        self.catalog = catalog  # a reload replaces it, and the tokens
        self.tokens = tokens
        self.history = History()
        self.rejected = RejectedIndex()
        self.large_body = asyncio.Lock()
        # Apart, so that no number of searches delays a caller who wants its result.
        self._lookups = ThreadPoolExecutor(2, "lookup")
        self._scans = ThreadPoolExecutor(2, "scan")
        self._local = threading.local()

    @property
    def http(self) -> Http:
        assert self.catalog.http
        return self.catalog.http

    async def read(self, query: Callable[[Reader], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._lookups, self._run, query)

    async def scan(self, query: Callable[[Reader], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._scans, self._run, query)

    def _run(self, query: Callable[[Reader], T]) -> T:
        reader = self._local.reader = getattr(self._local, "reader", None) or Reader(self.catalog)
        reader.catalog = self.catalog
        try:
            return query(reader)
        except StoreError:
            self._local.reader = None
            reader.close()
            raise
