"""An app's own code, run by workerd: in each worker, around every job, on a submit or a failure."""

from __future__ import annotations

from contextlib import contextmanager

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from contextlib import AbstractContextManager
    from typing import Any, TypeVar

    from workerd.api.context import RunningJob

    Hook = TypeVar("Hook", bound=Callable[[], object])
    Around = TypeVar("Around", bound=Callable[[RunningJob], Iterator[None]])
    Submit = TypeVar("Submit", bound=Callable[[dict[str, str]], object])
    Failure = TypeVar("Failure", bound=Callable[[dict[str, Any]], object])

START: list[Callable[[], object]] = []
EXIT: list[Callable[[], object]] = []
AROUND: list[Callable[[RunningJob], AbstractContextManager[None]]] = []
FAILURE: list[Callable[[dict[str, Any]], object]] = []


def on_worker_start(function: Hook) -> Hook:
    """Run in each worker before its first job. With `preload`, the place to open connections."""
    START.append(function)
    return function


def on_worker_exit(function: Hook) -> Hook:
    """Run when a worker is retired or the daemon stops; not after a crash or a kill."""
    EXIT.append(function)
    return function


def around_job(function: Around) -> Around:
    """Wrap every Python job in a generator that yields once. The job's error is raised there.

    The hook may raise another error in its place, but cannot turn it into a success.
    """
    from inspect import isgeneratorfunction

    if not bool(isgeneratorfunction(function)):
        raise TypeError("around_job takes a plain `def` with one `yield`, where the job runs")
    hook = contextmanager(function)

    @contextmanager
    def around(job: RunningJob) -> Iterator[None]:
        raised = None
        with hook(job):
            try:
                yield
            except BaseException as error:
                raised = error
                raise
        if raised is not None:
            raise raised

    AROUND.append(around)
    return function


def on_failure(function: Failure) -> Failure:
    """Run with the record of each job that has failed for good, whatever ended it."""
    FAILURE.append(function)
    return function


def run_failure_hooks(record: dict[str, Any]) -> object:
    """The task whose jobs run them. One hook's error keeps no other from running."""
    from copy import deepcopy

    errors: list[Exception] = []
    pending = []
    for hook in FAILURE:
        try:
            if hasattr(type(returned := hook(deepcopy(record))), "__await__"):
                pending.append(returned)
        except Exception as error:
            errors.append(error)
    if pending:
        return _await_hooks(pending, errors)
    _raise_any(errors)
    return None


async def _await_hooks(pending: list[Any], errors: list[Exception]) -> None:
    for each in pending:
        try:
            await each
        except Exception as error:
            errors.append(error)
    _raise_any(errors)


def _raise_any(errors: list[Exception]) -> None:
    if errors:
        raise errors[0] if len(errors) == 1 else ExceptionGroup("hooks failed", errors)


def on_submit(function: Submit) -> Submit:
    """Run in the submitter, with a dict to fill. The job finds it as `current_job().meta`."""
    from workerd.api.client.batch import SUBMIT_HOOKS

    SUBMIT_HOOKS.append(function)
    return function
