"""A job's steps as a table, each with a bar that shows when it ran."""

import time
from datetime import datetime
from typing import Any

from workerd.cli import output
from workerd.core.parsing.values import show_duration
from workerd.core.record import NULL
from workerd.store.queries.steps import StepRecord

_HEADINGS = ("STEP", "KIND", "STATE", "STARTED", "TOOK", "TIME LINE", "VALUE")
_MOST_ROWS = 100
_WIDTH = 20


def parts(details: dict[str, Any]) -> list[Any]:
    """What `output.show` takes; nothing for a job without steps or signals."""
    steps: list[StepRecord] = details["steps"][-_MOST_ROWS:]
    shown: list[Any] = []
    if steps:
        now = _seconds(details["finished_at"]) if details["finished_at"] else time.time()
        spans = [_span_of(step, now) for step in steps]
        whole = min(start for start, _ in spans), max(end for _, end in spans)
        rows = [
            row for each in zip(steps, spans, strict=True) for row in _rows_of(*each, whole=whole)
        ]
        shown += ["", output.table(_HEADINGS, rows)]
    if earlier := details["earlier_steps"] + len(details["steps"]) - len(steps):
        shown.append(f"earlier steps that are not shown: {earlier:,}")
    if signals := details["signals"]:
        unused = [(each["name"], output.local_time(each["sent_at"])) for each in signals]
        shown += ["", output.table(("UNUSED SIGNAL", "SENT"), unused)]
    return shown


def _seconds(stamp: str | None) -> float:
    return datetime.fromisoformat(stamp or "").timestamp()


def _span_of(step: StepRecord, now: float) -> tuple[float, float]:
    start = _seconds(step.started_at)
    return start, max(_seconds(step.finished_at) if step.finished_at else now, start)


def _rows_of(
    step: StepRecord, span: tuple[float, float], whole: tuple[float, float]
) -> list[list[object]]:
    name = step.name if step.count == 1 else f"{step.name} #{step.count}"
    started, took = output.local_time(step.started_at), show_duration(span[1] - span[0])
    rows: list[list[object]] = [
        [name, step.kind, step.state, started, took, _bar(span, whole), _value_of(step)]
    ]
    if children := step.children:
        rows += [[f"  {job.id}", "child", job.state, "", "", "", job.task] for job in children.jobs]
        if sum(children.counts.values()) > len(children.jobs):
            counts = ", ".join(f"{count:,} {state}" for state, count in children.counts.items())
            rows.append(
                ["  ...", *[""] * 5, f"{counts}; `workerd jobs --parent {children.parent}`"]
            )
    return rows


def _bar(span: tuple[float, float], whole: tuple[float, float]) -> str:
    scale = _WIDTH / max(whole[1] - whole[0], 1e-6)
    first = min(int((span[0] - whole[0]) * scale), _WIDTH - 1)
    last = max(round((span[1] - whole[0]) * scale), first + 1)
    return ("#" * (last - first)).rjust(last, ".").ljust(_WIDTH, ".")


def _value_of(step: StepRecord) -> str | None:
    if step.error:
        return output.one_line(step.error, 200)
    if step.until:
        return f"until {output.local_time(step.until)}"
    if step.value_omitted:
        return f"({step.value_omitted:,} bytes)"
    return None if step.value == NULL else output.brief(step.value, 200)
