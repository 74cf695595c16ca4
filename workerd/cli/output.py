"""Print for people, or as JSON. Callers' text never reaches the terminal unescaped."""

import contextlib
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec

from workerd.core.errors import printable

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.table import Table
    from rich.text import Text

    from workerd.core.job import BackgroundProcess

_STYLES = {
    word: style
    for style, words in (
        ("green", "succeeded ready idle open ok"),
        ("red", "failed crash timeout rejected broken"),
        ("cyan", "running busy"),
        ("yellow", "paused full limited interrupted stopping starting cancelled expired"),
    )
    for word in words.split()
}


def add_json_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def print_json(value: object) -> None:
    text = msgspec.json.format(msgspec.json.encode(value), indent=2 if sys.stdout.isatty() else 0)
    sys.stdout.flush()
    sys.stdout.buffer.write(text + b"\n")


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 10_000  # a pipe gets whole lines
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def cell(value: object) -> "Text":
    from rich.text import Text

    if isinstance(value, Text):
        return value
    if value is None:
        return Text("-")
    text = f"{value:,}" if type(value) is int else str(value)
    return Text(printable(text), style=_STYLES.get(text, ""))


def lines(text: str) -> "Text":
    """A cell that keeps its line breaks. Only for a table's last column, which indents them."""
    from rich.text import Text

    return Text(printable(text, "\n\t"))


def one_line(text: str, most: int = 100) -> str:
    """Its start and its end: a failed command's message ends with what it printed last."""
    text = " | ".join(filter(None, map(str.strip, text.splitlines())))
    if len(text) <= most:
        return text
    head = most * 2 // 5
    return f"{text[:head]}...{text[head + 3 - most :]}"


def processes(listed: Iterable["BackgroundProcess"]) -> str:
    return ", ".join(f"{each.name} ({each.pid})" for each in listed)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    """Only the last column wraps, so that ids stay whole."""
    from rich.table import Table

    made = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headings))
    for number, heading in enumerate(headings, 1):
        made.add_column(heading, no_wrap=number < len(headings), overflow="fold")
    for row in rows:
        made.add_row(*map(cell, row))
    return made


def show(*parts: "RenderableType") -> None:
    screen = console()
    with screen.capture() as captured:
        for part in parts:
            screen.print(part)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextlib.contextmanager
def progress(label: str, total: float | None) -> Iterator[Callable[..., None]]:
    """A bar on a terminal, and nothing elsewhere. Call what it gives with (done, total=None)."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done, total=None: bar.update(task, completed=done, total=total)


def local_time(stamp: str | None) -> str | None:
    from datetime import datetime

    return stamp and f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M:%S}"


def progress_report(raw: msgspec.Raw) -> str:
    report = msgspec.json.decode(raw)
    count = " of ".join(str(n) for n in (report["done"], report["total"]) if n is not None)
    return f"{count}: {report['message']}" if report["message"] else count


def brief(json: msgspec.Raw, most: int = 60) -> str:
    text = bytes(json)[: most * 4].decode(errors="ignore")
    return text[: most - 3] + "..." if len(text) > most else text
