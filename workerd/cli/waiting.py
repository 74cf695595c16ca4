"""`workerd submit --wait`: follow jobs to their ends, and report each."""

import os
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from workerd.api.client import Handle, JobFailed, ResultOmitted
from workerd.cli import output
from workerd.cli.errors import report
from workerd.cli.job_arguments import print_result
from workerd.core.errors import NotRunning, WorkerdError
from workerd.operate import connect

_TICK = 0.2
_UNTAKEN_FOR = 3.0


class Absence:
    """Says once that no daemon seems to be there. The jobs are safe, so the wait goes on."""

    def __init__(self, state: str, file: str) -> None:
        self._state = state
        self._file = file
        self._started = time.monotonic()
        self._said = False

    def check(self) -> None:
        if not self._said and (sign := self._sign()):
            self._said = True
            print(f"{sign}; waiting. Ctrl-C leaves the jobs submitted", file=sys.stderr, flush=True)

    def _sign(self) -> str:
        if self._state:
            try:
                connect(self._state).close()
            except NotRunning as error:
                return str(error)
            except WorkerdError:  # only the daemon's user may ask it
                self._state = ""
        elif time.monotonic() - self._started > _UNTAKEN_FOR and os.path.exists(self._file):
            return f"workerd is not running, or is busy: it has not taken {self._file}"
        return ""


def wait_for(handles: list[Handle], args: Namespace, absence: Absence) -> int:
    """Print results in the order of the jobs. Returns the exit status."""
    deadline = time.monotonic() + args.timeout
    lone = len(handles) == 1

    def record_of(handle: Handle, show: Callable[..., None]) -> dict[str, Any]:
        while True:
            try:
                return handle.wait(min(_TICK, max(deadline - time.monotonic(), 0)))
            except TimeoutError:
                if time.monotonic() >= deadline:
                    raise WorkerdError(
                        f"job {handle.id} has not ended after {args.timeout:g}s, and goes on"
                    ) from None
            absence.check()
            if lone and (progress := (handle.record() or {}).get("progress")):
                show(progress["done"], progress["total"])

    records = []
    with output.progress("waiting", None if lone else len(handles)) as show:
        for handle in handles:
            records.append(record_of(handle, show))
            if not lone:
                show(len(records))
    if args.json:
        output.print_json(records if args.many else records[0])
    failed = 0
    for record in records:
        if record["state"] != "succeeded":
            failed += 1
            report(JobFailed(record))
        elif record.get("result_omitted"):
            report(ResultOmitted(record))
        elif not args.json:
            print_result(record["result"])
    if failed and not lone:
        raise WorkerdError(f"{failed:,} of {len(handles):,} jobs did not succeed")
    return 1 if failed else 0
