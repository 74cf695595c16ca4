"""A built-in's arguments: those that the catalog fixes, merged with those of a job."""

from collections.abc import Callable, Mapping
from typing import Any

from workerd.api.context import Fail
from workerd.builtins import Settings
from workerd.core.errors import quoted, unknown
from workerd.core.jsontext import encode

Parser = Callable[[Any], Any]


class Arguments:
    """Parsers are listed in positional order. Each raises ValueError with the fix."""

    def __init__(
        self, task: Settings, parsers: Mapping[str, Parser], required: tuple[str, ...] = ()
    ) -> None:
        self._builtin = task["builtin"]
        self._parsers = parsers
        self._required = required
        self.fixed = self._parsed(task["args"])

    def merged(self, args: Any) -> dict[str, Any]:
        try:
            given = self._parsed(self._named(args))
        except ValueError as error:
            raise Fail(str(error)) from None
        for name in given:
            if name in self.fixed:
                raise Fail(f'args.{name} is fixed by the catalog\'s "args"; a job cannot give it')
        merged = self.fixed | given
        for name in self._required:
            if name not in merged:
                raise Fail(f"args.{name} is missing; {self._builtin} needs it")
        return merged

    def _named(self, args: Any) -> dict[str, Any]:
        if isinstance(args, dict):
            return args
        items = args if isinstance(args, list) else [args]
        if len(items) > len(self._parsers):
            raise ValueError(f"args has too many items; they stand for {', '.join(self._parsers)}")
        return dict(zip(self._parsers, items, strict=False))

    def _parsed(self, named: dict[str, Any]) -> dict[str, Any]:
        parsed = {}
        for name, value in named.items():
            if name not in self._parsers:
                raise ValueError(f"args: {unknown('argument', name, self._parsers)}")
            if value is not None:
                try:
                    parsed[name] = self._parsers[name](value)
                except ValueError as error:
                    raise ValueError(f"args.{name}: {error}") from None
        return parsed


def as_text(value: object) -> str:
    """Text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else encode(value)


def text(value: object) -> str:
    """A name, such as a path: not empty, and fit for a system call."""
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError(f"{quoted(value)} is not text")
    name = str(value)
    if not name.strip():
        raise ValueError("is empty")
    if "\0" in name or len(name) > 4096:
        raise ValueError(f"{quoted(name)} holds a NUL character, or is over 4,096 long")
    return name


def texts(value: object) -> list[str]:
    """One name, or a list of them."""
    if value == []:
        raise ValueError("is an empty list")
    return [text(item) for item in (value if isinstance(value, list) else [value])]
