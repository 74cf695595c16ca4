"""Turn a request into a job, or into the reason why it cannot run. Every interface uses this."""

import json
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Raw
from msgspec.structs import astuple, replace

from workerd.core import placeholders
from workerd.core.catalog import CALLBACK_QUEUE, CALLBACK_TASK, DEFAULT_QUEUE, Catalog, Task
from workerd.core.errors import quoted, unknown
from workerd.core.job import Job, Notes, noted
from workerd.core.jsontext import nested_deeper
from workerd.core.parsing.values import show_size
from workerd.core.request import (
    OPTIONS,
    MissingName,
    Rejection,
    Request,
    UnknownName,
    decode,
    reject,
)

MAX_CHILDREN = 1_000_000
_NO_OPTIONS = (None,) * len(OPTIONS)
_PARSERS = tuple(OPTIONS.items())
_TIMING = ("delay", "run_at", "expires_in", "expires_at")
_NOT_BY_NAME = "args must be an object, since the catalog fixes some by name"
_decode_children = msgspec.json.Decoder(list[Raw] | dict[str, list[Raw]] | None).decode

Elders = tuple[Job, ...]  # the multi jobs that a child lies inside


class Validator:
    def __init__(self, catalog: Catalog) -> None:
        self._limits = catalog.limits
        self._short = min(2 * catalog.limits.nesting, catalog.limits.job // 4)
        self._tasks = {name: task for name, task in catalog.tasks.items() if name != CALLBACK_TASK}
        self._queues = dict(catalog.queues)
        self._queues.pop(CALLBACK_QUEUE, None)
        self._free_form = {
            name: task
            for name, task in self._tasks.items()
            if not (task.args or task.command or task.builtin == "multi")
        }

    def job(
        self, request: Request, id: str, source: str, dropped_at: float, elders: Elders = ()
    ) -> Job | Rejection:
        """`id` serves if the request has none. Delays count from `dropped_at`."""
        try:
            args = str(request.args, "utf-8")
            if len(args) > self._short or "\n" in args or "\r" in args:
                args = self._compact(request.args, args)
            if task := self._free_form.get(request.task):
                job = Job(id, request.task, task.queue, task.priority, source, args)
            else:
                name = _name_in(self._tasks, "task", request.task)
                task = self._tasks[name]
                job = Job(id, name, task.queue, task.priority, source, args)
            options = astuple(request)[2:]
            if options != _NO_OPTIONS:
                self._apply(job, options, dropped_at)
            if job.task not in self._free_form:
                self._check_args(job, task, args, elders)
        except UnicodeDecodeError:
            return reject(request, "args is not UTF-8; save the file as UTF-8")
        except UnknownName as error:
            return replace(reject(request, str(error)), missing=error.missing)
        except ValueError as error:
            return reject(request, str(error))
        return job

    def _compact(self, raw: Raw, args: str) -> str:
        if len(raw) > self._limits.job:
            raise ValueError(too_big(self._limits.job))
        if nested_deeper(args, self._limits.nesting):
            raise ValueError(f"args is nested over {self._limits.nesting} deep (limits.nesting)")
        return msgspec.json.format(args, indent=-1) if "\n" in args or "\r" in args else args

    def _apply(self, job: Job, options: tuple[Any, ...], dropped_at: float) -> None:
        given = {}
        for place, value in enumerate(options):
            if value is not None:
                name, parse = _PARSERS[place]
                try:
                    given[name] = parse(value)
                except ValueError as error:
                    raise ValueError(f"{name}: {error}") from None
        job.id = given.pop("id", job.id)
        job.priority = given.pop("priority", job.priority)
        if "queue" in given:
            job.queue = _name_in(self._queues, "queue", given.pop("queue"))
        job.unique_key, job.lock_key = given.pop("unique", None), given.pop("lock", None)
        if not given:
            return
        get = given.get
        job.notes = notes = Notes(
            get("reply", False), "", get("after"), get("callback"), get("meta")
        )
        if not given.keys().isdisjoint(_TIMING):
            notes.timing = [get(name) for name in _TIMING]
            notes.scheduled_for = _moment(given, "delay", "run_at", dropped_at)
            notes.expires_at = _moment(given, "expires_in", "expires_at", dropped_at)
            job.due_at = notes.scheduled_for or 0.0
            if notes.expires_at is not None and notes.expires_at < job.due_at:
                raise ValueError("it would expire before it is due; both count from the drop")

    def _check_args(self, job: Job, task: Task, text: str, elders: Elders) -> None:
        if task.builtin == "multi":
            noted(job).gathers = True
            if task.args and any(elder.task == job.task for elder in elders):
                raise ValueError(f'the task "{job.task}" would be nested in itself without end')
            self.children(job, text, 0.0, elders)
            return
        args = json.loads(text)
        if task.args:
            if isinstance(args, dict):
                args = _with_fixed(args, task.args)
            elif args in (None, []):
                args = task.args
            elif not task.builtin:  # built-ins have short forms, and check those themselves
                raise ValueError(_NOT_BY_NAME)
        if task.command:
            placeholders.fill(task.command, args, task.allow_options)

    def children(self, parent: Job, args: str, now: float, elders: Elders = ()) -> list[Job]:
        """The jobs that a multi job stands for. Raises ValueError if any cannot run."""
        jobs, elders = [], (*elders, parent)
        fixed = self._tasks.get(parent.task, Task()).args
        for number, request in enumerate(_child_requests(args, fixed), 1):
            child = request
            if isinstance(request, Request):
                made = self.job(request, f"{parent.id}@{number}", parent.source, now, elders)
                if isinstance(made, Job):
                    if made.notes or made.lock_key:
                        _check_waits(made, number, elders)
                    if request.priority is None and parent.priority:
                        made.priority = parent.priority
                    if request.queue is None and made.queue == DEFAULT_QUEUE:
                        made.queue = parent.queue
                    jobs.append(made)
                    continue
                child = made
            assert isinstance(child, Rejection)
            reason = f"args: child {number}: {child.reason}"
            raise UnknownName(reason, child.missing) if child.missing else ValueError(reason)
        return jobs


def too_big(limit: int) -> str:
    return f"the job is over {show_size(limit)}; pass a file's path instead, or raise limits.job"


def _with_fixed(args: dict[str, Any], fixed: dict[str, Any]) -> dict[str, Any]:
    if clashes := args.keys() & fixed.keys():
        raise ValueError(f"args: {quoted(min(clashes))} is fixed by the catalog; leave it out")
    return args | fixed


def _check_waits(child: Job, number: int, elders: Elders) -> None:
    for elder in elders:
        if child.lock_key is not None and child.lock_key == elder.lock_key:
            raise ValueError(f"args: child {number} would wait for its parent's lock")
        if child.notes and elder.id in (child.notes.after or ()):
            raise ValueError(f"args: child {number} would wait for its parent, which is a cycle")


def _child_requests(args: str, fixed: dict[str, Any]) -> Iterator[Request | Rejection]:
    try:
        items = _decode_children(args)
        if fixed and isinstance(items, list) and items:
            raise ValueError(_NOT_BY_NAME)
        if fixed:
            items = _decode_children(msgspec.json.encode(_with_fixed(items or {}, fixed)))
    except msgspec.ValidationError:
        raise ValueError('args must be {"TASK": [ARGS, ...]}, or an array of jobs') from None
    if sum(map(len, items.values() if isinstance(items, dict) else [items or ()])) > MAX_CHILDREN:
        raise ValueError(f"args: it has over {MAX_CHILDREN:,} children")
    if isinstance(items, dict):
        return (Request(task, each) for task, listed in items.items() for each in listed)
    return map(decode, items or ())


def _name_in(known: dict[str, Any], kind: Literal["task", "queue"], name: str) -> str:
    if name in known:
        return name
    alike = [each for each in known if each.lower() == name.strip().lower()]
    if len(alike) != 1:
        raise UnknownName(unknown(kind, name, known), MissingName(kind, name))
    return alike[0]


def _moment(given: dict[str, Any], relative: str, absolute: str, start: float) -> float | None:
    if relative in given and absolute in given:
        raise ValueError(f"give {relative} or {absolute}, not both")
    moment: float | None = start + given[relative] if relative in given else given.get(absolute)
    return moment


def same_args(one: str, other: str) -> bool:
    """Equal as JSON, whatever the spacing and the order of keys."""
    return one == other or _canonical(one) == _canonical(other)


def _canonical(args: str) -> str:
    try:
        value = json.loads(args)
    except ValueError:  # a number too long for Python
        return args
    return json.dumps(None if value in ([], {}) else value, sort_keys=True)


def same_options(one: Job, other: Job) -> bool:
    def asked(job: Job) -> tuple[object, ...]:
        notes = job.notes or Notes()
        options = (notes.after, notes.callback, notes.timing)
        return job.task, job.queue, job.priority, job.lock_key, options

    merged = one.notes is not None and one.notes.merged_into  # which took its key away
    return asked(one) == asked(other) and bool(merged or one.unique_key == other.unique_key)
