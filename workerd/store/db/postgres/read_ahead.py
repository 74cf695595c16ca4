"""Ask a writer's queries before it does, together with one that it has to wait for anyway.

Each wait for the server costs far more than a small query does, and other hosts wait too. Under the
lock an answer stays true until this transaction writes, so a wrong guess only wastes a query.
"""

import re
from functools import lru_cache

from workerd.store.db.database import Row

Query = tuple[str, tuple[object, ...]]  # with its parameters, of which none is a list

_MOST_USUAL = 12
_MOST_FOLLOWERS = 100
_MOST_RUNS = 100
_TARGET = re.compile(r"\s*(?:INSERT INTO|UPDATE|DELETE FROM) (\w+)")
_WRITES = re.compile(r"\b(?:INSERT|UPDATE|DELETE|TRUNCATE|ANALYZE)\b")


class ReadAhead:
    def __init__(self) -> None:
        self._usual: dict[Query, str] = {}  # asked at every beginning; each with its table
        self._usual_answers: dict[Query, list[Row]] = {}
        # A run is a series of queries with no write between them. By the first query of a run:
        self._last_runs: dict[Query, list[Query]] = {}
        self._expected: dict[Query, list[Query]] = {}  # what followed it in both of the last two
        self._run: list[Query] = []
        self._answers: dict[Query, list[Row]] = {}

    def usual_queries(self) -> list[Query]:
        return list(self._usual)

    def begin(self, usual_answers: list[list[Row]]) -> None:
        self._end_run()
        self._usual_answers = dict(zip(self._usual, usual_answers, strict=True))

    def usual_answer(self, table: str, query: Query) -> list[Row] | None:
        if len(self._usual) < _MOST_USUAL:
            self._usual[query] = table
        return self._usual_answers.get(query)

    def note(self, sql: str) -> bool:
        """Forget what this statement may change. Returns whether it only reads."""
        if _only_reads(sql):
            return True
        self._end_run()
        target = _TARGET.match(sql)
        for query in list(self._usual_answers):
            if not target or target[1] == self._usual[query]:
                del self._usual_answers[query]
        return False

    def answer(self, query: Query) -> list[Row] | None:
        if len(self._run) <= _MOST_FOLLOWERS:
            self._run.append(query)
        return self._answers.pop(query, None)

    def followers(self, query: Query) -> list[Query]:
        """What to ask along with this query, which had no answer ready."""
        return self._expected.get(query, []) if self._run == [query] else []

    def keep(self, queries: list[Query], answers: list[list[Row]]) -> None:
        self._answers.update(zip(queries, answers, strict=True))

    def _end_run(self) -> None:
        if not self._run:
            return
        first, *followers = self._run
        if len(self._last_runs) >= _MOST_RUNS:
            self._last_runs.clear()
            self._expected.clear()
        earlier = set(self._last_runs.get(first, ()))
        self._expected[first] = [query for query in followers if query in earlier]
        self._last_runs[first] = followers
        self._run = []
        self._answers = {}


@lru_cache(500)
def _only_reads(sql: str) -> bool:
    return not _WRITES.search(sql)
