"""Find out in the sender whether a value will arrive as what it is."""

from collections.abc import Iterable
from enum import Enum
from pathlib import PurePath
from typing import Any

from workerd.api.typed.annotations import Unresolved
from workerd.api.typed.classes import SIMPLE, Misfit, fields_of, to_json
from workerd.api.typed.readers import from_json
from workerd.core.jsontext import is_lazy_text, is_plain

_SETS = (set, frozenset)
_JSON = (str, int, float, list, tuple, dict, type(None))


def checked_json(value: Any, annotation: Any) -> Any:
    """As `to_json`, but raises Misfit unless `from_json` would give the same types back."""
    data = to_json(value)
    arrived = from_json(data, annotation)
    if data is value:
        return data
    is_annotated = annotation not in (Any, object) and not isinstance(annotation, Unresolved)
    if change := _change(value, arrived, is_annotated):
        if isinstance(annotation, Unresolved):
            advice = f"its annotation cannot be read at run time: {annotation.reason}"
        else:
            advice = f"annotate it as `{_annotation_for(value)}`"
        raise Misfit(f"{change}; {advice}")
    return data


def _change(sent: Any, arrived: Any, is_annotated: bool) -> str:
    """The first way in which `arrived` is not what was sent, if any."""
    if is_plain(sent) or is_lazy_text(sent):
        return ""
    if not _is_same_type(sent, arrived, is_annotated):
        return f"its {_name(sent)} would arrive as {_name(arrived)}"
    if isinstance(sent, dict) and isinstance(arrived, dict):
        return _change_of_dict(sent, arrived, is_annotated)
    if isinstance(sent, _SETS):  # which have no order, so items are compared by their types
        sent, arrived = sorted(sent, key=_name), sorted(arrived, key=_name)
        return _first_change(zip(sent, arrived, strict=False), is_annotated)
    if isinstance(sent, list | tuple) and isinstance(arrived, list | tuple):
        return _first_change(zip(sent, arrived, strict=False), is_annotated)
    if isinstance(sent, SIMPLE + _JSON):
        return ""
    if (fields := fields_of(type(sent))) is None:
        if sent != arrived:  # as for a SecretStr
            raise Misfit(f"its {_name(sent)} would arrive with another value")
        return ""
    for field in fields:
        value = getattr(sent, field, None)
        if change := _change(value, getattr(arrived, field, None), is_annotated):
            advice = f"annotate {_name(sent)}.{field} as `{_annotation_for(value)}`"
            raise Misfit(f"{change}; {advice}")
    return ""


def _change_of_dict(sent: dict[Any, Any], arrived: dict[Any, Any], is_annotated: bool) -> str:
    others = {type(key) for key in sent if not isinstance(key, str)}
    is_mixed = any(isinstance(key, str) for key in sent) and bool(others)
    if is_mixed or others & {bool, type(None)} or len(sent) != len(arrived):
        raise Misfit("its keys would not arrive as they are; use only text, or only numbers")
    for key, other in zip(sent, arrived, strict=True):
        if type(key) in (int, float) and isinstance(other, str):
            return f"its {_name(key)} keys would arrive as str"
    pairs = zip([*sent, *sent.values()], [*arrived, *arrived.values()], strict=True)
    return _first_change(pairs, is_annotated)


def _first_change(pairs: Iterable[tuple[Any, Any]], is_annotated: bool) -> str:
    changes = (_change(sent, arrived, is_annotated) for sent, arrived in pairs)
    return next(filter(None, changes), "")


def _is_same_type(sent: Any, arrived: Any, is_annotated: bool) -> bool:
    if type(sent) is type(arrived):
        return True
    if isinstance(sent, Enum):  # a StrEnum is the `str` that a signature asks for
        return is_annotated and sent == arrived
    if isinstance(sent, _JSON):  # such as a SafeString or a tuple, which JSON takes as its own
        return True
    for family in (_SETS, PurePath, (bytes, bytearray)):
        if isinstance(sent, family):
            return isinstance(arrived, family)
    return isinstance(arrived, SIMPLE) and isinstance(sent, type(arrived))


def _name(value: Any) -> str:
    return "Path" if type(value).__name__ == "PosixPath" else type(value).__name__


def _annotation_for(value: Any) -> str:
    if value is None:
        return "None"
    if is_lazy_text(value):
        return "str"
    if isinstance(value, dict) and value:
        items = _union_for(value.values())
        if "|" in items.removesuffix(" | None") and all(type(key) is str for key in value):
            return "TypedDict(...)"  # a union would leave its text as text
        return f"dict[{_union_for(value)}, {items}]"
    if type(value) is tuple and len({type(each) for each in value}) > 1:
        return f"tuple[{', '.join(map(_annotation_for, value))}]"
    if type(value) is tuple and value:
        return f"tuple[{_union_for(value)}, ...]"
    if type(value) in (list, *_SETS) and value:
        return f"{_name(value)}[{_union_for(value)}]"
    return _name(value)


def _union_for(values: Any) -> str:
    names = {_annotation_for(each) for each in values}
    return " | ".join(sorted(names, key=lambda name: (name == "None", name)))
