"""The steps of a job, in the words that its worker and the store share."""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal

    from workerd.core.job import StepKind

    Kind = StepKind
    Key = tuple[Kind, str, int]  # with its name, and which use of that name it is, from 1
    # `reopened` takes an earlier failure back, so that the step is done again. Its value says
    # whether that failure is known to be what ended the attempt.
    State = Literal["succeeded", "failed", "timed_out", "reopened"]
    Row = tuple[int, Kind, str, int, State, str, float]  # position, key, state, JSON, when it ended
    Request = tuple[Any, ...]  # see `StepRequest` in `store/jobs/steps.py`
    Answer = tuple[int, Any]

# The first field of an answer. The second is given for each.
(
    DONE,  # the rows that were read, or the state and the JSON that a wait has ended with
    DONE_LAST,  # the same; but its slice is spent or the daemon stops, so no step should begin
    PENDING,  # nothing: the wait is not over
    REFUSED,  # the reason
    STALE,  # nothing: this attempt is over
) = range(5)

ROWS_A_READ = 2000
GATHER_TASK = "workerd.gather"  # of the multi job that stands for one gather
GATHER_QUEUE = "workerd.gathers"  # keeps those out of the counts of the app's queues
_FIT_FOR_AN_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


def gather_id(job_id: str, name: str, count: int) -> str:
    if not _FIT_FOR_AN_ID.fullmatch(name):
        from hashlib import sha256

        name = sha256(name.encode()).hexdigest()[:16]
    return f"{job_id}@gather:{name}" if count == 1 else f"{job_id}@gather:{name}.{count}"
