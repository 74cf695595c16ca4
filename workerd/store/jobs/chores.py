"""Chores: work that follows from a change, and that may be too much for one transaction.

A transaction does as many as its allowance covers, and stores the rest for later ones. A chore is
only a reminder to look at a job. What is to be done is read from the job, so a stale one is
harmless.
"""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from workerd.core.job import Chore
from workerd.store.db.database import Database

MOST_JOBS = 500
MOST_BYTES = 4 << 20
_LARGE = 1 << 20
_OLDEST = f"SELECT turn, kind, seq FROM chores ORDER BY turn LIMIT {MOST_JOBS}"


class Allowance(Struct):
    """What a transaction may still spend on chores."""

    rounds: int = 8  # each does one kind, for any number of jobs, in a few queries
    jobs: int = MOST_JOBS
    size: int = MOST_BYTES
    # A large item waits until its chore is stored. Should it kill the master, the next knows it.
    takes_large: bool = False

    @property
    def spent(self) -> bool:
        return self.jobs <= 0 or self.size <= 0

    def take(self, jobs: int, size: int) -> bool:
        """Spend on one item, if it may be done now. The last one may overdraw."""
        if self.spent or (not self.takes_large and (size > _LARGE or jobs > MOST_JOBS)):
            return False
        self.jobs -= jobs
        self.size -= size
        return True


class Chores:
    """Those that have come up in one transaction, by kind, in their order."""

    def __init__(self) -> None:
        self.allowance = Allowance()
        self._fresh: dict[Chore, dict[int, None]] = {}
        self._postponed: dict[tuple[Chore, int], None] = {}

    def __bool__(self) -> bool:
        return bool(self._fresh or self._postponed)

    def add(self, kind: Chore, seqs: Iterable[int]) -> None:
        if added := dict.fromkeys(seqs):
            self._fresh.setdefault(kind, {}).update(added)

    def postpone(self, kind: Chore, seqs: Iterable[int]) -> None:
        self._postponed.update(dict.fromkeys((kind, seq) for seq in seqs))

    def next_round(self) -> tuple[Chore, list[int]] | None:
        if not self._fresh or self.allowance.rounds <= 0 or self.allowance.spent:
            return None
        self.allowance.rounds -= 1
        kind = next(iter(self._fresh))
        return kind, list(self._fresh.pop(kind))

    def seqs(self) -> set[int]:
        return {seq for _, seq in self._postponed}.union(*self._fresh.values())

    def left_over(self) -> list[tuple[Chore, int]]:
        for kind, seqs in self._fresh.items():
            self.postpone(kind, seqs)
        return list(self._postponed)


class Stored(NamedTuple):
    """The chore that has waited longest, with others of its kind."""

    kind: Chore
    turns: dict[int, list[int]]  # by seq, the rows that name it


def oldest(db: Database) -> Stored | None:
    found = db.usual_rows("chores", _OLDEST)
    if not found:
        return None
    stored = Stored(Chore(found[0][1]), {})
    for turn, kind, seq in found:
        if kind == stored.kind:
            stored.turns.setdefault(seq, []).append(turn)
    return stored


def save(db: Database, chores: list[tuple[Chore, int]], first_turn: int) -> None:
    rows = [(turn, str(kind), seq) for turn, (kind, seq) in enumerate(chores, first_turn)]
    db.insert("chores", ("turn", "kind", "seq"), rows)


def remove(db: Database, stored: Stored, seqs: Iterable[int]) -> None:
    if turns := [turn for seq in seqs for turn in stored.turns[seq]]:
        db.run("DELETE FROM chores WHERE turn IN ?", turns)
