"""The client: one set of methods, whichever way the jobs travel."""

from __future__ import annotations

import os

from workerd.api import transactions
from workerd.api.client.batch import Batch
from workerd.api.client.errors import InvalidJob, Unreachable
from workerd.api.client.handle import Handle, send_or_hold
from workerd.api.client.spool import Spool
from workerd.core.errors import CatalogError, UsageError
from workerd.core.ids import chosen_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from ssl import SSLContext
    from typing import Any, ClassVar, Unpack

    from workerd.api.client.fields import Fields
    from workerd.api.client.route import Route
    from workerd.api.client.schedules import Schedules
    from workerd.core.catalog import Catalog

_RETRY_FOR = 30


class Client:
    """Submits to a `spool`, to a `url`, or in the transaction of a PostgreSQL `connection`.

    With none of them: `configure()`, else $WORKERD_URL, else $WORKERD_SPOOL, else the catalog.
    A client may be shared by threads, and survives a fork.
    """

    default: ClassVar[Client | None] = None
    # Set by the pytest fixtures: gives the route that takes the place of a client's own.
    divert: ClassVar[Callable[[Route | None], Route] | None] = None

    def __init__(
        self,
        spool: str | os.PathLike[str] | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
        connection: Any = None,
        tls: SSLContext | None = None,
        retry_for: float = _RETRY_FOR,
    ) -> None:
        if [bool(spool), bool(url), connection is not None].count(True) > 1:
            raise UsageError("give only one of spool, url and connection")
        route: Route | None = None
        if url:
            from workerd.api.client.http import Http

            route = Http(url, token or os.environ.get("WORKERD_TOKEN", ""), tls, retry_for)
        elif spool:
            route = Spool(os.path.abspath(spool))
        elif connection is not None:
            from workerd.api.client.connections import adapt
            from workerd.api.client.sql import Sql

            route = Sql(adapt(connection))
        self._route = route

    @property
    def route(self) -> Route:
        if Client.divert:
            default = Client.default or self
            return Client.divert(self._route or default._route)
        return self._route or _default().route

    @property
    def schedules(self) -> Schedules:
        from workerd.api.client.schedules import Schedules

        return Schedules(self.route)

    def submit(self, task: str, args: Any = None, **fields: Unpack[Fields]) -> Handle:
        """Submit one job. It is stored when this returns, or inside `atomic()` at the commit."""
        batch = Batch()
        batch.add({"task": task, "args": args, **fields})
        return self.send(batch)[0]

    def submit_many(self, jobs: Iterable[Mapping[str, Any]]) -> list[Handle]:
        """Submit jobs, each a dict of job fields, in one write."""
        batch = Batch()
        try:
            for job in jobs:
                batch.add(job)
        except InvalidJob as error:
            raise InvalidJob(f"jobs[{len(batch.ids)}]: {error}") from None
        return self.send(batch)

    def send(self, batch: Batch) -> list[Handle]:
        if not batch.ids:
            return []
        route = send_or_hold(self.route, batch)
        return [
            Handle(route, id, route.needs_reply and id not in batch.replying) for id in batch.ids
        ]

    def handle(self, id: str | int) -> Handle:
        """The handle of an earlier job. In the spool, only one with `reply=True` can be seen."""
        try:
            chosen_id(id.replace("@", ".") if isinstance(id, str) else id)  # children have an @
        except ValueError as error:
            raise InvalidJob(str(error)) from None
        held = None
        if connections := transactions.awaiting_commit():
            from workerd.api.client.held import Held

            held = Held.find(str(id), connections)
        return Handle(held or self.route, str(id))

    async def asubmit(self, task: str, args: Any = None, **fields: Unpack[Fields]) -> Handle:
        async with transactions.carried():
            return await self.route.call(lambda: self.submit(task, args, **fields))

    async def asubmit_many(self, jobs: Iterable[Mapping[str, Any]]) -> list[Handle]:
        async with transactions.carried():
            return await self.route.call(lambda: self.submit_many(jobs))


def configure(client: Client | None) -> None:
    """Set the client that `task.submit()` and `Client()` use. None goes back to the default."""
    Client.default = client if client and client._route else None


def local_client(socket: str) -> Client:
    """For a host without a spool, whose daemon takes jobs on this socket."""
    from workerd.api.client.local import Local

    return client_over(Local(socket, _RETRY_FOR))


def client_over(route: Route) -> Client:
    client = Client()
    client._route = route
    return client


def client_of(catalog: Catalog) -> Client:
    from workerd.protocol.control import JOBS_SOCKET

    if catalog.spool:
        return Client(catalog.spool)
    return local_client(f"{catalog.state}/{JOBS_SOCKET}")


def _default() -> Client:
    if Client.default is None:
        if url := os.environ.get("WORKERD_URL"):
            Client.default = Client(url=url)
        elif spool := os.environ.get("WORKERD_SPOOL"):
            Client.default = Client(spool)
        elif socket := os.environ.get("WORKERD_SOCKET"):
            Client.default = local_client(socket)
        else:
            Client.default = client_of(_found_catalog())
    return Client.default


def _found_catalog() -> Catalog:
    """Never reached in a worker, which has $WORKERD_SPOOL or $WORKERD_SOCKET."""
    from workerd.config.find import find_catalog
    from workerd.config.load import Loader

    try:
        return Loader(find_catalog(), lenient=True, as_caller=True).catalog
    except CatalogError as error:
        raise Unreachable(
            "there is nowhere to send jobs; set $WORKERD_SPOOL, or call "
            f"workerd.configure(workerd.Client(spool=...)). The catalog does not say: {error}"
        ) from None
