"""The ready queue: queued jobs that no host holds, by queue, then lane, then priority, then turn.

Jobs that join together share one row, so that joining and leaving cost almost nothing for each.

Lanes keep a job from waiting behind others that need different workers. A job joins the lane named
for its task's route (see `core/pools.py`). A host that meets it there and cannot run it moves it to
a lane named for its task, which every catalog reads alike. The lanes of jobs that only one host may
run have "@HOST " in front.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import msgspec

from workerd.core.job import Job
from workerd.core.pools import alone
from workerd.store.db.database import Database, Row

BUNDLE = 1000
COLUMNS = ("turn", "queue", "lane", "priority", "due_at", "seqs")
decode_seqs = msgspec.json.Decoder(list[int]).decode
_Groups = dict[tuple[str, str, int, float], list[int]]  # by queue, lane, priority and due time


# Steps from one lane to the next through the index, so its cost does not follow the backlog.
_LANES = """
    WITH RECURSIVE lanes (queue, lane) AS (
        SELECT queue, (SELECT min(lane) FROM line WHERE line.queue = counts.queue)
        FROM counts WHERE state = 'queued' AND jobs > 0
        UNION ALL
        SELECT queue, (
            SELECT min(lane) FROM line WHERE line.queue = lanes.queue AND line.lane > lanes.lane
        )
        FROM lanes WHERE lane IS NOT NULL
    )
    SELECT queue, lane, coalesce(next_start, 0) FROM lanes LEFT JOIN queues ON name = queue
    WHERE lane IS NOT NULL AND coalesce(paused, 0) = 0
"""
_BUNDLES_NEAR = """
    SELECT turn, seqs FROM (SELECT DISTINCT queue, due_at FROM jobs WHERE seq IN ?) AS wanted
    CROSS JOIN line WHERE line.queue = wanted.queue AND line.due_at = wanted.due_at
"""
_NEXT_SEQ_IF_CLEAR = """
    SELECT last + 1 FROM counter WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE id = ?)
    AND NOT EXISTS (SELECT 1 FROM line WHERE queue = ?)
    AND NOT EXISTS (SELECT 1 FROM queues WHERE name = ? AND paused = 1)
"""


def encode_seqs(seqs: list[int]) -> str:
    return msgspec.json.encode(seqs).decode()


def join(
    db: Database,
    jobs: Iterable[Job],
    numbers: Callable[[int], int],
    lanes: Mapping[str, str],
    front: bool,
) -> dict[str, int]:
    """Returns how many joined each queue."""
    groups: _Groups = defaultdict(list)
    for job in jobs:
        lane = lanes.get(job.task, "")
        if job.notes and job.notes.solo:
            lane = alone(job.task)
        if job.notes and job.notes.only_on:
            lane = f"@{job.notes.only_on} {lane}".rstrip()
        groups[job.queue, lane, job.priority, job.due_at].append(job.seq)
    joined: defaultdict[str, int] = defaultdict(int)
    for (queue, *_), seqs in groups.items():
        joined[queue] += len(seqs)
    if front:
        groups = _with_front(db, groups)
    bundles = [
        (*key, encode_seqs(seqs[start : start + BUNDLE]))
        for key, seqs in groups.items()
        for start in range(0, len(seqs), BUNDLE)
    ]
    if bundles:
        first = numbers(len(bundles))
        if front:  # negative turns come before every other
            first = -(first + len(bundles) - 1)
        db.insert("line", COLUMNS, [(turn, *rest) for turn, rest in enumerate(bundles, first)])
    return joined


def _with_front(db: Database, groups: _Groups) -> _Groups:
    """Take out the jobs that came back to these queues earlier, and put all in order.

    Each worker gives its own back, at its own time.
    """
    queues, turns = {queue for queue, *_ in groups}, []
    query = f"SELECT {', '.join(COLUMNS)} FROM line WHERE turn < 0"
    for turn, queue, lane, priority, due_at, text in db.rows(query):
        if queue in queues:
            turns.append(turn)
            groups.setdefault((queue, lane, priority, due_at), []).extend(decode_seqs(text))
    rewrite(db, {turn: [] for turn in turns})
    return {key: sorted(groups[key]) for key in sorted(groups)}


def leave(db: Database, jobs: list[Job]) -> None:
    leaving = {job.seq for job in jobs}
    left = {}
    for turn, text in db.rows(_BUNDLES_NEAR, list(leaving)):
        seqs = decode_seqs(text)
        if not leaving.isdisjoint(seqs):
            left[turn] = [seq for seq in seqs if seq not in leaving]
    rewrite(db, left)


def head(db: Database, queue: str, lane: str, count: int) -> list[Row]:
    """The first bundles, each as (turn, seqs)."""
    return db.rows(
        "SELECT turn, seqs FROM line WHERE queue = ? AND lane = ? "
        "ORDER BY priority DESC, turn LIMIT ?",
        *(queue, lane, count),
    )


def open_lanes(db: Database) -> list[Row]:
    """Each lane that has jobs and is not paused, as (queue, lane, the rate's next start)."""
    return db.rows(_LANES)


def split_lane(lane: str) -> tuple[str, str]:
    """The only host that may read it, if any, and the route or task that it is named for."""
    if not lane.startswith("@"):
        return "", lane
    host, _, name = lane[1:].partition(" ")
    return host, name


def seq_if_first(db: Database, job: Job) -> int | None:
    """The seq that a new job would get, if its id is free and its queue is open and empty."""
    found = db.rows(_NEXT_SEQ_IF_CLEAR, job.id, job.queue, job.queue)
    return int(found[0][0]) if found else None


def rewrite(db: Database, bundles: dict[int, list[int]]) -> None:
    """Store what is left of each bundle."""
    if emptied := [turn for turn, seqs in bundles.items() if not seqs]:
        db.run("DELETE FROM line WHERE turn IN ?", emptied)
    db.update("line", ("turn", "seqs"), [(t, encode_seqs(s)) for t, s in bundles.items() if s])


def oldest(db: Database, queue: str) -> float | None:
    """When the job that has waited longest became due."""
    due_at: float | None = db.rows("SELECT min(due_at) FROM line WHERE queue = ?", queue)[0][0]
    return due_at
