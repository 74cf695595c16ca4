"""From an annotation to its reader: the function that turns JSON's values into that type.

Only what is not JSON's own is read. The rest is passed on unchecked, so that `list[int]` costs
nothing and refuses nothing.
"""

import functools
from collections import abc
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from workerd.api.typed.classes import SIMPLE, Misfit, fields_of, is_model, msgspec, read_instance
from workerd.core.long_numbers import rounded

Reader = abc.Callable[[Any], Any]
Outer = tuple[Any, ...]  # the annotations that one lies within, to notice a recursive type

_COLLECTIONS: dict[Any, type] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    frozenset: frozenset,
    tuple: tuple,
}
_MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)


def from_json(data: Any, annotation: Any) -> Any:
    """Decoded JSON as the type that `annotation` names. Raises Misfit."""
    return _read(reader_of(annotation), data)


def reader_of(annotation: Any) -> Reader | None:
    """None if values of this type arrive as JSON has them."""
    try:
        hash(annotation)
    except TypeError:  # as for `[int]`, which is no type
        return _reader(annotation, ())
    return _cached(annotation, repr(annotation))


@functools.lru_cache(1024)
def _cached(annotation: Any, spelling: str) -> Reader | None:
    """Unions are equal in any order, but read in theirs, so `spelling` is part of the key."""
    return _reader(annotation, ())


def _reader(annotation: Any, outer: Outer) -> Reader | None:
    if annotation in outer:
        return None
    outer = (*outer, annotation)
    annotation = _without_alias(annotation)
    kind, args = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, UnionType):
        return _union(args, outer)
    if kind is Literal:  # which may list the members of an enum
        return _union(tuple(dict.fromkeys(map(type, args))), outer)
    if not isinstance(kind, type):
        return None
    if kind is tuple and args and args[-1] is not ...:
        return _fixed_tuple([_reader(each, outer) for each in args])
    if kind in _COLLECTIONS:
        return _collection(_COLLECTIONS[kind], _reader(args[0], outer) if args else None)
    if kind in _MAPPINGS:
        return _mapping(args[0], args[1], outer) if len(args) == 2 else None
    if hasattr(kind, "__required_keys__"):
        return _typed_dict(kind, outer)
    if issubclass(kind, SIMPLE) or fields_of(kind) is not None:
        if not is_model(kind):
            msgspec()  # now, so that `workerd check` says if it is missing
        return functools.partial(read_instance, annotation)
    return None


def _without_alias(annotation: Any) -> Any:
    """What a `NewType` or a `type` statement stands for."""
    if hasattr(annotation, "__supertype__"):
        return _without_alias(annotation.__supertype__)
    if type(annotation).__name__ == "TypeAliasType":
        return _without_alias(annotation.__value__)
    if hasattr(annotation, "__metadata__"):  # Annotated
        return _without_alias(annotation.__origin__)
    return annotation


def _read(reader: Reader | None, data: Any) -> Any:
    return rounded(data) if reader is None or data is None else reader(data)


def _read_part(reader: Reader | None, data: Any, key: object) -> Any:
    try:
        return _read(reader, data)
    except Misfit as misfit:
        raise misfit.within(f"[{key!r}]") from None


def _expect(data: Any, kinds: Any, name: str) -> None:
    if not isinstance(data, kinds):
        raise Misfit(f"Expected `{name}`, got `{type(data).__name__}`")


def _collection(kind: type, item: Reader | None) -> Reader | None:
    def read(data: Any) -> Any:
        _expect(data, (list, tuple), "array")
        if item:
            items = [_read_part(item, each, index) for index, each in enumerate(data)]
        else:
            items = rounded(data)
        try:
            return kind(items)
        except TypeError as error:  # a set of lists
            raise Misfit(str(error)) from None

    return read if item or kind is not list else None


def _fixed_tuple(items: list[Reader | None]) -> Reader:
    def read(data: Any) -> Any:
        _expect(data, (list, tuple), "array")
        if len(data) != len(items):
            raise Misfit(f"Expected `array` of length {len(items)}, got {len(data)}")
        return tuple(_read_part(items[index], each, index) for index, each in enumerate(data))

    return read


def _mapping(key_type: Any, value_type: Any, outer: Outer) -> Reader | None:
    key, value = _reader(key_type, outer), _reader(value_type, outer)
    if _without_alias(key_type) in (int, float):  # JSON's keys are text
        key = functools.partial(_read_number, _without_alias(key_type))

    def read(data: Any) -> Any:
        if data == []:  # PHP's empty array
            return {}
        _expect(data, dict, "object")
        return {_read_part(key, k, k): _read_part(value, v, k) for k, v in data.items()}

    return read if key or value else None


def _read_number(kind: type, text: str) -> Any:
    try:
        return kind(text)
    except ValueError:
        raise Misfit(f"Expected `{kind.__name__}` as a key") from None


def _typed_dict(kind: type, outer: Outer) -> Reader | None:
    try:
        values = {name: _reader(each, outer) for name, each in get_type_hints(kind).items()}
    except NameError:  # imported only for type checkers
        return None

    def read(data: Any) -> Any:
        _expect(data, dict, "object")
        return {name: _read_part(values.get(name), each, name) for name, each in data.items()}

    return read if any(values.values()) else None


def _union(members: tuple[Any, ...], outer: Outer) -> Reader | None:
    """A value that is one of the members already stays as it is. Else the first that fits wins."""
    by_member = [(each, _reader(each, outer)) for each in members]
    readers = [reader for _, reader in by_member if reader]
    plain = [_without_alias(each) for each, reader in by_member if not reader]

    def read(data: Any) -> Any:
        as_json = rounded(data)
        if any(_is_one(as_json, each) for each in plain):
            return as_json
        misfits = []
        for reader in readers:
            try:
                return reader(data)
            except Misfit as misfit:
                misfits.append(misfit)
        raise misfits[0] if len(misfits) == 1 else Misfit("; or ".join(map(str, misfits)))

    return read if readers else None


def _is_one(data: Any, annotation: Any) -> bool:
    kind, args = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, UnionType):
        return any(_is_one(data, _without_alias(each)) for each in args)
    if kind is Literal:
        return data in args
    if kind in _COLLECTIONS:
        return isinstance(data, list | tuple)
    if kind in _MAPPINGS or hasattr(kind, "__required_keys__"):
        return isinstance(data, dict)
    return kind in (Any, object, type(data)) or (kind is float and type(data) is int)
