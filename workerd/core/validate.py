"""Turn a request into a job, or into the reason why it cannot run. Every interface uses this."""

import json
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice, repeat, starmap
from operator import attrgetter
from typing import Any, Literal

import msgspec
from msgspec import Raw
from msgspec.structs import astuple, replace

from workerd.core import placeholders, policy
from workerd.core.catalog import CALLBACK_QUEUE, DEFAULT_QUEUE, Catalog, Task, offered_tasks
from workerd.core.errors import quoted, unknown
from workerd.core.ids import new_id
from workerd.core.job import Job, Notes, noted
from workerd.core.jsontext import has_more_values, is_too_much_to_decode, nested_deeper
from workerd.core.parsing.values import show_size
from workerd.core.request import (
    OPTIONS,
    MissingName,
    Rejection,
    Request,
    UnknownName,
    decode,
    reject,
    with_every_digit,
)
from workerd.core.verbs import VERB_FIELDS, VERB_QUEUE, Verb

_NO_OPTIONS = (None,) * len(OPTIONS)
_TIMING = ("delay", "run_at", "expires_in", "expires_at")
_FOR_COLUMNS = ("id", "queue", "priority", "unique", "lock", "tenant")
_FOR_NOTES = tuple(name for name in OPTIONS if name not in _FOR_COLUMNS)
_NONE_FOR_NOTES = (None,) * len(_FOR_NOTES)
_for_notes = attrgetter(*_FOR_NOTES)
_NOT_BY_NAME = "args must be an object, since the catalog fixes some by name"
_decode_children = msgspec.json.Decoder(list[Raw] | dict[str, list[Raw]] | None).decode

_Items = list[Raw] | dict[str, list[Raw]]  # whole jobs, or arguments by task
Ancestors = tuple[Job, ...]  # the multi jobs that a child lies inside


