"""A submitted job, as its submitter sees it."""

from __future__ import annotations

import time

from workerd.api import transactions
from workerd.api.client.batch import Batch
from workerd.api.client.errors import InvalidJob, JobFailed, ResultOmitted
from workerd.core.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generic

    from typing_extensions import TypeVar

    from workerd.api.client.route import Record, Route

    R = TypeVar("R", default=Any, covariant=True)

    class _OfResult(Generic[R]): ...

else:  # `Handle[int]` works without the import of `typing`
    R = None

    class _OfResult:
        __slots__ = ()
        __class_getitem__ = classmethod(type(list[int]))


class Handle(_OfResult[R]):
    __slots__ = ("_has_no_reply", "_retry", "_route", "id", "result_type")

    def __init__(self, route: Route, id: str, has_no_reply: bool = False) -> None:
        self._route = route
        self.id = id
        self._has_no_reply = has_no_reply
        self._retry: Handle[None] | None = None  # until that is done, the old end still shows
        self.result_type: Any = None  # the task's annotation, unless JSON has that type

    def __repr__(self) -> str:
        return f"<workerd job {self.id}>"

    def record(self) -> Record | None:
        """The record as it is now, with `state` and `progress`; None if none is known yet."""
        return self._route_to_follow().record(self.id)

    def wait(self, timeout: float | None = None) -> Record:
        """The record, once the job has ended in any state. Raises TimeoutError."""
        route, deadline = self._route_to_follow(), _deadline(timeout)
        if self._retry and not self._retry._route.wait(self._retry.id, deadline):
            raise self._timeout_error(timeout)
        self._retry = None
        record = route.wait(self.id, deadline)
        if record is None:
            raise self._timeout_error(timeout)
        return record

    def result(self, timeout: float | None = None) -> R:
        """What the task returned. Raises JobFailed, ResultOmitted or TimeoutError."""
        result: R = _result(self.wait(timeout), self.result_type)
        return result

    def signal(self, name: str, value: Any = None, *, id: str | int | None = None) -> Handle[None]:
        """Send a value for the job's `wait_for`. Sending it again under its `id` changes nothing.

        Like `cancel` and `retry`, it gives the handle of the verb, whose `result()` raises if the
        daemon has refused that.
        """
        args = {"job": self.id, "name": name, "value": value, "id": id}
        return send_verb(self._route.onward, "workerd.signal", args)

    def cancel(self) -> Handle[None]:
        return send_verb(self._route.onward, "workerd.cancel", {"job": self.id})

    def retry(self) -> Handle[None]:
        """Run a failed, cancelled or expired job again. `result()` then waits for its new end."""
        self._retry = send_verb(self._route.onward, "workerd.retry", {"job": self.id})
        return self._retry

    async def asignal(
        self, name: str, value: Any = None, *, id: str | int | None = None
    ) -> Handle[None]:
        async with transactions.carried():
            return await self._route.onward.call(lambda: self.signal(name, value, id=id))

    async def acancel(self) -> Handle[None]:
        async with transactions.carried():
            return await self._route.onward.call(self.cancel)

    async def aretry(self) -> Handle[None]:
        async with transactions.carried():
            return await self._route.onward.call(self.retry)

    async def arecord(self) -> Record | None:
        return await self._route.call(self.record)

    async def await_end(self, timeout: float | None = None) -> Record:
        """As `wait`. It holds no thread between its looks, so thousands can wait at once."""
        import asyncio

        route = self._route_to_follow()
        deadline = _deadline(timeout)
        pauses = route.pauses()
        while not (record := await route.call(self._ended)):
            if (left := deadline - time.monotonic()) <= 0:
                raise self._timeout_error(timeout)
            await asyncio.sleep(min(next(pauses), left))
        return record

    async def aresult(self, timeout: float | None = None) -> R:
        result: R = _result(await self.await_end(timeout), self.result_type)
        return result

    def _ended(self) -> Record | None:
        if self._retry and not self._retry._ended():
            return None
        self._retry = None
        return self._route.ended(self.id)

    def _route_to_follow(self) -> Route:
        if self._has_no_reply:
            raise UsageError(
                f"job {self.id} asked for no reply, so the spool will never tell how it ends; "
                "submit it with reply=True"
            )
        return self._route

    def _timeout_error(self, timeout: float | None) -> TimeoutError:
        return TimeoutError(f"job {self.id} has not ended after {timeout:g}s")


def send_or_hold(route: Route, batch: Batch) -> Route:
    """Inside Django's `atomic()` it goes at the commit. Returns the route by which to follow it."""
    if route.waits_for_commit and (connections := transactions.awaiting_commit()):
        from workerd.api.client.held import Held

        return Held(route, batch, connections)
    return route.send(batch)


def send_verb(route: Route, task: str, args: dict[str, Any]) -> Handle[None]:
    from workerd.api.typed import Misfit, to_json

    try:
        args = to_json(args)
    except Misfit as misfit:
        raise InvalidJob(f"{task}: {misfit}") from None
    batch = Batch()
    batch.add({"task": task, "args": args, "reply": route.needs_reply})
    return Handle(send_or_hold(route, batch), batch.ids[0])


def _deadline(timeout: float | None) -> float:
    return float("inf") if timeout is None else time.monotonic() + timeout


def _result(record: Record, annotation: Any) -> Any:
    if record["state"] != "succeeded":
        raise JobFailed(record)
    if record.get("result_omitted"):
        raise ResultOmitted(record)
    if annotation is None:
        return record["result"]
    from workerd.api.typed import Misfit, from_json

    try:
        return from_json(record["result"], annotation)
    except Misfit as misfit:
        problem = f"its result does not fit the task's annotation: {misfit}"
        raise TypeError(f"job {record['id']} succeeded, but {problem}") from None
