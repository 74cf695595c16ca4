"""Note each of a daemon's turns at PostgreSQL's write lock, in the file that $TURNS names.

`watched(site)` gives the environment in which a daemon does that, and `read` has the result.
"""

import contextlib
import os
import time
from pathlib import Path
from typing import NamedTuple


class Turn(NamedTuple):
    at: float
    waited: float  # for the lock, with the first round trip
    held: float
    round_trips: int


def watched(folder: Path) -> dict[str, str]:
    hooks = folder / "hooks"
    hooks.mkdir(exist_ok=True)
    (hooks / "sitecustomize.py").write_text("from benchmarks import turns\nturns.install()\n")
    path = f"{hooks}:{Path(__file__).parents[1]}"
    return {"PYTHONPATH": path, "TURNS": str(folder / "turns")}


def read(folder: Path, since: float = 0) -> list[Turn]:
    lines = map(str.split, (folder / "turns").read_text().splitlines())
    turns = [Turn(float(a), float(b), float(c), int(d)) for a, b, c, d in lines]
    return [turn for turn in turns if turn.at >= since]


def install() -> None:
    if "TURNS" not in os.environ:
        return
    from workerd.store.db.postgres.connection import Connection
    from workerd.store.db.postgres.database import Postgres

    file = os.open(os.environ.pop("TURNS"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    writing, answers = Postgres.writing, Connection.answers
    trips: dict[int, int] = {}

    def counted_answers(connection, count):
        trips[id(connection)] = trips.get(id(connection), 0) + 1
        return answers(connection, count)

    @contextlib.contextmanager
    def timed_writing(db):
        asked_at = time.monotonic()
        with writing(db) as now:
            locked_at = time.monotonic()
            trips[id(db._connection)] = 1
            yield now
        times = f"{asked_at} {locked_at - asked_at} {time.monotonic() - locked_at}"
        os.write(file, f"{times} {trips[id(db._connection)]}\n".encode())

    Postgres.writing, Connection.answers = timed_writing, counted_answers
