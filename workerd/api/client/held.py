"""Hold the jobs that are submitted inside Django's `atomic()`, and send them at the commit."""

from __future__ import annotations

import bisect
import json
import logging
import time
import weakref
from enum import Enum, auto
from typing import TYPE_CHECKING

from workerd.api.client.errors import Unreachable
from workerd.api.client.route import Route, queued_record
from workerd.core.errors import UsageError, WorkerdError

if TYPE_CHECKING:
    from workerd.api.client.batch import Batch
    from workerd.api.client.route import Record
    from workerd.api.transactions import Connection


class Stage(Enum):
    HELD = auto()
    SENT = auto()
    ROLLED_BACK = auto()
    UNSENT = auto()  # the transaction committed, and the route failed


class Held(Route):
    """Follows one batch, which goes by `route` once all of `connections` have committed."""

    def __init__(self, route: Route, batch: Batch, connections: list[Connection]) -> None:
        route.check()  # now, while an error still rolls the caller's work back
        self.needs_reply = route.needs_reply
        self.longest_pause = route.longest_pause
        self._route = route
        self._batch = batch
        self._lines = dict(zip(batch.ids, batch.lines, strict=True))
        self._held_at = time.time()
        self._stage = Stage.HELD
        self._error: Exception | None = None
        self._uncommitted: dict[Connection, weakref.finalize[[], _Commit]] = {}
        # Shared within a transaction, so that it waits only once for a server that is down.
        self._down: dict[Route, Unreachable] = {}
        for connection in connections:
            self._join(connection)

    @property
    def onward(self) -> Route:
        return self._route.onward

    def _join(self, connection: Connection) -> None:
        # A hook that raises makes Django skip the later ones. So sending comes before the app's
        # hooks and never raises, and its error is raised afterwards, by a hook of its own.
        hooks = connection.run_on_commit
        # Ours stand first, so this finds the first of the others.
        place = bisect.bisect(hooks, False, key=lambda hook: not isinstance(hook[1], _Commit))
        if place:
            self._down = hooks[0][1].held._down
        commit = _Commit(self, connection)
        connection.on_commit(commit)
        hooks.insert(place, hooks.pop())
        connection.on_commit(self._raise_if_unsent)
        # Django tells of a rollback, also to a savepoint, only by forgetting the hook.
        self._uncommitted[connection] = weakref.finalize(commit, self._rolled_back)

    def _rolled_back(self) -> None:
        self._stage = Stage.ROLLED_BACK

    def _committed(self, connection: Connection) -> None:
        self._uncommitted.pop(connection).detach()
        if self._uncommitted or self._stage is not Stage.HELD:
            return
        try:
            if self._route in self._down:
                raise Unreachable(*self._down[self._route].args)
            self._route = self._route.send(self._batch)
        except Exception as error:
            self._fail(error)
        else:
            self._stage = Stage.SENT

    def _fail(self, error: Exception) -> None:
        if isinstance(error, Unreachable):
            self._down[self._route] = error
        first = self._batch.ids[0]
        task = json.loads(self._lines[first])["task"]
        note = f"The transaction has committed, but the submit of job {first} ({task}) failed"
        logging.getLogger("workerd").error("%s: %s", note, error)  # only one error can be raised
        error.add_note(note)
        self._error = error
        self._stage = Stage.UNSENT

    def _raise_if_unsent(self) -> None:
        if self._error:
            raise self._error

    def record(self, id: str) -> Record | None:
        if self._stage is Stage.HELD:
            return queued_record(json.loads(self._lines[id]), self._held_at)
        if self._stage is Stage.ROLLED_BACK:
            return None
        return self._follower(id).record(id)

    def ended(self, id: str) -> Record | None:
        return self._follower(id).ended(id)

    def wait(self, id: str, deadline: float) -> Record | None:
        return self._follower(id).wait(id, deadline)

    def _follower(self, id: str) -> Route:
        if self._stage is Stage.HELD:
            raise UsageError(f"job {id} cannot start until its transaction ends; commit, then wait")
        if self._stage is Stage.ROLLED_BACK:
            raise WorkerdError(f"there is no job {id}; it was rolled back")
        # A server that rejects some jobs of a batch runs the others.
        if id not in getattr(self._error, "accepted", ()):
            self._raise_if_unsent()
        return self._route

    @staticmethod
    def find(id: str, connections: list[Connection]) -> Held | None:
        """What holds the job `id` in the transactions of `connections`, if anything does."""
        for connection in connections:
            for hook in connection.run_on_commit:
                if isinstance(hook[1], _Commit) and id in hook[1].held._lines:
                    return hook[1].held
        return None

    @staticmethod
    def send_all(connection: Connection) -> None:
        """As if `connection` had committed. The app's own hooks stay."""
        hooks, ours = connection.run_on_commit, []
        for hook in list(hooks):
            if isinstance(getattr(hook[1], "__self__", hook[1]), Held | _Commit):
                hooks.remove(hook)
                ours.append(hook[1])
        for run in ours:
            run()


class _Commit:
    """The hook by which one connection tells a held batch that it has committed."""

    def __init__(self, held: Held, connection: Connection) -> None:
        self.held = held
        self._connection = connection

    def __call__(self) -> None:
        self.held._committed(self._connection)
