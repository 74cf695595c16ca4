"""Build typed structs from YAML nodes, and note every mistake with its file and line.

Values are read from their text, by the type that the catalog expects. So YAML's own guesses
(`no` as false, `12:30` as 750, `0755` as 493) never take effect.
"""

import os
import re
from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from workerd.config.yaml_file import ENV_TAG, MAX_DEPTH
from workerd.core.catalog import OR_OFF, PATH, Schedule
from workerd.core.errors import CatalogError, printable, quoted, unknown
from workerd.core.long_numbers import parse_float
from workerd.core.parsing import values
from workerd.core.request import Request, with_every_digit

MAX_NODES = 500_000
INVALID: Any = object()

_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d{0,100})(\.\d{1,100})?([eE][+-]?\d\d?)?")
_NULL = "tag:yaml.org,2002:null"
_TEXT = "tag:yaml.org,2002:str"
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_decode = msgspec.json.Decoder(float_hook=parse_float).decode
_PARSERS = {int: values.integer, bool: values.boolean}


def _is_null(node: Node) -> bool:
    return node.tag == _NULL


class Builder:
    def __init__(self, folder: str) -> None:
        self.file = ""
        self.folder = folder
        self.places: dict[str, str] = {}
        self.faulty: set[str] = set()
        self.lacks_variables = False  # whether an `!env` names one that is not set
        self._variables: dict[str, str] = {}  # by key, the one that gave its value
        self._problems: dict[str, tuple[str, int]] = {}
        self._nodes = 0

    def complain(self, key: str, problem: str) -> Any:
        """Note a mistake at the dotted `key`, or at the nearest key around it that was written."""
        if key in self._variables:
            problem += f" (the value is that of ${self._variables[key]})"
        written = key
        while written and written not in self.places:
            written = written.rpartition(".")[0]
        place = self.places.get(written, f"{self.file}:1")
        file, _, line = place.rpartition(":")
        text = printable(f"{place}: {key}: {problem}" if key else f"{place}: {problem}")
        self._problems[text] = (file, int(line) if line.isdigit() else 0)
        self.faulty.add(key)
        return INVALID

    def finish(self) -> None:
        if self._problems:
            raise CatalogError(*sorted(self._problems, key=self._problems.__getitem__))

    def _at(self, node: Node) -> str:
        return f"{self.file}:{node.start_mark.line + 1}" if node.start_mark else self.file

    def _complain_at(self, node: Node, key: str, problem: str) -> Any:
        known = self.places.get(key)
        self.places[key] = self._at(node)
        self.complain(key, problem)
        self.places[key] = known or self.places[key]
        return INVALID

    def _visit(self, node: Node, depth: int) -> None:
        self._nodes += 1
        if self._nodes > MAX_NODES or depth > MAX_DEPTH:
            raise CatalogError(f"{self._at(node)}: its aliases expand without end, or too far")

    def _resolve(self, node: Node, key: str, depth: int = 0) -> Node:
        """What `!env NAME` or `!env [NAME, DEFAULT]` stands for; null after a mistake.

        An empty variable counts as unset. A secret that was made from a file ends in a line break.
        """
        if node.tag != ENV_TAG:
            return node
        self._visit(node, depth)
        name, *default = node.value if isinstance(node, SequenceNode) and node.value else [node]
        if len(default) > 1 or not isinstance(name, ScalarNode) or not _NAME.fullmatch(name.value):
            self._complain_at(node, key, "write `!env NAME`, or `!env [NAME, DEFAULT]`")
        elif value := os.environb.get(name.value.encode(), b"").rstrip(b"\r\n"):
            self._variables[key] = name.value
            try:
                return ScalarNode(_TEXT, value.decode(), node.start_mark, node.end_mark)
            except UnicodeDecodeError:
                self._complain_at(node, key, "it is not UTF-8 text")
        elif default:
            return self._resolve(default[0], key, depth + 1)
        else:
            self.lacks_variables = True
            problem = f"${name.value} is not set, or is empty; set it, or give a default"
            self._complain_at(node, key, f"{problem}: !env [{name.value}, DEFAULT]")
        return ScalarNode(_NULL, "", node.start_mark, node.end_mark)

    def build(self, node: Node, hint: Any, key: str) -> Any:
        self._visit(node, 0)
        node = self._resolve(node, key)
        marks: list[Any] = []
        if get_origin(hint) is Annotated:
            hint, *marks = get_args(hint)
        parser = next((mark for mark in marks if callable(mark)), _PARSERS.get(hint))
        origin = get_origin(hint)
        if hint is Any:
            return self._json(node, key, 0)
        if not parser and origin in (Union, UnionType):
            options = [option for option in get_args(hint) if option is not NoneType]
            return self.build(node, options[-1 if isinstance(node, MappingNode) else 0], key)
        if origin is list:
            return self._list(node, get_args(hint)[0], key)
        if origin is dict:
            built = {
                name: self.build(value, get_args(hint)[1], f"{key}.{name}")
                for name, _, value in self._pairs(node, key)
            }
            return {name: value for name, value in built.items() if value is not INVALID}
        if isinstance(hint, type) and issubclass(hint, msgspec.Struct):
            return self._struct(node, hint, key)
        if not isinstance(node, ScalarNode):
            advice = '; put quotes around "{name}"' if isinstance(node, MappingNode) else ""
            return self._complain_at(node, key, f"it must be a single value{advice}")
        text = node.value
        try:
            if "\0" in text:
                raise ValueError("it holds a NUL character")
            if origin is Literal:
                if text.lower() not in get_args(hint):
                    raise ValueError(unknown("value", text, filter(None, get_args(hint))))
                return text.lower()
            if OR_OFF in marks and not node.style and text.lower() in ("false", "no", "off"):
                return ""
            if PATH in marks:
                return os.path.normpath(os.path.join(self.folder, os.path.expanduser(text)))
            return parser(text) if parser else text
        except ValueError as error:
            return self._complain_at(node, key, str(error))

    def _list(self, node: Node, hint: Any, key: str) -> Any:
        items = node.value if isinstance(node, SequenceNode) else [node]
        is_argv = key.endswith((".command", ".worker"))
        if is_argv and items == [node] and len(str(node.value).split()) > 1:
            problem = "a command is a list of arguments, never a shell line; write [php, job.php]"
            return self._complain_at(node, key, f'{problem}, or [sh, -c, "..."] for a shell')
        built = [self.build(item, hint, key) for item in items]
        return INVALID if INVALID in built else built

    def _pairs(self, node: Node, key: str, depth: int = 0) -> Iterator[tuple[str, Node, Node]]:
        self._visit(node, depth)
        if not isinstance(node, MappingNode):
            if not _is_null(node) and node.value != []:
                self._complain_at(node, key, "it must be a map of `key: value` lines")
            return
        seen: dict[str, Node] = {}
        merged: list[Node] = []
        for name, value in node.value:
            self._visit(name, depth)
            if name.tag == "tag:yaml.org,2002:merge":
                merged += value.value if isinstance(value, SequenceNode) else [value]
            elif not isinstance(name, ScalarNode) or name.tag == ENV_TAG:
                self._complain_at(name, key, "a key must be plain text")
            elif name.value in seen:
                problem = (
                    f"duplicate key {quoted(name.value)}, first at {self._at(seen[name.value])}"
                )
                self._complain_at(name, key, f"{problem}; remove or rename one")
            else:
                seen[name.value] = name
                self.places[f"{key}.{name.value}".lstrip(".")] = self._at(name)
                yield name.value, name, value
        for source in merged:
            for text, name, value in self._pairs(source, key, depth + 1):
                if text not in seen:
                    seen[text] = name
                    yield text, name, value

    def _struct(self, node: Node, kind: type[msgspec.Struct], key: str) -> Any:
        hints = {name: hint for name, hint in kind.__annotations__.items() if describes(hint)}
        job_fields = Request.__struct_fields__ if kind is Schedule else ()
        given: dict[str, Any] = {}
        for written, name_node, value in self._pairs(node, key):
            name = written.lower().replace("-", "_")
            if not key and name.startswith("x_"):  # a home for anchors
                continue
            if name not in hints and name not in job_fields:
                self._complain_at(name_node, key, unknown("key", written, [*hints, *job_fields]))
            elif name in given:
                self._complain_at(name_node, key, f"duplicate key {quoted(written)}; remove one")
            else:
                inner = f"{key}.{name}".lstrip(".")
                value = self._resolve(value, inner)
                if not _is_null(value) or inner == "http":
                    self.places[inner] = self._at(name_node)
                    given[name] = self.build(value, hints.get(name, Any), inner)
        given = {name: value for name, value in given.items() if value is not INVALID}
        job = {name: given.pop(name) for name in job_fields if name in given}
        extras = {
            "job": with_every_digit(job),
            "stated": list(given),
            "place": self.places.get(key, self.file),
        }
        filled_in = set(kind.__struct_fields__) - hints.keys()
        try:
            return kind(**given, **{n: v for n, v in extras.items() if n in filled_in})
        except TypeError as error:
            return self._complain_at(node, key, str(error).replace("argument", "key").lower())

    def _json(self, node: Node, key: str, depth: int) -> Any:
        """Free-form values, where no type says what was meant."""
        self._visit(node, depth)
        node = self._resolve(node, key)
        if isinstance(node, SequenceNode):
            return [self._json(item, key, depth + 1) for item in node.value]
        if isinstance(node, MappingNode):
            pairs = self._pairs(node, key, depth)
            return {name: self._json(value, f"{key}.{name}", depth + 1) for name, _, value in pairs}
        text = node.value
        guess = node.tag.rpartition(":")[2]
        if guess == "null":
            return None
        if guess == "bool" and text.lower() in ("true", "false"):
            return text.lower() == "true"
        if guess in ("int", "float") and _JSON_NUMBER.fullmatch(text):
            return _decode(text)
        if guess in ("bool", "int", "float"):
            other = "true or false" if guess == "bool" else "a plain decimal number"
            self._complain_at(node, key, f'YAML would misread {text}; write "{text}", or {other}')
        return text


def describes(hint: Any) -> str:
    """A field's description, which only the fields that users write have."""
    return next((mark for mark in getattr(hint, "__metadata__", ()) if isinstance(mark, str)), "")
