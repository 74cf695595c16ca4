"""What a check has to say."""

import shlex
from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True, omit_defaults=True):
    level: Literal["problem", "warning"]  # a problem keeps jobs from running, or lets others in
    message: str
    fix: str  # a line for root's shell
    pool: str = ""  # the one that it keeps from starting, if any


def command(*words: object) -> str:
    return shlex.join(map(str, words))


def edit(file: str) -> str:
    return f"${{EDITOR:-vi}} {command(file)}"
