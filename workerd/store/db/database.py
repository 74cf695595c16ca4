"""What the store needs from a database. Every failure is raised as StoreError."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from enum import Enum, auto
from typing import Any, Protocol

Row = Any  # a tuple of column values
# Ends an EXISTS subquery, to keep PostgreSQL from planning it as a join over a whole table.
ONE_LOOKUP = "LIMIT 1 OFFSET 0"


class IfOlder(Enum):
    """What opening does with a store of an older format."""

    MIGRATE = auto()
    REFUSE = auto()
    KEEP = auto()  # only to copy it

    @classmethod
    def usual(cls, write: bool) -> "IfOlder":
        return cls.MIGRATE if write else cls.REFUSE


class Database(Protocol):
    name: str  # for messages, with no password
    shared: bool  # other hosts may use it too
    is_postgres: bool  # a few queries need its own SQL to get a sound plan
    short_of_space: bool  # it lives on its reserve, which is not for new jobs

    def writing(self) -> AbstractContextManager[float]:
        """The only write transaction there is, durable on exit. Gives the store's time."""

    def reading(self) -> AbstractContextManager[float]:
        """A snapshot, which holds up no writer. Gives the store's time."""

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        """Run one statement. `?` stands for a parameter, and `IN ?` for a list of them."""

    def rows_of_each(self, sql: str, parameters: Sequence[Row]) -> list[list[Row]]:
        """Run one query for each set of parameters, with only one wait for the server."""

    def usual_rows(self, table: str, sql: str, *parameters: object) -> list[Row]:
        """As `rows`, for a small query of one table that nearly every transaction makes.

        It may be asked ahead, as the transaction begins.
        """

    def run(self, sql: str, *parameters: object) -> None:
        """As `rows`, for a statement whose answer nobody needs."""

    def insert(
        self,
        table: str,
        columns: Sequence[str],
        rows: Sequence[Row],
        fixed: Mapping[str, object] | None = None,
        on_conflict: str = "",
    ) -> None:
        """Insert many rows at once. `fixed` has the columns whose value they all share."""

    def update(
        self,
        table: str,
        columns: Sequence[str],
        rows: Sequence[Row],
        fixed: Mapping[str, object] | None = None,
    ) -> None:
        """Update many rows at once. The first column is the key that finds each."""

    def size(self) -> int:
        """Bytes on disk."""

    def close(self) -> None: ...
