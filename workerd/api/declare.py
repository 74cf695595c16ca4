"""`@workerd.task`: declare a task beside its code, and submit it like a call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Coroutine, Iterable, Sequence
from datetime import timedelta
from os import PathLike
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, TypedDict, TypeVar, overload

from workerd.api.calls import Calls
from workerd.api.client import Client, Handle
from workerd.api.names import default_name
from workerd.core.errors import unknown

if TYPE_CHECKING:
    from typing import Unpack

    from workerd.api.client.fields import Fields

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")
Async = Coroutine[Any, Any, T]
Named = dict[str, Any]
Duration = float | str | timedelta
Errors = type[BaseException] | str


class Options(TypedDict, total=False):
    """The keys of a catalog entry that apply to a function."""

    args: dict[str, Any]
    queue: str
    fixed_queue: bool
    lock: str
    priority: int
    timeout: Duration
    retries: int
    retry_on: Errors | Sequence[Errors]
    backoff: Duration
    max_backoff: Duration
    on_crash: Literal["rerun", "fail"]
    on_failure: str | Task[..., Any]
    notify: bool
    mail: list[str]
    concurrency: int
    slice: Duration
    env: dict[str, str]
    cwd: str | PathLike[str]
    hosts: list[str]


class TypedJob(dict[str, Any]):
    """A job's fields, which also know what its task returns."""

    result_type: Any


class Task(Generic[P, R]):
    """A declared function. Calling it runs it here; `submit` has a worker run it."""

    def __init__(self, function: Callable[P, R], name: str, options: Options) -> None:
        functools.update_wrapper(self, function)
        self.function, self.name, self.options = function, name, options
        self._calls = Calls(function, name, options.get("args", {}))
        self._client = Client()
        self._fields: Fields = {}

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        from workerd.api.context import CURRENT

        if CURRENT.get(None):  # a part of that job; the worker knows a misfit by this frame
            return self.function(*args, **kwargs)
        from workerd.api.direct import call_directly

        return call_directly(self.name, functools.partial(self.function, *args, **kwargs))

    def __repr__(self) -> str:
        return f"<workerd task {self.name}>"

    def using(self, client: Client | None = None, **fields: Unpack[Fields]) -> Task[P, R]:
        """The same task with job fields, or another client: `using(delay=60).submit(...)`."""
        other: Task[P, R] = object.__new__(type(self))
        vars(other).update(vars(self))
        other._client, other._fields = client or self._client, self._fields | fields
        return other

    def job(self, /, *args: P.args, **kwargs: P.kwargs) -> dict[str, Any]:
        """The job that `submit` would send, for `submit_many` or a multi job."""
        job = TypedJob(task=self.name, args=self._calls.args(args, kwargs), **self._fields)
        job.result_type = self._calls.result_type
        return job

    # The handle of an async task gives what the task returns once it is awaited.
    @overload
    def submit(self: Task[P, Async[T]], /, *args: P.args, **kwargs: P.kwargs) -> Handle[T]: ...
    @overload
    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]: ...
    def submit(self, /, *args: Any, **kwargs: Any) -> Handle:
        handle = self._client.submit(self.name, self._calls.args(args, kwargs), **self._fields)
        return self._typed(handle)

    @overload
    async def asubmit(
        self: Task[P, Async[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Handle[T]: ...
    @overload
    async def asubmit(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]: ...
    async def asubmit(self, /, *args: Any, **kwargs: Any) -> Handle:
        sent = self._calls.args(args, kwargs)
        return self._typed(await self._client.asubmit(self.name, sent, **self._fields))

    @overload
    def submit_many(self: Task[P, Async[T]], calls: Iterable[Named]) -> list[Handle[T]]: ...
    @overload
    def submit_many(self, calls: Iterable[Named]) -> list[Handle[R]]: ...
    def submit_many(self, calls: Iterable[Named]) -> list[Handle]:
        """One job for each dict of keyword arguments, all in one write."""
        args = self._calls.args
        handles = self._client.submit_many(
            {"task": self.name, "args": args((), each), **self._fields} for each in calls
        )
        return list(map(self._typed, handles)) if self._calls.result_type else handles

    @overload
    def handle(self: Task[P, Async[T]], id: str | int) -> Handle[T]: ...
    @overload
    def handle(self, id: str | int) -> Handle[R]: ...
    def handle(self, id: str | int) -> Handle:
        """The handle of an earlier job of this task, whose result has the task's type."""
        return self._typed(self._client.handle(id))

    def _typed(self, handle: Handle) -> Handle:
        handle.result_type = self._calls.result_type
        return handle


@overload
def task(function: Callable[P, R], /) -> Task[P, R]: ...
@overload
def task(
    *, name: str = "", **options: Unpack[Options]
) -> Callable[[Callable[P, R]], Task[P, R]]: ...
def task(function: Any = None, /, *, name: str = "", **options: Unpack[Options]) -> Any:
    """Declare a module's function as a task, named `name` or else as the function is."""
    if unknown_keys := options.keys() - Options.__annotations__.keys():
        raise TypeError(
            f"workerd.task: {unknown('option', min(unknown_keys), Options.__annotations__)}"
        )

    def declare(function: Callable[P, R]) -> Task[P, R]:
        if not inspect.isfunction(inspect.unwrap(function)) or "." in function.__qualname__:
            raise TypeError(
                "workerd.task takes a function at the top of a module, and options by name"
            )
        return Task(function, name or default_name(function.__module__, function.__name__), options)

    return declare if function is None else declare(function)
