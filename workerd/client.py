"""Submit jobs from Python."""

from __future__ import annotations

import json
import os
import time

from workerd.core.errors import WorkerdError
from workerd.core.ids import chosen_id, new_id
from workerd.core.jsontext import encode
from workerd.linux.files import publish, sync_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any


class JobFailed(WorkerdError):
    def __init__(self, record: dict[str, Any]) -> None:
        cause = f": {record['error']['message']}" if record["error"] else ""
        super().__init__(f"job {record['id']} {record['state']}{cause}")
        self.record = record


class Handle:
    def __init__(self, spool: str, id: str) -> None:
        self._spool, self.id = spool, id

    def wait(self, timeout: float | None = None) -> dict[str, Any]:
        """The record of a job that asked for a reply, once it has ended."""
        deadline, pause = time.monotonic() + (timeout or 0), 0.0005
        while True:
            try:
                with open(f"{self._spool}/replies/{self.id}.json", "rb") as file:
                    return json.load(file)  # type: ignore[no-any-return]
            except FileNotFoundError:
                if timeout is not None and time.monotonic() >= deadline:
                    raise TimeoutError(f"job {self.id} has not ended after {timeout:g}s") from None
            time.sleep(pause)
            pause = min(pause * 1.3, 0.05)

    def result(self, timeout: float | None = None) -> Any:
        record = self.wait(timeout)
        if record["state"] != "succeeded":
            raise JobFailed(record)
        return record["result"]


class Client:
    def __init__(self, spool: str | os.PathLike[str]) -> None:
        self._spool = os.path.abspath(spool)

    def submit(self, task: str, args: Any = None, **fields: Any) -> Handle:
        return self.submit_many([{"task": task, "args": args, **fields}])[0]

    def submit_many(self, jobs: Iterable[dict[str, Any]]) -> list[Handle]:
        """One file for all of them, on disk before this returns."""
        stem, lines, handles = new_id(), [], []
        for number, job in enumerate(jobs):
            id = f"{stem}{number:05x}" if job.get("id") is None else chosen_id(job["id"])
            lines.append(encode({**job, "id": id}) + "\n")
            handles.append(Handle(self._spool, id))
        incoming = f"{self._spool}/incoming"
        if lines:
            publish(
                f"{incoming}/.{stem}",
                f"{incoming}/{stem}.jsonl",
                "".join(lines).encode(),
                sync=True,
            )
            sync_folder(incoming)
        return handles
