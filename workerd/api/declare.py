"""`@workerd.task`: declare a task beside its code, and submit it like a call."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from datetime import timedelta
from os import PathLike
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, TypedDict, TypeVar, overload

from workerd.api.client import Client, Handle
from workerd.core.arguments import pack
from workerd.core.errors import unknown

if TYPE_CHECKING:
    from typing import Unpack

    from workerd.api.client.fields import Fields

P = ParamSpec("P")
R = TypeVar("R")
Duration = float | str | timedelta


class Options(TypedDict, total=False):
    """The keys of a catalog entry that apply to a function."""

    args: dict[str, Any]
    queue: str
    priority: int
    timeout: Duration
    retries: int
    backoff: Duration
    max_backoff: Duration
    on_crash: Literal["rerun", "fail"]
    on_failure: str | Task[..., Any]
    concurrency: int
    slice: Duration
    env: dict[str, str]
    cwd: str | PathLike[str]
    hosts: list[str]


class Task(Generic[P, R]):
    """A declared function. Calling it runs it here; `submit` has a worker run it."""

    def __init__(self, function: Callable[P, R], name: str, options: Options) -> None:
        functools.update_wrapper(self, function)
        self.function, self.name, self.options = function, name, options
        # A decorator may add, take or read arguments, so nothing is known of what it accepts.
        decorated = hasattr(function, "__wrapped__")
        self._signature = None if decorated else inspect.signature(function)
        self._client = Client()
        self._fields: Fields = {}

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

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
        return {"task": self.name, "args": self._args(args, kwargs), **self._fields}

    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle:
        return self._client.submit(**self.job(*args, **kwargs))

    async def asubmit(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle:
        return await self._client.asubmit(**self.job(*args, **kwargs))

    def submit_many(self, calls: Iterable[dict[str, Any]]) -> list[Handle]:
        """One job for each dict of keyword arguments, all in one write."""
        return self._client.submit_many(
            {"task": self.name, "args": self._args((), each), **self._fields} for each in calls
        )

    def _args(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        fixed = self.options.get("args", {})
        if clashes := kwargs.keys() & fixed.keys():
            raise self._misfit(f"{min(clashes)!r} is fixed by the task's options; leave it out")
        if self._signature is None or self._is_wrapped():
            return pack(args, kwargs)
        try:
            self._signature.bind(*args, **kwargs, **fixed)
        except TypeError as error:
            raise self._misfit(str(error)) from None
        # By name wherever that can be, so that waiting jobs outlive a change of order.
        leading = list(self._signature.parameters.values())[: len(args)]
        if all(each.kind is each.POSITIONAL_OR_KEYWORD for each in leading):
            by_name = {each.name: arg for each, arg in zip(leading, args, strict=True)}
            return pack((), by_name | kwargs)
        return pack(args, kwargs)

    def _is_wrapped(self) -> bool:
        """Whether the module has a decorator's wrapper where this task was declared."""
        module = sys.modules.get(self.function.__module__)
        found = getattr(module, self.function.__name__, None)
        return not issubclass(type(found), Task) and hasattr(found, "__wrapped__")

    def _misfit(self, reason: str) -> TypeError:
        parameters = ", ".join(inspect.signature(self.function).parameters)
        return TypeError(f"args do not fit {self.name}({parameters}): {reason}")


@overload
def task(function: Callable[P, R], /) -> Task[P, R]: ...
@overload
def task(
    *, name: str = "", **options: Unpack[Options]
) -> Callable[[Callable[P, R]], Task[P, R]]: ...
def task(function: Any = None, /, *, name: str = "", **options: Unpack[Options]) -> Any:
    """Declare a module's function as a task, named `name` or else as the function is."""
    if strange := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"workerd.task: {unknown('option', min(strange), Options.__annotations__)}")

    def declare(function: Callable[P, R]) -> Task[P, R]:
        if not inspect.isfunction(inspect.unwrap(function)) or "." in function.__qualname__:
            raise TypeError(
                "workerd.task takes a function at the top of a module, and options by name"
            )
        return Task(function, name or function.__name__, options)

    return declare if function is None else declare(function)
