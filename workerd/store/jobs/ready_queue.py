"""The ready queue: queued jobs that no host holds, by queue, then lane, then priority, then turn.

Jobs that join together share one row, so that joining and leaving cost almost nothing for each.

Lanes keep a job from waiting behind others that need different workers. A job joins the lane named
for its task's route (see `core/pools.py`). A host that meets it there and cannot run it moves it to
a lane named for its task, which every catalog reads alike. The lanes of jobs that only one host may
run have "@HOST " in front.

A tenant's first bundle, in a lane and at a priority, is its head. Only heads have a `place` in the
order in which tenants take turns, and its other bundles are `behind`. See `tenant_lane.py`.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

import msgspec

from workerd.core.job import Job
from workerd.core.pools import alone
from workerd.store.db.database import ONE_LOOKUP, Database, Row

BUNDLE = 1000
_KEY = ("queue", "lane", "tenant", "priority")
_COLUMNS = ("turn", *_KEY, "due_at", "seqs", "behind", "place")
_NO_PLACE = dict.fromkeys(("place", "wake_at"))
decode_seqs = msgspec.json.Decoder(list[int]).decode
_Key = tuple[str, str, str, int]
_Groups = dict[tuple[str, str, str, int, float], list[int]]  # by key and due time

# In a query of `line`: the turn of the bundle that comes next after a head.
# The priority is a range so that it counts in the order, which PostgreSQL would otherwise get by
# walking the whole primary key.
NEXT_TURN = """(
    SELECT turn FROM line AS next WHERE next.queue = line.queue AND next.lane = line.lane
    AND next.behind = 1 AND next.tenant = line.tenant
    AND next.priority BETWEEN line.priority AND line.priority ORDER BY priority DESC, turn LIMIT 1
)"""
# Steps from one lane to the next through the index, so its cost does not follow the backlog.
# `lane >= ''` is always true. It lets PostgreSQL use that index, which is a partial one there.
_LANES = f"""
    WITH RECURSIVE lanes (queue, lane) AS (
        SELECT queue, (SELECT min(lane) FROM line WHERE line.queue = counts.queue AND lane >= '')
        FROM counts WHERE state = 'queued' AND jobs > 0
        UNION ALL
        SELECT queue, (
            SELECT min(lane) FROM line WHERE line.queue = lanes.queue AND line.lane > lanes.lane
        )
        FROM lanes WHERE lane IS NOT NULL
    )
    SELECT queue, lane, coalesce(next_start, 0), EXISTS (
        SELECT 1 FROM line WHERE line.queue = lanes.queue AND line.lane = lanes.lane
        AND behind = 0 AND tenant > '' {ONE_LOOKUP}
    )
    FROM lanes LEFT JOIN queues ON name = queue
    WHERE lane IS NOT NULL AND coalesce(paused, 0) = 0
"""
_FIRST_LANE = "SELECT min(lane) FROM line WHERE queue = ? AND lane >= ''"
_NEXT_LANE = "SELECT min(lane) FROM line WHERE queue = ? AND lane > ?"
_BUNDLES_NEAR = """
    SELECT turn, seqs FROM (SELECT DISTINCT queue, due_at FROM jobs WHERE seq IN ?) AS wanted
    CROSS JOIN line WHERE line.queue = wanted.queue AND line.due_at = wanted.due_at
"""
_HEADS = """
    SELECT tenant, priority, turn FROM line
    WHERE queue = ? AND lane = ? AND behind = 0 AND tenant IN ?
"""
# The same two for PostgreSQL. While the table is small, it would plan those as scans of the queue.
_BUNDLES_NEAR_LATERAL = """
    SELECT turn, seqs FROM (SELECT DISTINCT queue, due_at FROM jobs WHERE seq IN ?) AS wanted,
    LATERAL (
        SELECT turn, seqs FROM line WHERE queue = wanted.queue AND due_at = wanted.due_at OFFSET 0
    ) AS bundles
