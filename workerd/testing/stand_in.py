"""What takes the place of a client's URL or connection in a test."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

from workerd.api.client.batch import Batch
from workerd.api.client.held import Held
from workerd.api.client.route import Route
from workerd.testing.commits import SessionHooks

T = TypeVar("T")


class StandIn(Route):
    """Like the route that it replaces, it follows jobs that have asked for no reply."""

    def __init__(self, fixture: Route) -> None:
        self._fixture = fixture
        self._follower = fixture

    def send(self, batch: Batch) -> Route:
        return self._following(self._fixture.send(batch))

    def record(self, id: str) -> dict[str, Any] | None:
        return self._follower.record(id)

    def ended(self, id: str) -> dict[str, Any] | None:
        return self._follower.ended(id)

    def _following(self, follower: Route) -> Route:
        route = copy.copy(self)
        route._follower = follower
        return route


class InSession(StandIn):
    """Holds jobs until a SQLAlchemy session commits."""

    waits_for_commit = False  # of Django, since it has a transaction of its own

    def __init__(self, fixture: Route, session: Any) -> None:
        super().__init__(fixture)
        self._session = session

    def send(self, batch: Batch) -> Route:
        return self._following(Held(self._fixture, batch, [SessionHooks.of(self._session)]))

    async def call(self, function: Callable[[], T]) -> T:
        """In another thread, a scoped session would be another session."""
        return function()