class Validator:
    def __init__(self, catalog: Catalog, trusted: bool = False) -> None:
        """`trusted` is for the jobs of operators, and of the catalog's own schedules."""
        self._catalog = catalog
        self._trusted = trusted
        self._limits = catalog.limits
        # Arguments that are no longer than this cannot be past either limit.
        self._short = min(2 * catalog.limits.nesting, catalog.limits.job // 4)
        self._tasks = offered_tasks(catalog)
        self._queues = dict(catalog.queues)
        self._queues.pop(CALLBACK_QUEUE, None)
        # The tasks whose jobs need no check beyond those of every job:
        self._free_form = {
            name: task
            for name, task in self._tasks.items()
            if not (task.args or task.command or task.builtin == "multi" or policy.has_rules(task))
        }

    def job(
        self, request: Request, id: str, source: str, dropped_at: float, ancestors: Ancestors = ()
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
            if astuple(request)[2:] != _NO_OPTIONS:
                self._apply(job, request, dropped_at)
            if job.task not in self._free_form:
                policy.enforce(task, job, self._trusted)
                self._check_args(job, task, args, ancestors)
        except UnicodeDecodeError:
            return reject(request, "args is not UTF-8; save the file as UTF-8")
        except UnknownName as error:
            return replace(reject(request, str(error)), missing=error.missing)
        except ValueError as error:
            return reject(request, str(error))
        return job

    def verb(self, request: Request, id: str, source: str, dropped_at: float) -> Job | Rejection:
        """As `job`, for a request whose task is a verb. The store checks its arguments."""
        try:
            args = self._compact(request.args, str(request.args, "utf-8"))
            verb = Verb(id, request.task, VERB_QUEUE, 0, source, args)
            for name in OPTIONS:
                if name not in VERB_FIELDS and getattr(request, name) is not None:
                    raise ValueError(f"{name}: a verb is done at once, and has no such field")
            self._apply(verb, request, dropped_at)
        except ValueError as error:
            return reject(request, str(error))
        return verb

    @cached_property
    def locking_tasks(self) -> frozenset[str]:
        return policy.locking_tasks(self._catalog)

    def knows(self, missing: MissingName) -> bool:
        known = self._tasks if missing.kind == "task" else self._queues
        return len(_names_like(known, missing.name)) == 1

    def _compact(self, raw: Raw, args: str) -> str:
        if len(raw) > self._limits.job:
            raise ValueError(too_big(self._limits.job))
        if nested_deeper(args, self._limits.nesting):
            raise ValueError(f"args is nested over {self._limits.nesting} deep (limits.nesting)")
        return msgspec.json.format(args, indent=-1) if "\n" in args or "\r" in args else args

    def _apply(self, job: Job, request: Request, dropped_at: float) -> None:
        if request.id is not None:
            job.id = _parsed("id", request.id)
        if request.queue is not None:
            job.queue = _name_in(self._queues, "queue", _parsed("queue", request.queue))
        if request.priority is not None:
            job.priority = _parsed("priority", request.priority)
        if request.unique is not None:
            job.unique_key = _parsed("unique", request.unique)
        if request.lock is not None:
            job.lock_key = _parsed("lock", request.lock)
        if request.tenant is not None:
            job.tenant = _parsed("tenant", request.tenant)
        if (for_notes := _for_notes(request)) != _NONE_FOR_NOTES:
            pairs = zip(_FOR_NOTES, for_notes, strict=True)
            given = {name: _parsed(name, value) for name, value in pairs if value is not None}
            job.notes = _notes_of(given, dropped_at)
            job.due_at = job.notes.scheduled_for or 0.0

    def _check_args(self, job: Job, task: Task, text: str, ancestors: Ancestors) -> None:
        if task.builtin == "multi":
            noted(job).gathers = True
            if not ancestors:  # a child's own children are checked along with its siblings
                self._check_children(job, text, (), self._limits.children)
            return
        if is_too_much_to_decode(text):  # the worker makes the same checks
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

    def check_gather(self, gather: Job, owner: Job) -> None:
        """Raises ValueError if a child that `owner` wants to gather cannot run."""
        self._check_children(gather, gather.args or "null", (owner,), self._limits.children)

    def _check_children(self, parent: Job, args: str, ancestors: Ancestors, room: int) -> int:
        """Check all that lies inside a multi job. Returns for how many more there is room."""
        fixed = self._tasks.get(parent.task, Task()).args
        if fixed and any(ancestor.task == parent.task for ancestor in ancestors):
            raise ValueError(f'the task "{parent.task}" would be nested in itself without end')
        ancestors = (*ancestors, parent)
        items = _child_items(args, fixed, self._limits.children)
        room -= _count(items)
        if room < 0:
            raise ValueError(_too_many(self._limits.children))
        for number, request in enumerate(_requests(items), 1):
            child = self._child(request, number, 0.0, ancestors)
            if child.notes and child.notes.gathers:
                try:
                    room = self._check_children(child, child.args or "null", ancestors, room)
                except UnknownName as error:
                    raise UnknownName(f"args: child {number}: {error}", error.missing) from None
                except ValueError as error:
                    raise ValueError(f"args: child {number}: {error}") from None
        return room

    def children(
        self, parent: Job, args: str, now: float, first: int, most: int
    ) -> tuple[list[Job], int]:
        """Some of the jobs that a multi job stands for, and how many there are in all.

        Raises ValueError if any of these cannot run.
        """
        items = _child_items(args, self._tasks.get(parent.task, Task()).args, None)
        requests = enumerate(_requests(items, first, first + most), first + 1)
        jobs = [self._child(request, number, now, (parent,)) for number, request in requests]
        return jobs, _count(items)

    def _child(
        self, request: Request | Rejection, number: int, now: float, ancestors: Ancestors
    ) -> Job:
        parent = ancestors[-1]
        if isinstance(request, Rejection):
            raise _fault_of_child(number, request)
        child = self.job(request, f"{parent.id}@{number}", parent.source, now, ancestors)
        if isinstance(child, Rejection):
            raise _fault_of_child(number, child)
        if child.notes or child.lock_key:
            _check_waits(child, number, ancestors)
            policy.check_gathered(self._catalog, ancestors[0], child)
        if request.priority is None and parent.priority:
            child.priority = parent.priority
        may_move = request.queue is None and not self._tasks[child.task].fixed_queue
        if may_move and child.queue == DEFAULT_QUEUE:
            child.queue = parent.queue
        child.tenant = child.tenant or parent.tenant
        return child


def _parsed(name: str, value: object) -> Any:
    try:
        return OPTIONS[name](value)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _notes_of(given: dict[str, Any], dropped_at: float) -> Notes:
    get = given.get
    notes = Notes(
        reply=get("reply", False), after=get("after"), callback=get("callback"), meta=get("meta")
    )
    if get("replace"):
        notes.revision = get("revision") or new_id()
    if not given.keys().isdisjoint(_TIMING):
        notes.timing = [get(name) for name in _TIMING]
        notes.scheduled_for = _moment(given, "delay", "run_at", dropped_at)
        notes.expires_at = _moment(given, "expires_in", "expires_at", dropped_at)
        if notes.expires_at is not None and notes.expires_at < (notes.scheduled_for or 0.0):
            raise ValueError("it would expire before it is due; both count from the drop")
    return notes


def too_big(limit: int) -> str:
    return f"the job is over {show_size(limit)}; pass a file's path instead, or raise limits.job"


def _with_fixed(args: dict[str, Any], fixed: dict[str, Any]) -> dict[str, Any]:
    if clashes := args.keys() & fixed.keys():
        raise ValueError(f"args: {quoted(min(clashes))} is fixed by the catalog; leave it out")
    return args | fixed


def _check_waits(child: Job, number: int, ancestors: Ancestors) -> None:
    for ancestor in ancestors:
        if child.lock_key is not None and child.lock_key == ancestor.lock_key:
            raise ValueError(f"args: child {number} would wait for its parent's lock")
        if child.notes and ancestor.id in (child.notes.after or ()):
            raise ValueError(f"args: child {number} would wait for its parent, which is a cycle")


def _fault_of_child(number: int, rejection: Rejection) -> ValueError:
    reason = f"args: child {number}: {rejection.reason}"
    return UnknownName(reason, rejection.missing) if rejection.missing else ValueError(reason)


def _too_many(limit: int) -> str:
    return f"args: it has over {limit:,} children; send several jobs, or raise limits.children"


def _child_items(args: str, fixed: dict[str, Any], limit: int | None) -> _Items:
    # Decoding millions would take hundreds of megabytes. A child has no more values than fields.
    if limit and has_more_values(args, 2, limit * len(Request.__struct_fields__)):
        raise ValueError(_too_many(limit))
    try:
        items = _decode_children(args)
        if fixed and isinstance(items, list) and items:
            raise ValueError(_NOT_BY_NAME)
        if fixed:
            joined = _with_fixed(items or {}, with_every_digit(fixed))
            items = _decode_children(msgspec.json.encode(joined))
    except msgspec.ValidationError:
        raise ValueError('args must be {"TASK": [ARGS, ...]}, or an array of jobs') from None
    return items or []


def _count(items: _Items) -> int:
    return sum(map(len, items.values())) if isinstance(items, dict) else len(items)


def _requests(
    items: _Items, start: int = 0, stop: int | None = None
) -> Iterator[Request | Rejection]:
    if isinstance(items, list):
        return map(decode, items[start:stop])
    pairs = chain.from_iterable(zip(repeat(task), listed) for task, listed in items.items())
    return starmap(Request, islice(pairs, start, stop))


def _names_like(known: dict[str, Any], name: str) -> list[str]:
    if name in known:
        return [name]
    return [each for each in known if each.lower() == name.strip().lower()]


def _name_in(known: dict[str, Any], kind: Literal["task", "queue"], name: str) -> str:
    if name in known:
        return name
    alike = _names_like(known, name)
    if len(alike) != 1:
        raise UnknownName(unknown(kind, name, known), MissingName(kind, name))
    return alike[0]


def _moment(given: dict[str, Any], relative: str, absolute: str, start: float) -> float | None:
    if relative in given and absolute in given:
        raise ValueError(f"give {relative} or {absolute}, not both")
    moment: float | None = start + given[relative] if relative in given else given.get(absolute)
    return moment