"""
_HEADS_LATERAL = """
    SELECT tenant, priority, turn
    FROM (SELECT ? AS queue, ? AS lane, unnest(?) AS tenant) AS wanted, LATERAL (
        SELECT priority, turn FROM line WHERE queue = wanted.queue AND lane = wanted.lane
        AND behind = 0 AND tenant = wanted.tenant OFFSET 0
    ) AS heads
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
        groups[job.queue, lane, job.tenant or "", job.priority, job.due_at].append(job.seq)
    joined: defaultdict[str, int] = defaultdict(int)
    for (queue, *_), seqs in groups.items():
        joined[queue] += len(seqs)
    if front:
        groups = _with_front(db, groups)
    count = sum([(len(seqs) - 1) // BUNDLE + 1 for seqs in groups.values()])
    if not count:
        return joined
    first = numbers(count)
    heads = _heads_of(db, groups)
    if front:  # negative turns come before every other
        first = -(first + count - 1)
        passed = [(heads.pop(key[:4]), 1) for key in groups if key[:4] in heads]
        db.update("line", ("turn", "behind"), passed, _NO_PLACE)
    turns = itertools.count(first)
    bundles: list[Row] = []
    for key, seqs in groups.items():
        _, _, tenant, _, _ = key
        for start in range(0, len(seqs), BUNDLE):
            turn = next(turns)
            text = encode_seqs(seqs[start : start + BUNDLE])
            if not tenant:
                bundles.append((turn, *key, text, 0, None))
            elif heads.setdefault(key[:4], turn) == turn:  # it becomes its tenant's head
                bundles.append((turn, *key, text, 0, turn))
            else:  # it lines up behind that
                bundles.append((turn, *key, text, 1, None))
    db.insert("line", _COLUMNS, bundles)
    return joined


def _heads_of(db: Database, groups: _Groups) -> dict[_Key, int]:
    """The turn of each head that new bundles of these groups would line up with."""
    tenants: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for queue, lane, tenant, _, _ in groups:
        if tenant:
            tenants[queue, lane].append(tenant)
    query = _HEADS_LATERAL if db.is_postgres else _HEADS
    return {
        (queue, lane, tenant, priority): turn
        for (queue, lane), names in tenants.items()
        for tenant, priority, turn in db.rows(query, queue, lane, names)
    }


def _with_front(db: Database, groups: _Groups) -> _Groups:
    """Take out the jobs that came back to these queues earlier, and put all in order.

    Each worker gives its own back, at its own time.
    """
    queues = {queue for queue, *_ in groups}
    turns = []
    query = f"SELECT turn, {', '.join(_KEY)}, due_at, seqs FROM line WHERE turn < 0"
    for turn, *key, text in db.rows(query):
        if key[0] in queues:
            turns.append(turn)
            groups.setdefault(tuple(key), []).extend(decode_seqs(text))
    _remove(db, turns, has_tenants=any(tenant for _, _, tenant, _, _ in groups))
    return {key: sorted(groups[key]) for key in sorted(groups)}


def leave(db: Database, jobs: list[Job]) -> None:
    leaving = {job.seq for job in jobs}
    left = {}
    query = _BUNDLES_NEAR_LATERAL if db.is_postgres else _BUNDLES_NEAR
    for turn, text in db.rows(query, list(leaving)):
        seqs = decode_seqs(text)
        if not leaving.isdisjoint(seqs):
            left[turn] = [seq for seq in seqs if seq not in leaving]
    emptied = [turn for turn, seqs in left.items() if not seqs]
    _remove(db, emptied, has_tenants=any(job.tenant for job in jobs))
    rewrite(db, {turn: seqs for turn, seqs in left.items() if seqs})


def _remove(db: Database, turns: list[int], has_tenants: bool) -> None:
    """Delete bundles from anywhere. A tenant's next one takes the place of its head."""
    if turns and has_tenants:
        # `+ 0` keeps the planner to the primary key.
        db.run("DELETE FROM line WHERE turn IN ? AND behind + 0 = 1", turns)
        query = f"SELECT {NEXT_TURN}, place, wake_at FROM line WHERE turn IN ? AND tenant <> ''"
        make_heads(db, [row for row in db.rows(query, turns) if row[0] is not None])
    rewrite(db, {turn: [] for turn in turns})


def make_heads(db: Database, heads: list[Row]) -> None:
    """Each is (turn, place, wake_at). One that waits for a time has no place until then."""
    db.update("line", ("turn", "place", "wake_at"), heads, {"behind": 0})


def fronts(db: Database, lanes: list[tuple[str, str, int]]) -> list[list[Row]]:
    """For each (queue, lane, count), its first bundles that have no tenant, as (turn, seqs)."""
    return db.rows_of_each(
        "SELECT turn, seqs FROM line WHERE queue = ? AND lane = ? AND behind = 0 AND tenant = '' "
        "ORDER BY priority DESC, turn LIMIT ?",
        lanes,
    )


def open_lanes(db: Database) -> list[Row]:
    """Each lane that has jobs and is not paused.

    As (queue, lane, the next start by the queue's rate, whether it has tenants).
    """
    return db.rows(_LANES)


def lanes_of(db: Database, queue: str) -> Iterator[str]:
    """For readers. It takes one small query for each lane that has jobs."""
    [(lane,)] = db.rows(_FIRST_LANE, queue)
    while lane is not None:
        yield lane
        [(lane,)] = db.rows(_NEXT_LANE, queue, lane)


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
    query = "SELECT min(due_at) FROM line WHERE queue = ? AND due_at >= 0"
    due_at: float | None = db.rows(query, queue)[0][0]
    return due_at
