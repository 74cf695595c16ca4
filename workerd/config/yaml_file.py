"""Read a file into YAML nodes, and put a mistake in its syntax into plain words."""

import re

import yaml
from yaml import Node

from workerd.core.errors import CatalogError, printable, quoted
from workerd.core.parsing import values

MAX_BYTES = 8 << 20
MAX_DEPTH = 50
ENV_TAG = "!env"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_YAML_TAGS = ("str", "int", "float", "bool", "null", "timestamp", "seq", "map", "merge")
_KNOWN_TAGS = {None, ENV_TAG, *(f"tag:yaml.org,2002:{name}" for name in _YAML_TAGS)}


def compose(file: str, only: re.Pattern[bytes] | None = None) -> Node | None:
    """The file's YAML, or just that of the lines that `only` finds."""
    try:
        with open(file, "rb") as stream:
            text = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise CatalogError(f"{file}: cannot be read: {error.strerror}") from None
    if len(text) > MAX_BYTES:
        raise CatalogError(f"{file}: it is over {values.show_size(MAX_BYTES)}; use include:")
    text = b"\n".join(only.findall(text)) if only else text
    try:
        _check_events(file, text)
        root: Node | None = yaml.compose(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        raise CatalogError(_syntax_problem(file, text, error)) from None
    except yaml.YAMLError as error:
        problem = str(error).partition("\n")[0]
        raise CatalogError(f"{file}: {problem}; save it as plain UTF-8 text") from None
    return root


def _check_events(file: str, text: bytes) -> None:
    """Before the composer, which recurses in C, and forgets a bare `!`."""
    problems = []
    depth = 0
    for event in yaml.parse(text, _LOADER):
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            raise CatalogError(f"{file}:{line}: it is nested over {MAX_DEPTH} deep")
        tag = getattr(event, "tag", None)
        if tag not in _KNOWN_TAGS:
            written = quoted(str(tag).replace("tag:yaml.org,2002:", "!!"))
            problems.append(
                f"{file}:{line}: unknown tag {written}; write `!env NAME` for a variable, "
                "or put quotes around text that starts with !"
            )
    if problems:
        raise CatalogError(*problems)


def _syntax_problem(file: str, text: bytes, error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark or error.context_mark
    lines = text.decode(errors="replace").splitlines() or [""]
    number = min(mark.line if mark else 0, len(lines) - 1)
    line = lines[number]
    problem = " ".join(filter(None, (error.problem, error.context)))
    with_odd_space = [n for n in (number, max(number - 1, 0)) if "\xa0" in lines[n]]
    if bare := re.search(r"""(\w+):\s+([*@][^#}"']*)""", line):
        problem = (
            f'a value that starts with {bare[2][0]} needs quotes: {bare[1]}: "{bare[2].strip()}"'
        )
    elif with_odd_space:
        number = with_odd_space[0]
        problem = "the line holds a no-break space; type a plain one"
    elif line.startswith("```"):
        problem = "remove the ``` lines, which are Markdown"
    elif line.lstrip(" ").startswith("\t"):
        problem = "the line is indented with a tab; use spaces"
    elif error.context_mark and error.context_mark.line < number:
        problem += f" that starts on line {error.context_mark.line + 1}"
    return printable(f"{file}:{number + 1}: {problem}")
