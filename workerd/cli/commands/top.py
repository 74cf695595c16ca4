"""Watch rates, queues, workers and failures. `q` quits; a pipe gets one reading."""

import contextlib
import os
import select
import sys
import termios
import time
import tty
from argparse import ArgumentParser, Namespace
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from workerd.cli import output
from workerd.cli.commands.status import describe
from workerd.cli.locate import running_catalog_of
from workerd.core.activity import Activity, Totals, activity_between
from workerd.core.catalog import Catalog
from workerd.core.errors import StoreError, UsageError, WorkerdError
from workerd.core.parsing import values
from workerd.operate import ask
from workerd.store.queries import search
from workerd.store.queries.reader import Reader
from workerd.store.queries.schedule_status import Choice
from workerd.store.queries.status import complete_status

_BARS = "▁▂▃▄▅▆▇█"
_CHART_WIDTH = 36
_MOST_ROWS = 5


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--interval", default="1s", metavar="TIME", help="between readings: 1s")
    output.add_json_flag(parser)


class Watch:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.recent: deque[Activity] = deque(maxlen=_CHART_WIDTH)
        self._last: tuple[int, Totals] | None = None

    def read(self) -> dict[str, Any]:
        """The status, with `activity` since the last reading, `failures` and `schedules`."""
        catalog = self._catalog
        activity = None
        status = ask(catalog.state, "status", 10)
        totals = msgspec.convert(ask(catalog.state, "activity", 10), Totals)
        if self._last and self._last[0] == status["pid"]:  # a new master counts from zero
            self.recent.append(activity := activity_between(self._last[1], totals))
        self._last = (status["pid"], totals)
        reading = complete_status(status, catalog)
        reading |= {"activity": activity, "failures": [], "schedules": []}
        # The status already names a store that cannot be read.
        with contextlib.suppress(StoreError), contextlib.closing(Reader(catalog)) as reader:
            reading["failures"] = search.failures(reader, search.Search()).groups()[:_MOST_ROWS]
            reading["schedules"] = reader.schedules(1, chosen=Choice(limit=0))
        return reading


def run(args: Namespace) -> int:
    try:
        interval = min(values.positive_duration(args.interval), 3600)
    except ValueError as error:
        raise UsageError(f"--interval: {error}") from None
    watch = Watch(running_catalog_of(args))
    reading = watch.read()
    if sys.stdout.isatty() and not args.json:
        _follow(watch, reading, interval)
        return 0
    time.sleep(interval)
    if args.json:
        output.print_json(watch.read())
    else:
        output.show(*_screen(watch.read(), watch.recent))
    return 0


def _follow(watch: Watch, reading: dict[str, Any], interval: float) -> None:
    from rich.console import Group
    from rich.live import Live

    parts = _screen(reading, watch.recent)
    with (
        _keys() as next_key,
        Live(console=output.console(), screen=True, auto_refresh=False) as live,
    ):
        while True:
            live.update(Group(*parts), refresh=True)
            if next_key(interval) in (b"q", b"Q", b"\x04"):
                return
            try:
                parts = _screen(watch.read(), watch.recent)
            except WorkerdError as error:  # it may be restarting, or stalled
                parts = [output.cell(error)]


@contextlib.contextmanager
def _keys() -> Iterator[Callable[[float], bytes | None]]:
    """Gives a function that waits some seconds for a key."""
    if not sys.stdin.isatty():
        yield time.sleep
        return
    settings = termios.tcgetattr(0)
    tty.setcbreak(0)
    try:
        yield _next_key
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, settings)


def _next_key(seconds: float) -> bytes | None:
    readable, _, _ = select.select([0], [], [], seconds)
    if not readable:
        return None
    return os.read(0, 1) or b"q"  # the terminal has gone


def _screen(reading: dict[str, Any], recent: deque[Activity]) -> list[Any]:
    title, *rest = describe(reading)
    parts = [title, "", _rates(recent), *rest]
    if groups := reading["failures"]:
        rows = (
            (each.jobs, each.task, output.one_line(each.pattern if each.varies else each.message))
            for each in groups
        )
        parts += ["", output.table(("FAILED", "TASK", "ERROR"), rows)]
    if upcoming := [each for each in reading["schedules"] if each.next and not each.paused]:
        ticks = sorted(
            (output.local_time(each.next[0]), each.name, each.last and each.last.state)
            for each in upcoming
        )
        parts += ["", output.table(("NEXT TICK", "SCHEDULE", "LAST"), ticks[:_MOST_ROWS])]
    return parts


def _rates(recent: deque[Activity]) -> Any:
    from rich.text import Text

    def row(label: str, field: str, style: str, now: str) -> tuple[object, ...]:
        series = [getattr(each, field) or 0 for each in recent]
        return label, Text(sparkline(series).rjust(_CHART_WIDTH), style=style), now

    def latency(median: float | None, p99: float | None) -> str:
        if median is None or p99 is None:
            return "-"
        return f"median {values.show_duration(median)}, p99 {values.show_duration(p99)}"

    last = recent[-1] if recent else Activity(0, 0, None, None, None, None)
    rows = [
        row("Succeeded", "succeeded", "green", f"{last.succeeded:,.1f}/s"),
        row("Failed", "failed", "red", f"{last.failed:,.1f}/s"),
        row("Run time", "duration_p50", "cyan", latency(last.duration_p50, last.duration_p99)),
        row("Wait", "wait_p50", "yellow", latency(last.wait_p50, last.wait_p99)),
    ]
    return output.table(("", "", ""), rows)


def sparkline(series: list[float]) -> str:
    top = max(series, default=0) or 1
    return "".join(_BARS[round(value / top * (len(_BARS) - 1))] for value in series)
