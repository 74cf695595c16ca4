"""The jobs that are tied to others: for one job's page, and for what an action takes along."""

from collections.abc import Collection, Iterator
from typing import Literal

from msgspec import Struct

from workerd.core.errors import printable
from workerd.core.job import State, WaitsFor
from workerd.store.db import rows
from workerd.store.db.database import Database, Row

MOST_OF_A_KIND = 20
_CHUNK = 5000
_BRIEF = "SELECT id, task, state FROM jobs"
_TIES = "SELECT seq, parent, waits_for, lock_key, notes FROM jobs WHERE id = ?"
_LOCK_HOLDER = f"{_BRIEF} WHERE lock_key = ? AND lock_turn = 0"
_UNMET_NEEDS = f"{_BRIEF} JOIN edges ON seq = needs WHERE job = ? AND met = 0 LIMIT ?"
_WAITING_FOR_IT = f"{_BRIEF} JOIN edges ON seq = job WHERE needs = ? AND met = 0 LIMIT ?"
_CHILDREN = "SELECT seq, state FROM jobs WHERE parent IN ?"
_DEPENDENTS = """
    SELECT job FROM edges JOIN jobs ON seq = job
    WHERE needs IN ? AND met = 0 AND finished_at IS NULL
"""

Tie = Literal["lock", "after", "merged_into", "parent", "dependent"]


class Related(Struct):
    tie: Tie
    id: str
    task: str
    state: str


def related_to(db: Database, id: str) -> tuple[list[Related], bool]:
    """First what the job waits for. Also tells whether some were left out."""
    more = MOST_OF_A_KIND + 1
    found: dict[Tie, list[Row]] = {}
    with db.reading():
        for seq, parent, waits_for, lock_key, text in db.rows(_TIES, printable(id)):
            notes = rows.decode_notes(text or "{}")
            if waits_for == WaitsFor.LOCK:
                found["lock"] = db.rows(_LOCK_HOLDER, lock_key)
            if notes.merged_into:
                found["merged_into"] = db.rows(f"{_BRIEF} WHERE id = ?", notes.merged_into)
            elif notes.after:
                unmet = db.rows(_UNMET_NEEDS, seq, more)
                first = db.rows(f"{_BRIEF} WHERE id IN ? ORDER BY seq", notes.after[:more])
                found["after"] = list(dict.fromkeys([*unmet, *first]))
            if parent:
                found["parent"] = db.rows(f"{_BRIEF} WHERE seq = ?", parent)
            found["dependent"] = db.rows(_WAITING_FOR_IT, seq, more)
    related = [Related(tie, *row) for tie, some in found.items() for row in some[:MOST_OF_A_KIND]]
    return related, len(related) < sum(map(len, found.values()))


def ids_of(db: Database, seqs: list[int]) -> list[str]:
    with db.reading():
        return [id for (id,) in db.rows("SELECT id FROM jobs WHERE seq IN ? ORDER BY seq", seqs)]


def descendants(db: Database, seqs: set[int], states: Collection[State]) -> set[int]:
    """Their children in these states, and so on down, other than themselves."""
    found: set[int] = set()
    parents = seqs
    while parents:
        children = _in_chunks(db, _CHILDREN, parents)
        parents = {seq for seq, state in children if state in states} - seqs
        found |= parents
    return found


def dependents(db: Database, seqs: set[int]) -> set[int]:
    """The other jobs that wait for these, or for one that does."""
    found = set(seqs)
    needs = seqs
    while needs:
        needs = {seq for (seq,) in _in_chunks(db, _DEPENDENTS, needs)} - found
        found |= needs
    return found - seqs


def _in_chunks(db: Database, query: str, seqs: set[int]) -> Iterator[Row]:
    ordered = sorted(seqs)
    for start in range(0, len(ordered), _CHUNK):
        with db.reading():
            found = db.rows(query, ordered[start : start + _CHUNK])
        yield from found
