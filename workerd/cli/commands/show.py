"""Show one job: its record, its steps, each attempt, what it waits for and what it left running."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from typing import Any

import msgspec

from workerd.cli import output, time_line
from workerd.cli.daemon_state import warn_if_down
from workerd.cli.locate import running_catalog_of
from workerd.core.catalog import Catalog
from workerd.core.errors import WorkerdError, printable, quoted
from workerd.core.job import Background, BackgroundState, Error, State
from workerd.core.parsing.values import show_duration
from workerd.core.record import NULL, Attempt
from workerd.operate import ask
from workerd.store.queries.reader import Reader

_ATTEMPT = ("ATTEMPT", "OUTCOME", "STARTED", "TOOK", "HOST", "PID", "ERROR")
_BACKGROUND = ("ATTEMPT", "HOST", "STATE", "LEFT RUNNING")
_BACKGROUND_STATES = {
    BackgroundState.RUNNING: "running",
    BackgroundState.EXITED: "exited",
    BackgroundState.TIMEOUT: "ended at the task's timeout",
    BackgroundState.CANCELLED: "ended by a cancel",
    BackgroundState.STOPPED: "ended by a stop",
    BackgroundState.LOST: "lost in a crash",
}
_decode_error = msgspec.json.Decoder(Error | None).decode


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="the job")
    output.add_json_flag(parser)


def no_such_job(id: str) -> WorkerdError:
    return WorkerdError(
        f"there is no job {quoted(id, 220)}; it may be in the spool's incoming/ or rejected/, "
        "or past retention"
    )


def run(args: Namespace) -> int:
    catalog = running_catalog_of(args)
    details = _details(catalog, args.id)
    if args.json:
        output.print_json(details)
        return 0
    error = _decode_error(details["error"])
    parts: list[Any] = [output.table(("", ""), _facts(details, error))]
    parts += time_line.parts(details)
    if details["history"]:
        parts += ["", output.table(_ATTEMPT, map(_attempt_row, details["history"]))]
    if details["background"]:
        parts += ["", output.table(_BACKGROUND, map(_background_row, details["background"]))]
    output.show(*parts)
    if details["refusals"]:
        print("", *map(_refusal, details["refusals"]), sep="\n")
    if error and error.traceback:
        print("\n" + printable(error.traceback.rstrip(), "\n"))
    if not details["finished_at"]:
        warn_if_down(catalog)
    return 0


def _details(catalog: Catalog, id: str) -> dict[str, Any]:
    reader = Reader(catalog)
    details = reader.details(id)
    if details and details["state"] == State.QUEUED:
        with suppress(WorkerdError):  # the store has the rest, with or without a daemon
            if cause := ask(catalog.state, "missing_code", 2, task=details["task"]):
                details = reader.details(id, cause)
    if details is None and (refusals := reader.refusals(id)):
        lines = "\n".join(map(_refusal, refusals))
        raise WorkerdError(f"there is no job {quoted(id, 220)}\n{lines}")
    if details is None:
        warn_if_down(catalog)
        raise no_such_job(id)
    return details


def _refusal(refusal: dict[str, Any]) -> str:
    sent = f"{output.local_time(refusal['at'])}: a {refusal['verb']} from {refusal['source']}"
    return printable(f"{sent} was {refusal['outcome']}: {refusal['reason']}")


def _attempt_row(attempt: Attempt) -> list[object]:
    return [
        attempt.number,
        attempt.outcome,
        output.local_time(attempt.started_at),
        None if attempt.duration is None else show_duration(attempt.duration),
        attempt.host,
        attempt.pid and str(attempt.pid),
        _message(attempt.error),
    ]


def _background_row(background: Background) -> list[object]:
    state = _BACKGROUND_STATES[background.state]
    return [background.attempt, background.host, state, output.processes(background.processes)]


def _message(error: msgspec.Raw) -> str | None:
    decoded = _decode_error(error)
    return output.one_line(decoded.message, 200) if decoded else None


def _facts(details: dict[str, Any], error: Error | None) -> list[tuple[str, object]]:
    facts = {name: details[name] for name in ("id", "task", "queue", "tenant", "state")}
    facts |= {
        name: details[name] or None for name in ("waiting_for", "priority", "source", "merged_into")
    }
    for name in ("args", "result"):
        facts[name] = None if details[name] == NULL else output.brief(details[name], 2000)
    facts["result_omitted"] = details["result_omitted"]
    if details["progress"] != NULL:
        facts["progress"] = output.progress_report(details["progress"])
    facts["error"] = error and output.lines(f"{error.kind}: {error.message}")
    for name in ("created", "started", "finished"):
        facts[name] = output.local_time(details[f"{name}_at"])
    if children := details["children"]:
        facts["children"] = ", ".join(f"{count:,} {state}" for state, count in children.items())
    for each in details["callbacks"]:
        cause = _message(each["error"])
        delivery = f"{each['url']}: {each['state']}, attempts: {each['attempts']}"
        facts["callback"] = f"{delivery}; {cause}" if cause else delivery
    return [(name.replace("_", " "), value) for name, value in facts.items() if value is not None]
