"""Show one job: its record, each attempt, and what it waits for."""

from argparse import ArgumentParser, Namespace
from typing import Any

import msgspec

from workerd.cli import output
from workerd.cli.locate import running_catalog_of
from workerd.core.errors import WorkerdError, printable, quoted
from workerd.core.job import Error
from workerd.core.parsing.values import show_duration
from workerd.core.record import NULL
from workerd.store.queries.reader import Reader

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
    details = Reader(running_catalog_of(args)).details(args.id)
    if details is None:
        raise no_such_job(args.id)
    if args.json:
        output.print_json(details)
        return 0
    error = _decode_error(details["error"])
    parts: list[Any] = [output.table(("", ""), _facts(details, error))]
    if details["history"]:
        rows = (
            (
                *(each.number, each.outcome, output.local_time(each.started_at)),
                None if each.duration is None else show_duration(each.duration),
                *(each.host, each.pid and str(each.pid), _message(each.error)),
            )
            for each in details["history"]
        )
        parts += [
            "",
            output.table(("ATTEMPT", "OUTCOME", "STARTED", "TOOK", "HOST", "PID", "ERROR"), rows),
        ]
    output.show(*parts)
    if error and error.traceback:
        print("\n" + printable(error.traceback.rstrip(), "\n"))
    return 0


def _message(error: msgspec.Raw) -> str | None:
    decoded = _decode_error(error)
    return decoded.message if decoded else None


def _facts(details: dict[str, Any], error: Error | None) -> list[tuple[str, object]]:
    facts = {name: details[name] for name in ("id", "task", "queue", "state", "waiting_for")}
    facts |= {name: details[name] or None for name in ("priority", "source", "merged_into")}
    for name in ("args", "result"):
        facts[name] = None if details[name] == NULL else output.brief(details[name], 2000)
    facts["result_omitted"] = details["result_omitted"]
    if details["progress"] != NULL:
        facts["progress"] = output.progress_report(details["progress"])
    facts["error"] = error and f"{error.kind}: {error.message}"
    for name in ("created", "started", "finished"):
        facts[name] = output.local_time(details[f"{name}_at"])
    if children := details["children"]:
        facts["children"] = ", ".join(f"{count:,} {state}" for state, count in children.items())
    for each in details["callbacks"]:
        cause = _message(each["error"])
        delivery = f"{each['url']}: {each['state']}, attempts: {each['attempts']}"
        facts["callback"] = f"{delivery}; {cause}" if cause else delivery
    return [(name.replace("_", " "), value) for name, value in facts.items() if value is not None]
