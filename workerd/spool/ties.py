"""What keeps a job from being stored before the jobs of earlier files."""

import re
from collections.abc import Iterable
from enum import Enum, auto

from workerd.core.request import Rejection, Request
from workerd.core.verbs import VERBS

_BLOCK = 1 << 20
_OVERLAP = 8  # longer than any match
_LOCK_FIELD = re.compile(rb'lock[\s\\"]')
_AFTER_FIELD = re.compile(rb'after[\s\\"]')
_TASK_FIELD = re.compile(rb'task[\s\\"]')
_ESCAPED_LETTER = re.compile(rb"\\u00[4-7]")


class Tie(Enum):
    LOCK = auto()  # it must follow every earlier job with its lock
    AFTER = auto()  # it may name, replace or act on any earlier job


def ties_of(requests: Iterable[Request | Rejection], locking_tasks: frozenset[str]) -> set[Tie]:
    ties = set()
    for request in requests:
        if isinstance(request, Rejection):
            continue
        text = bytes(request.args).lower()
        has_children = _may_have(_TASK_FIELD, text)
        if request.lock is not None or (has_children and _may_have(_LOCK_FIELD, text)):
            ties.add(Tie.LOCK)
        if request.task.strip().lower() in locking_tasks:
            ties.add(Tie.LOCK)
        if request.after is not None or (has_children and _may_have(_AFTER_FIELD, text)):
            ties.add(Tie.AFTER)
        if request.replace is not None or request.task in VERBS:
            ties.add(Tie.AFTER)
    return ties


def may_have_locks(path: bytes) -> bool:
    """False only if no job of the file has a lock. A search takes far less time than parsing."""
    with open(path, "rb") as file:
        text = b""
        while block := file.read(_BLOCK):
            text = text[-_OVERLAP:] + block.lower()
            if _may_have(_LOCK_FIELD, text):
                return True
    return False


def _may_have(field: re.Pattern[bytes], lower_case_text: bytes) -> bool:
    return bool(field.search(lower_case_text) or _ESCAPED_LETTER.search(lower_case_text))
