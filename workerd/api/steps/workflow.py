"""The four kinds of step for a Python task, on top of its journal."""

from __future__ import annotations

import json
import sys
from _thread import allocate_lock
from functools import cached_property
from time import monotonic
from types import CoroutineType

from workerd.api import transactions
from workerd.api.context import Fail
from workerd.api.steps import errors, values
from workerd.api.steps.journal import INSIDE, Journal, describe
from workerd.api.steps.threads import Threads
from workerd.core.errors import quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any

    from workerd.api.context import Duration, RunningJob
    from workerd.api.steps.asyncio_tasks import AsyncioTasks
    from workerd.api.steps.branches import Branches
    from workerd.api.steps.history import Ending
    from workerd.api.steps.journal import Exchange, StepLink
    from workerd.core.steps import Key, Kind

    Jobs = list[Mapping[str, Any]]

_making = allocate_lock()


def workflow_of(job: RunningJob, link: Callable[[], StepLink]) -> Workflow:
    """Made at the job's first step, in whichever thread that is."""
    with _making:
        if job._workflow is None:
            job._workflow = Workflow(Journal(link(), job._seq, job.attempt))
        return job._workflow


def _is_in_event_loop() -> bool:
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio is not None and asyncio.current_task() is not None
    except (RuntimeError, AttributeError):  # no loop runs, or another thread is importing it
        return False


class Workflow:
    """Serves one attempt. `branches.py` has the async forms."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._loading = allocate_lock()
        self._threads = Threads()
        self._failures: dict[int, tuple[BaseException, Key]] = {}  # by the exception's id

    @cached_property
    def branches(self) -> Branches:
        from workerd.api.steps.branches import Branches  # which imports asyncio

        return Branches(self)

    @cached_property
    def _asyncio_tasks(self) -> AsyncioTasks:
        from workerd.api.steps.asyncio_tasks import AsyncioTasks  # likewise

        return AsyncioTasks()

    def step(self, name: str, function: Callable[..., Any], args: Any, named: Any) -> Any:
        journal, key = self.journal, self.key("step", name)
        annotation = values.annotation_of(function)
        if ending := journal.stored(key):
            return self.value_of(key, ending, annotation)
        if not journal.may_begin():
            raise journal.end_turn()
        began, inside = monotonic(), INSIDE.set((journal, key))
        try:
            text = self.text_of(key, function(*args, **named), annotation)
        except Exception as error:
            journal.run(self.save_failure(key, error, monotonic() - began))
            raise
        finally:
            INSIDE.reset(inside)
        journal.run(journal.save(key, "succeeded", text, monotonic() - began))
        return self.value_of(key, ("succeeded", text), annotation)

    def sleep(self, name: str, time: Duration) -> None:
        seconds, key = values.seconds_of(time), self.key("sleep", name)
        self._wait(key, self.journal.wait(key, seconds))

    def wait_for(self, name: str, timeout: Duration | None, annotation: Any) -> Any:
        seconds = None if timeout is None else values.seconds_of(timeout)
        key = self.key("signal", name)
        return self.value_of(key, self._wait(key, self.journal.wait(key, seconds)), annotation)

    def gather(
        self, name: str, jobs: Iterable[Mapping[str, Any]], return_failures: bool
    ) -> list[Any]:
        listed, key = list(jobs), self.key("gather", name)
        ending = self._wait(key, self.gathering(key, listed))
        return self.results_of(key, ending, listed, return_failures)

    def _wait(self, key: Key, exchange: Exchange[Ending | None]) -> Ending:
        if ending := self.journal.stored(key) or self.journal.run(exchange):
            return ending
        raise self.journal.end_turn()

    # What the async forms share

    def key(self, kind: Kind, name: str, load: bool = True) -> Key:
        if (inside := INSIDE.get()) and inside[0] is self.journal:
            raise RuntimeError(
                f"the {kind} {quoted(name)} is inside {describe(inside[1])}, which a replay "
                "would skip; move it out of that function"
            )
        transactions.refuse_inside_atomic("wait_for" if kind == "signal" else kind)
        if load and not self.journal.is_loaded:
            self.load()
        key = self.journal.key(kind, name)
        self._threads.note_use(key)
        if _is_in_event_loop():
            self._asyncio_tasks.note_use(key)
        return key

    def load(self) -> None:
        with self._loading:
            if not self.journal.is_loaded:
                self.journal.run(self.journal.load())

    def text_of(self, key: Key, value: Any, annotation: Any) -> str:
        if type(value) is CoroutineType:
            value.close()
            raise Fail(f"the function of {describe(key)} is async; write `await job.astep(...)`")
        return self.journal.checked(key, values.written(key, value, annotation))

    def save_failure(self, key: Key, error: Exception, seconds: float) -> Exchange[None]:
        yield from self.journal.save(key, "failed", errors.to_text(error), seconds)
        self._note_failure(key, error)

    def value_of(self, key: Key, ending: Ending, annotation: Any) -> Any:
        """From the stored text, in the first run too, so that a replay sees the same."""
        state, text = ending
        if state == "succeeded":
            return values.read(key, text, annotation)
        if state == "timed_out":
            raise self._note_failure(key, TimeoutError(f"{describe(key)} did not come in time"))
        raise self._note_failure(key, errors.from_text(text))

    def gathering(self, key: Key, jobs: Jobs) -> Exchange[Ending | None]:
        from workerd.api.client.batch import Batch

        batch = Batch(gives_ids=False)
        for job in jobs:
            batch.add(job)
        return (yield from self.journal.gather(key, f"[{','.join(batch.lines)}]"))

    def results_of(self, key: Key, ending: Ending, jobs: Jobs, return_failures: bool) -> list[Any]:
        from workerd.api.client.errors import JobFailed, ResultOmitted

        value = json.loads(ending[1])
        if ending[0] == "succeeded":
            value = {"results": value, "failures": {}}
        if "record" in value:
            raise self._note_failure(key, JobFailed(value["record"]))
        results: list[Any] = value["results"]
        for index, job in enumerate(jobs[: len(results)]):
            annotation = getattr(job, "result_type", None)
            results[index] = values.converted(key, results[index], annotation)
        for place, record in value["failures"].items():
            kind = ResultOmitted if record["state"] == "succeeded" else JobFailed
            results[int(place)] = self._note_failure(key, kind(record))
            if not return_failures:
                raise results[int(place)]
        return results

    def _note_failure(self, key: Key, error: Exception) -> Exception:
        self._failures[id(error)] = (error, key)
        return error

    def on_failure(self, error: BaseException) -> None:
        """The attempt ends with `error`. The next one goes on from the steps that it came from."""
        keys = []
        for cause in errors.causes(error):
            if id(cause) in self._failures:
                _, key = self._failures[id(cause)]
                keys.append(key)
        self.journal.reopen(keys)
