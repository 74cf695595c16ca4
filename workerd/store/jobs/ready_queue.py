"""The line: queued jobs that no host holds, by queue, then priority, then turn.

Jobs that join together share one row, so that joining and leaving cost almost nothing for each.
A lane sets apart the jobs of a task that some host cannot run; all others are in lane "".
The lane "@HOST" holds the ticks of `each_host` schedules, which only that host may run.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import msgspec

from workerd.core.job import Job
from workerd.store.db.database import Database, Row

BUNDLE = 1000
COLUMNS = ("turn", "queue", "lane", "priority", "due_at", "seqs")
decode_seqs = msgspec.json.Decoder(list[int]).decode
_Groups = dict[tuple[str, str, int, float], list[int]]  # by queue, lane, priority and due time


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
        if job.notes and job.notes.only_on:
            lane = f"@{job.notes.only_on}"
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
    for queue, due_at in {(job.queue, job.due_at) for job in jobs}:
        found = db.rows("SELECT turn, seqs FROM line WHERE queue = ? AND due_at = ?", queue, due_at)
        bundles = {turn: decode_seqs(text) for turn, text in found}
        rewrite(
            db,
            {
                turn: [seq for seq in seqs if seq not in leaving]
                for turn, seqs in bundles.items()
                if not leaving.isdisjoint(seqs)
            },
        )


def head(db: Database, queue: str, lane: str, count: int) -> list[Row]:
    """The first bundles, each as (turn, seqs)."""
    return db.rows(
        "SELECT turn, seqs FROM line WHERE queue = ? AND lane = ? "
        "ORDER BY priority DESC, turn LIMIT ?",
        *(queue, lane, count),
    )


def lanes(db: Database, queue: str) -> list[str]:
    found = [""]
    after = "SELECT lane FROM line WHERE queue = ? AND lane > ? ORDER BY lane LIMIT 1"
    while row := db.rows(after, queue, found[-1]):
        found.append(row[0][0])
    return found


def rewrite(db: Database, bundles: dict[int, list[int]]) -> None:
    """Store what is left of each bundle."""
    if emptied := [turn for turn, seqs in bundles.items() if not seqs]:
        db.run("DELETE FROM line WHERE turn IN ?", emptied)
    db.update("line", ("turn", "seqs"), [(t, encode_seqs(s)) for t, s in bundles.items() if s])


def oldest(db: Database, queue: str) -> float | None:
    """When the job that has waited longest became due."""
    due_at: float | None = db.rows("SELECT min(due_at) FROM line WHERE queue = ?", queue)[0][0]
    return due_at
