"""For `workerd check`: the environment variables that the app looks for, and does not find."""

from __future__ import annotations

import ast
import contextlib
import inspect
import os
import sys
from collections.abc import Iterator
from typing import Any

Missed = dict[str, str]  # by a variable's name, the first place that reads it

_GETTERS = ("getenv", "environ.get")


@contextlib.contextmanager
def noting_reads(missed: Missed, folders: list[str]) -> Iterator[None]:
    """Around the import, to see what the app and its libraries read, by whatever means."""
    environ = os.environ  # which the app may rebind
    plain: Any = type(environ)

    class Watched(plain):  # type: ignore[misc]
        def __getitem__(self, name: str) -> Any:
            try:
                return super().__getitem__(name)
            except KeyError:
                if place := _reader(folders):
                    missed.setdefault(_as_text(name), place)
                raise

    environ.__class__ = Watched
    try:
        yield
    finally:
        environ.__class__ = plain


def _reader(folders: list[str]) -> str:
    """The app's line that led to a read, or else the library's. Empty if it was Python's own."""
    places: list[str] = []
    frame = sys._getframe(2)
    while frame.f_back:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("os", "collections", "_collections_abc"):
            if not places and (package in sys.stdlib_module_names or package == "workerd"):
                return ""
            places.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
        frame = frame.f_back
    return next((each for each in places if _is_apps(each, folders)), places[0] if places else "")


def later_reads(folders: list[str]) -> Missed:
    """What the app's imported code names and lacks, though it may not have read it yet."""
    named: Missed = {}
    for module in list(sys.modules.values()):
        file = inspect.getattr_static(module, "__file__", None)  # some modules import on access
        if isinstance(file, str) and file.endswith(".py") and _is_apps(file, folders):
            for name, line in _reads_in(file):
                named.setdefault(name, f"{file}:{line}")
    if pydantic := sys.modules.get("pydantic_settings"):
        named |= _fields_under(pydantic.BaseSettings)
    return {_as_text(name): place for name, place in named.items() if name not in os.environ}


def _as_text(name: str) -> str:
    """An app may name its variables in an enum, which could not be sent to the master."""
    return str.__str__(name)


def _is_apps(file: str, folders: list[str]) -> bool:
    return "-packages/" not in file and file.startswith(tuple(f"{each}/" for each in folders))


def _reads_in(file: str) -> Iterator[tuple[str, int]]:
    try:
        with open(file, "rb") as stream:
            source = stream.read()
        nodes = ast.walk(ast.parse(source)) if b"environ" in source or b"getenv" in source else ()
    except (OSError, SyntaxError):  # it has changed since its import
        return
    for node in nodes:
        match node:
            case ast.Call(getter, [ast.Constant(str(name)), *_]):
                if ast.unparse(getter).endswith(_GETTERS):
                    yield name, node.lineno
            case ast.Subscript(mapping, ast.Constant(str(name)), ast.Load()):
                if ast.unparse(mapping).endswith("environ"):
                    yield name, node.lineno


def _fields_under(base: Any) -> Missed:
    """pydantic-settings copies the whole environment, so only its fields tell what it reads."""
    named: Missed = {}
    for settings in base.__subclasses__():
        place = getattr(sys.modules.get(settings.__module__), "__file__", settings.__module__)
        for field, info in settings.model_fields.items():
            alias = info.validation_alias
            name = alias if isinstance(alias, str) else settings.model_config["env_prefix"] + field
            named[name if settings.model_config["case_sensitive"] else name.upper()] = place
        named |= _fields_under(settings)
    return named
