"""What a caller may ask for: the one definition of a job file's fields."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Raw, Struct

from workerd.core import long_numbers
from workerd.core.errors import quoted, unknown
from workerd.core.ids import chosen_id
from workerd.core.job import Callback
from workerd.core.jsontext import encode
from workerd.core.parsing import values

MAX_KEY = 500
MAX_AFTER = 100_000
LARGE = 1 << 20  # a job of more bytes could decode into hundreds of megabytes
_MOST_VALUES = 2 * MAX_AFTER


def _key(value: object) -> str:
    text = str(value)
    if type(value) not in (str, int) or not 0 < len(text) <= MAX_KEY or "\0" in text:
        raise ValueError(f"{quoted(value)} is not a key; use text of 1 to {MAX_KEY} characters")
    return text


def _ids(value: object) -> list[str] | None:
    listed = value if isinstance(value, list) else [value]
    if len(listed) > MAX_AFTER:
        raise ValueError(f"it lists over {MAX_AFTER:,} ids")
    # The ids of children and ticks hold an @.
    ids = [each if isinstance(each, str) and "@" in each else chosen_id(each) for each in listed]
    return list(dict.fromkeys(map(_key, ids))) or None


def _callback(value: object) -> Callback:
    given = value if isinstance(value, dict) else {"url": value}
    if strange := given.keys() - Callback.__struct_fields__:
        raise ValueError(unknown("key", min(strange), Callback.__struct_fields__))
    url = given.get("url")
    form = str(given.get("format") or "json").lower()
    if not isinstance(url, str) or not re.match(r"https?://[^\s/?#]", url, re.IGNORECASE):
        raise ValueError(f"{quoted(url)} is not an http:// or https:// URL")
    if form not in ("json", "form"):
        raise ValueError(unknown("format", form, ("json", "form")))
    return Callback(url, "form" if form == "form" else "json")


def _meta(value: object) -> dict[str, str] | None:
    if value == []:  # PHP's empty map
        return None
    if not isinstance(value, dict) or not all(isinstance(each, str) for each in value.values()):
        raise ValueError("it must be an object whose values are text")
    if sum(len(name) + len(text) for name, text in value.items()) > 16384:
        raise ValueError("it is over 16 KB; put data in args")
    return value


class Request(Struct, forbid_unknown_fields=True, gc=False):
    """A job as written. Each optional field's annotation has its parser and its description."""

    task: Annotated[str, "The name in the catalog; the only required field"]
    args: Annotated[
        Raw, "An object gives keyword arguments, an array positional ones, any other value one"
    ] = Raw(b"null")
    id: Annotated[Any, chosen_id, "1 to 200 of letters, digits and `._:-`, or an integer"] = None
    reply: Annotated[Any, values.boolean, "Write the record to `replies/ID.json` at the end"] = None
    queue: Annotated[Any, _key, "A queue of the catalog; default: the task's"] = None
    priority: Annotated[Any, values.integer, "Higher starts first within its queue"] = None
    delay: Annotated[Any, values.duration, "The earliest start: a duration from the drop"] = None
    run_at: Annotated[Any, values.timestamp, "The earliest start: a time with a zone"] = None
    expires_in: Annotated[Any, values.duration, "The latest start: a duration from the drop"] = None
    expires_at: Annotated[Any, values.timestamp, "The latest start: a time with a zone"] = None
    unique: Annotated[Any, _key, "A key: merge into an unstarted job of this task with it"] = None
    replace: Annotated[
        Any, values.boolean, "Take the place of the unstarted job with this id or unique key"
    ] = None
    revision: Annotated[Any, _key, "With `replace`: a key that makes sending it twice safe"] = None
    lock: Annotated[Any, _key, "A key: jobs that share it run one at a time, in order"] = None
    tenant: Annotated[Any, _key, "A key: the tenants of a queue take turns"] = None
    after: Annotated[Any, _ids, "Ids that must succeed first"] = None
    callback: Annotated[Any, _callback, "A URL that is sent the record at the end"] = None
    meta: Annotated[Any, _meta, "Text by name, for `job.meta`; it carries trace context"] = None


