"""Jobs on their way out: checked, given ids, and written as JSON Lines."""

from __future__ import annotations

import sys

from workerd.api.client.errors import InvalidJob
from workerd.core.errors import quoted, unknown
from workerd.core.ids import chosen_id, new_id
from workerd.core.jsontext import encode
from workerd.core.parsing import values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any


def _duration(value: Any) -> float:
    """One that is computed from a time that has passed is negative, and means no wait."""
    if hasattr(value, "total_seconds"):
        value = value.total_seconds()
    if isinstance(value, int | float) and value < 0:
        value = 0
    return values.duration(value)


def _key(value: Any) -> Any:
    """Keys are often made from an app's primary keys, which may be UUIDs."""
    uuid = sys.modules.get("uuid")
    return str(value) if uuid and isinstance(value, uuid.UUID) else value


def _time(value: Any) -> float:
    return values.timestamp(value.isoformat() if hasattr(value, "isoformat") else value)


def _ids(value: Any) -> list[Any]:
    many = hasattr(value, "__iter__") and not isinstance(value, str)
    return [getattr(each, "id", each) for each in (value if many else [value])]


# The rest of a job's validity takes the catalog or the store, so the daemon decides it.
FIELDS: dict[str, Callable[[Any], Any] | None] = {
    **dict.fromkeys(("task", "args", "queue", "callback", "meta")),
    **dict.fromkeys(("unique", "lock", "tenant"), _key),
    "replace": values.boolean,
    "revision": str,
    "id": chosen_id,
    "reply": values.boolean,
    "priority": values.integer,
    "delay": _duration,
    "run_at": _time,
    "expires_in": _duration,
    "expires_at": _time,
    "after": _ids,
}
_PLAIN = frozenset({"task", "args"})
_DEEPEST_SEARCH = 100  # levels, for the value that is not JSON
SUBMIT_HOOKS: list[Callable[[dict[str, str]], object]] = []  # filled by `on_submit`


class Batch:
    """What one call submits. It is sent whole or not at all."""

    def __init__(self, gives_ids: bool = True) -> None:
        self._gives_ids = gives_ids  # the children of a job are named for it instead
        self.name = new_id()
        self.ids: list[str] = []
        self.lines: list[str] = []
        self.replying: set[str] = set()
        self.chosen: dict[str, str] = {}  # by id, the lines of jobs whose id may be in use
        self.receipt = False  # whether other processes must see the job before the daemon has it
        self._meta: dict[str, str] = {}
        for hook in SUBMIT_HOOKS:
            hook(self._meta)

    def add(self, job: Mapping[str, Any], args_json: str = "") -> None:
        """`args_json`, a line of JSON, stands in for `args` and is passed on as it is."""
        try:
            task = job["task"]
        except (KeyError, TypeError):
            task = None
        if not isinstance(task, str) or not task:
            raise InvalidJob('a job must be a dict that names its task: {"task": "NAME"}')
        fields = {**job} if job.keys() <= _PLAIN else _parsed(job)
        if self._meta:
            fields["meta"] = self._meta | fields.get("meta", {})
        if fields.get("replace"):  # so that a request which is repeated replaces nothing again
            fields.setdefault("revision", self.name)
        chosen = fields.get("id")
        id = chosen or f"{self.name}{len(self.ids):05x}"
        if self._gives_ids:
            fields["id"] = id
        try:
            line = encode(fields)
        except ValueError as error:
            raise InvalidJob(f"{task}: {why_not_json(fields, error)}") from None
        if args_json:
            line = f'{line[:-1]},"args":{args_json}}}'
        self.ids.append(id)
        self.lines.append(line)
        if fields.get("reply"):
            self.replying.add(id)
        if chosen:
            self.chosen[id] = line

    def data(self) -> bytes:
        return "\n".join([*self.lines, ""]).encode()


def _parsed(job: Mapping[str, Any]) -> dict[str, Any]:
    fields = {}
    for name, value in job.items():
        if name not in FIELDS:
            raise InvalidJob(f"{job['task']}: {unknown('field', name, FIELDS)}")
        if value is not None:
            parse = FIELDS[name]
            try:
                fields[name] = parse(value) if parse else value
            except ValueError as error:
                raise InvalidJob(f"{job['task']}: {name}: {error}") from None
    return fields


def why_not_json(fields: dict[str, Any], error: Exception) -> str:
    """Follow the part that cannot be encoded, down to the value at fault."""
    value: Any = fields
    place, seen = "", set[int]()
    while isinstance(value, dict | list | tuple):
        if id(value) in seen or len(seen) > _DEEPEST_SEARCH:
            return f"{place.partition('[')[0]} holds itself, or is nested too deeply"
        seen.add(id(value))
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if not _encodes({key: None}):
                return f"{place} has the key {quoted(repr(key))}; JSON keys are text"
            if not _encodes(inner):
                place = f"{place}[{key!r}]" if place else str(key)
                value = inner
                break
        else:
            return f"it cannot be written as JSON: {error}"
    if isinstance(value, str | int):
        return f"{place} is not JSON: {error}"
    return (
        f"{place} is {quoted(repr(value))[1:-1]}, which is not JSON; "
        "pass text, finite numbers, booleans, None, lists and dicts"
    )


def _encodes(value: object) -> bool:
    try:
        encode(value)
    except ValueError:
        return False
    return True
