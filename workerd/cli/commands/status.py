"""Show the pools, workers and queues. Exits 0 only once the daemon is ready."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from workerd.cli import output
from workerd.cli.locate import running_catalog_of
from workerd.core.errors import NotRunning
from workerd.core.parsing.values import show_duration, show_rate, show_size
from workerd.core.status import BackgroundStatus
from workerd.operate import ask
from workerd.protocol.control import PID_FILE
from workerd.store.queries.reader import QueueStatus
from workerd.store.queries.status import complete_status

_POOL = ("POOL", "STATE", "SIZE", "WORKERS", "BUSY")
_WORKER = ("WORKER", "STATE", "POOL", "FOR", "DONE", "MEMORY", "TASK", "JOB")
_BACKGROUND = ("JOB", "TASK", "FOR", "LEFT RUNNING")
_COUNTED = ("scheduled", "waiting", "succeeded", "failed")
_QUEUE = ("QUEUE", "STATE", "SLOTS", "DEPTH", "OLDEST", *map(str.upper, _COUNTED))
_TENANTS = ("QUEUE", "PER TENANT", "QUEUED", "RUNNING", "BUSIEST TENANTS")
_HOST = ("HOST", "STATE", "PID", "WORKERS", "SEEN", "JOBS")


def add_arguments(parser: ArgumentParser) -> None:
    output.add_json_flag(parser)


def run(args: Namespace) -> int:
    catalog = running_catalog_of(args)
    try:
        status = complete_status(ask(catalog.state, "status", 10), catalog)
    except NotRunning as error:
        if pid := _dead_master(catalog.state):
            raise NotRunning(f"{error}; pid {pid} was not stopped, but killed or failed") from None
        raise
    if args.json:
        output.print_json(status)
    else:
        output.show(*describe(status))
    return 0 if status["state"] == "ready" and status["jobs"] else 1


def _dead_master(state: str) -> int | None:
    """A daemon that stops empties its pid file."""
    with suppress(OSError, ValueError):
        pid = int(Path(state, PID_FILE).read_text())
        if not Path(f"/proc/{pid}/exe").exists():
            return pid
    return None


def describe(status: dict[str, Any]) -> list[Any]:
    from rich.text import Text

    title = f"workerd {status['version']} on {status['host']}, pid {status['pid']}: "
    heading = Text.assemble(title, output.cell(status["state"]))
    if status["state"] == "ready" and status["problems"]:
        heading.append(", but unhealthy", "red")
    parts: list[Any] = [heading]
    for part, problem in status["problems"].items():
        for line in problem.splitlines():
            parts.append(Text.assemble((f"{part}: ", "red"), output.cell(line)))
    if cause := status.get("failed_reload"):
        note = "The last reload failed, so the old catalog and code are in use"
        parts.append(output.cell(f"{note}: {cause}"))
    if waits_for := status.get("restart_waits_for"):
        parts.append(
            output.cell(f"A restart is due, as after an upgrade. It waits for {waits_for}")
        )
    if missing := status["missing_code"]:
        parts.append(output.cell(f"Jobs of these tasks wait for their code: {', '.join(missing)}"))
    background = msgspec.convert(status["background"], list[BackgroundStatus])
    tables = {
        _POOL: [_pool_row(name, pool) for name, pool in status["pools"].items()],
        _WORKER: list(map(_worker_row, status["workers"])),
        _BACKGROUND: list(map(_background_row, background)),
        _QUEUE: list(map(_queue_row, status["queues"].values())),
        _TENANTS: [row for queue in status["queues"].values() for row in _tenant_rows(queue)],
        _HOST: list(map(_host_row, status["hosts"])),
    }
    for headings, rows in tables.items():
        if rows:
            parts += ["", output.table(headings, rows)]
    if status["lingering"]:
        note = "Left in incoming/ (a job file's name ends in .json, .jsonl or .ndjson): "
        parts += ["", output.cell(note + ", ".join(status["lingering"]))]
    return parts


def _pool_row(name: str, pool: dict[str, Any]) -> list[object]:
    size = pool["max"] if pool["min"] == pool["max"] else f"{pool['min']}-{pool['max']}"
    return [name, "broken" if pool["problem"] else "ok", size, pool["workers"], pool["busy"]]


def _worker_row(worker: dict[str, Any]) -> list[object]:
    job = worker["job"]
    if worker["running"] > 1:
        job = f"{job} and {worker['running'] - 1:,} more"
    return [
        str(worker["pid"]),
        worker["state"],
        worker["pool"] if worker["runs"] == "plain" else f"{worker['pool']} ({worker['runs']})",
        show_duration(worker["seconds"]),
        worker["jobs_done"],
        show_size(worker["memory"]),
        worker["task"],
        job,
    ]


def _background_row(left: BackgroundStatus) -> list[object]:
    return [left.job, left.task, show_duration(left.seconds), output.processes(left.processes)]


def _host_row(host: dict[str, Any]) -> list[object]:
    jobs = [worker["job"] for worker in host["workers"] if worker["job"]]
    busy = f"{len(jobs)}/{len(host['workers'])} busy"
    seen = output.local_time(host["seen_at"])
    return [host["host"], host["state"], str(host["pid"]), busy, seen, ", ".join(jobs) or None]


def _queue_row(queue: QueueStatus) -> list[object]:
    slots = f"{queue.slots_in_use}/{queue.slots}" if queue.slots else queue.slots_in_use
    oldest = show_duration(queue.oldest_seconds) if queue.oldest_seconds else None
    counts = [queue.jobs.get(state, 0) for state in _COUNTED]
    return [queue.name, queue.state, slots, queue.depth, oldest, *counts]


def _tenant_rows(queue: QueueStatus) -> list[list[object]]:
    limits = []
    if slots := queue.per_tenant.slots:
        limits.append(f"slots: {slots}")
    if rate := queue.per_tenant.rate:
        limits.append(f"rate: {show_rate(rate)}")
    shown = ", ".join(limits) or None
    if limits and not queue.tenants:
        return [[queue.name, shown, 0, 0, None]]
    more = "+" if queue.tenants_partial else ""
    return [
        [queue.name, shown, f"{tenant.queued:,}{more}", tenant.running, tenant.name]
        for tenant in queue.tenants
    ]