OPTIONS: dict[str, Callable[[Any], Any]] = {
    name: Request.__annotations__[name].__metadata__[0] for name in Request.__struct_fields__[2:]
}


class MissingName(Struct, frozen=True, array_like=True):
    """A name that a job gives and the catalog lacks."""

    kind: Literal["task", "queue"]
    name: str


class UnknownName(ValueError):
    def __init__(self, message: str, missing: MissingName) -> None:
        super().__init__(message)
        self.missing = missing


class Rejection(Struct):
    """Why a job cannot run, and enough of it to tell a caller who waits for a reply."""

    reason: str
    id: str | None = None
    task: str | None = None
    reply: bool = False
    id_taken: bool = False
    missing: MissingName | None = None  # if another catalog could accept the job


def reject(request: Request, reason: str) -> Rejection:
    try:
        reply = request.reply is not None and values.boolean(request.reply)
        return Rejection(reason, chosen_id(request.id), request.task, reply)
    except ValueError:
        return Rejection(reason, task=request.task)


decode_exact = msgspec.json.Decoder(Request).decode
UNDECODABLE = (msgspec.MsgspecError, UnicodeDecodeError, RecursionError)


class _Outline(Struct):
    """What can be read of a job without decoding any of its values."""

    id: Raw = Raw(b"null")
    reply: Raw = Raw(b"null")
    args: Raw = Raw()
    Args: Raw = Raw()
    ARGS: Raw = Raw()


def _decode_if_short(value: Raw) -> Any:
    return msgspec.json.decode(value) if len(value) < MAX_KEY else None


def _refuse_if_too_many_values(text: bytes | memoryview | Raw) -> Rejection | None:
    try:
        job = msgspec.json.decode(text, type=_Outline)
        in_args = sum(bytes(each).count(b",") for each in (job.args, job.Args, job.ARGS))
        if bytes(text).count(b",") - in_args < _MOST_VALUES:
            return None
        id = _decode_if_short(job.id)
        reply = _decode_if_short(job.reply)
    except UNDECODABLE:  # decoding it says why
        return None
    reason = (
        f'it has over {_MOST_VALUES:,} values outside "args"; "after" may list {MAX_AFTER:,} ids'
    )
    return reject(Request("", id=id, reply=reply), reason)


def decode(text: bytes | memoryview | Raw) -> Request | Rejection:
    """One JSON value as a request. Field names may be in any letter case."""
    if len(text) > LARGE and (rejection := _refuse_if_too_many_values(text)):
        return rejection
    try:
        return decode_exact(text)
    except UNDECODABLE:
        pass
    try:
        written = msgspec.json.decode(text, type=dict[str, Raw])
        fields = {name.strip().lower(): value for name, value in written.items()}
        given = {
            name: value if name == "args" else msgspec.json.decode(value)
            for name, value in fields.items()
            if name in Request.__struct_fields__
        }
    except msgspec.ValidationError as error:
        if bytes(text).lstrip().startswith(b"{"):
            return Rejection(f"a field cannot be read: {error}")
        return Rejection('a job must be a JSON object, such as {"task": "NAME", "args": {}}')
    except UnicodeDecodeError:
        return Rejection("the text is not UTF-8; save it as UTF-8")
    except UNDECODABLE as error:
        return Rejection(f"broken JSON: {error}")
    task = given.pop("task", None)
    request = Request(task if isinstance(task, str) else "", **given)
    for name in fields:
        if name not in Request.__struct_fields__:
            return reject(request, unknown("field", name, Request.__struct_fields__))
    if len(fields) < len(written):
        return reject(request, "a field is given twice, in different letter case; remove one")
    if not request.task:
        return reject(request, 'the field "task" must name a task of the catalog')
    return request


def with_every_digit(fields: dict[str, Any]) -> dict[str, Any]:
    """For msgspec to encode: a value that holds a long number is JSON already."""
    return {
        key: Raw(encode(value)) if long_numbers.are_in(value) else value
        for key, value in fields.items()
    }
