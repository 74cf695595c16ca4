"""What a client raises."""

from __future__ import annotations

from workerd.core.errors import UsageError, WorkerdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class InvalidJob(UsageError, ValueError):
    """A job cannot be written down. Nothing was submitted."""


class Unreachable(WorkerdError):
    """The spool or the server does not take jobs, or does not tell about them."""


class Rejected(WorkerdError):
    """The server refused the jobs in `rejected`. Those in `accepted` run."""

    def __init__(self, rejected: list[dict[str, Any]], accepted: list[str]) -> None:
        super().__init__(rejected, accepted)
        self.rejected, self.accepted = rejected, accepted

    def __str__(self) -> str:
        first = self.rejected[0]
        if len(self.rejected) == 1 and not self.accepted:
            return f"the job was rejected: {first['reason']}"
        return (
            f"jobs rejected: {len(self.rejected):,}, accepted: {len(self.accepted):,}; "
            f"job {first['line']}: {first['reason']}"
        )


class JobFailed(WorkerdError):
    """A job failed, was cancelled or expired. `record` is its record."""

    def __init__(self, record: dict[str, Any]) -> None:
        super().__init__(record)
        self.record = record
        if trace := (record["error"] or {}).get("traceback"):
            self.add_note(f"In the worker:\n{trace.rstrip()}")

    def __str__(self) -> str:
        record = self.record
        cause = f": {record['error']['message']}" if record["error"] else ""
        return f"job {record['id']} {record['state']}{cause}"


class ResultOmitted(WorkerdError, ValueError):
    """A job succeeded, but its result was not kept. `record` is its record."""

    def __init__(self, record: dict[str, Any]) -> None:
        super().__init__(record)
        self.record = record

    def __str__(self) -> str:
        record = self.record
        return f"job {record['id']} succeeded, but has no result: {record['result_omitted']}"
