"""Put a job's arguments into a command's argument list, as text and never as options."""

from __future__ import annotations

import re
from itertools import pairwise

from workerd.core.errors import quoted
from workerd.core.jsontext import encode

_PART = re.compile(r"\{\{|\}\}|\{(\w[\w-]*)\}")
# What templates and format strings allow: {error.message}, {ids[0]}, {name!r}, {count:03d}.
_LOOKALIKE = re.compile(
    r"\{\{|\}\}|(?<!\$)(\{[^\W\d][\w-]*(?:\.[\w-]+|\[[\w'\"]+\]|![rsa]|:[<>^]?[\d.,]+[dfs])+\})"
)
_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][+-]?\d+)?")
# Programs that take code as an argument, each with the option that says so.
_INTERPRETERS = {
    r"(a|ba|da|k|z)?sh|python[\d.]*": r"-[a-zA-Z]*c[a-z]*",
    r"php[\d.]*": r"-r",
    r"perl|ruby|node": r"-[a-z]*[eE]|--eval",
}
_TAKES_A_VALUE = re.compile(r"-[a-z]*o|-[dWX]")  # as in: -eo pipefail, -d memory_limit=1G


def names_in(word: str) -> list[str]:
    return [name for name in _PART.findall(word) if name]


def lookalikes(command: list[str]) -> list[str]:
    """What seems meant as a placeholder, but is none."""
    return [text for word in command for text in _LOOKALIKE.findall(word) if text]


def names_in_code(command: list[str]) -> list[str]:
    """The placeholders in a script that the command gives to a shell or another interpreter."""
    for start, word in enumerate(command):
        for program, option in _INTERPRETERS.items():
            if re.fullmatch(program, word.rpartition("/")[2]):
                script = _script(command[start + 1 :], option)
                # A placeholder that is the whole script is meant to be code.
                return [] if _PART.fullmatch(script) else names_in(script)
    return []


def _script(words: list[str], option: str) -> str:
    """The first operand, if `option` comes before it. Else that is a file or a module."""
    is_code = False
    for before, word in pairwise(["", *words]):
        if word.startswith("-"):
            is_code |= bool(re.fullmatch(option, word))
        elif not _TAKES_A_VALUE.fullmatch(before):
            return word if is_code else ""
    return ""


def fill(command: list[str], args: object, allow_options: bool) -> list[str]:
    """Raises ValueError for a missing value, or one that would read as an option."""
    if not isinstance(args, dict):
        listed = args if isinstance(args, list) else [args]
        args = {str(position): value for position, value in enumerate(listed)}

    def value_of(part: re.Match[str]) -> str:
        name = part[1]
        if name is None:
            return part[0][0]
        value = args.get(name)
        if value is None:
            raise ValueError(f'the command needs the argument "{name}"; add it to args')
        text = value if isinstance(value, str) else encode(value)
        if "\0" in text:
            raise ValueError(f'the argument "{name}" holds a NUL, which a command cannot be given')
        return text

    filled = []
    for word in command:
        text = _PART.sub(value_of, word) if "{" in word or "}" in word else word
        became_option = text.startswith("-") and not word.startswith("-")
        if became_option and not allow_options and not _NUMBER.fullmatch(text):
            raise ValueError(
                f"{quoted(text)} would be read as an option; put -- before {word} in the "
                "task's command, or set allow_options: true"
            )
        allow_options |= word == "--"
        filled.append(text)
    return filled
