"""Submit through the socket of this host's daemon, as tasks do where there is no spool."""

from __future__ import annotations

import json
import os
import socket
import time
from typing import TYPE_CHECKING, Any

from workerd.api.client.errors import Rejected, Unreachable
from workerd.api.client.route import Route
from workerd.core.errors import StoreError, WorkerdError
from workerd.linux.files import socket_path
from workerd.protocol import wire

if TYPE_CHECKING:
    from workerd.api.client.batch import Batch
    from workerd.api.client.route import Record

_LONGEST_WAIT = 3600
_RETRY_PAUSE = 0.25


class Local(Route):
    def __init__(self, path: str, retry_for: float) -> None:
        self._folder, self._name = os.path.split(path)
        self._retry_for = retry_for

    def send(self, batch: Batch) -> Route:
        results = self._ask("submit", body=batch.data().decode(), source="local")
        if rejected := [each for each in results if not isinstance(each, str)]:
            raise Rejected(rejected, [each for each in results if isinstance(each, str)])
        return self

    def record(self, id: str) -> Record | None:
        text = self._ask("record", id=id)
        return json.loads(text) if text else None

    def wait(self, id: str, deadline: float) -> Record | None:
        while record := self.record(id):
            left = deadline - time.monotonic()
            if record["finished_at"]:
                return record
            if left <= 0:
                return None
            self._ask("wait", id=id, seconds=min(left, _LONGEST_WAIT))
        raise WorkerdError(f"there is no job {id}; it may be past its retention")

    def _ask(self, op: str, **args: object) -> Any:
        """Asking again is safe, since every job has its id by now."""
        give_up_at = None
        while True:
            try:
                _, value, error = self._exchange([0, op, args])
            except OSError as failure:
                raise Unreachable(
                    f"this host has no spool, and its daemon cannot be reached: {failure}"
                ) from None
            if not error:
                return value
            kind, message = error
            if kind != StoreError.__name__:
                raise WorkerdError(message)
            give_up_at = give_up_at or time.monotonic() + self._retry_for
            if time.monotonic() >= give_up_at:
                raise Unreachable(message)
            time.sleep(_RETRY_PAUSE)

    def _exchange(self, question: list[object]) -> Any:
        with socket.socket(socket.AF_UNIX) as connection:
            with socket_path(self._folder, self._name) as path:
                connection.connect(path)
            connection.sendall(wire.with_length(json.dumps(question).encode()))
            if body := wire.receive_message(connection):
                return json.loads(body)
        raise ConnectionResetError("it stopped before it answered")
