"""Call a declared task as a plain function, where there may be no job for `current_job()`."""

from collections.abc import Callable, Coroutine
from inspect import iscoroutine
from typing import TYPE_CHECKING, Any, TypeVar, cast

from workerd.api.context import STAND_IN, RunningJob
from workerd.core.ids import new_id

R = TypeVar("R")

if TYPE_CHECKING:
    from workerd.api.steps.workflow import Workflow


class _Nowhere:
    """The link of a job that no daemon runs."""

    spool = ""

    def progress(self, seq: int, report: str) -> None:
        pass

    def checkpoint(self, seq: int, saved: str) -> bool:
        return True

    def workflow_of(self, job: RunningJob) -> "Workflow":
        from workerd.api.steps.unstored import UnstoredSteps
        from workerd.api.steps.workflow import workflow_of

        return workflow_of(job, lambda: UnstoredSteps(skips_sleeps=False))


def call_directly(task: str, call: Callable[[], R]) -> R:
    job = RunningJob(_Nowhere(), 0, new_id(), task, 1, None)
    token = STAND_IN.set(job)
    try:
        result = call()
    finally:
        STAND_IN.reset(token)
    return cast(R, _awaited_as(job, result)) if iscoroutine(result) else result


async def _awaited_as(job: RunningJob, coroutine: Coroutine[Any, Any, Any]) -> Any:
    token = STAND_IN.set(job)
    try:
        return await coroutine
    finally:
        STAND_IN.reset(token)
