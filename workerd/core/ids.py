"""Job ids: the ones callers may choose, and the ones made for them."""

import os
import re
import time

from workerd.core.errors import quoted

NAME = re.compile(r"\w[\w.:-]{0,199}")  # of a task, a queue, a pool or a schedule
_CHOSEN = re.compile(r"[A-Za-z0-9._:-]{1,200}")


def new_id() -> str:
    """Unique and sortable by time. Jobs accepted together share one, with a count added."""
    return f"{time.time_ns() // 1000:013x}{os.urandom(4).hex()}"


def id_at(nanoseconds: int, host_id: str) -> str:
    """Like `new_id`, but always the same for one moment and one spool."""
    return f"{nanoseconds // 1000:013x}{host_id[:10]}{nanoseconds % 1000:03x}"


def chosen_id(value: object) -> str:
    """A caller's id as text. It can never hold `@`, which marks the ids of workerd's own jobs."""
    if type(value) is float and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if type(value) not in (str, int) or not _CHOSEN.fullmatch(str(value)):
        raise ValueError(
            f"{quoted(value)} is not an id; use 1 to 200 letters, digits and . _ : -, or an integer"
        )
    return str(value)


def check_step_name(name: object) -> None:
    """For a step, and so for a signal."""
    if not (isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable()):
        raise ValueError(f"{quoted(name)} is not a name; use 1 to 200 printable characters")
