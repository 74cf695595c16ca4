"""What hosts know of each other's catalogs.

While catalogs differ, any host may have to accept, expand or follow up a job of a task that only
another has, or keep to the limits of a queue that only another names. An outline has enough for
that, and no environment, fixed value or word of a command that could be a secret.
"""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from workerd.core import placeholders
from workerd.core.catalog import CALLBACK_QUEUE, Catalog, Queue, Task
from workerd.core.job import Job
from workerd.store.db.database import Database
from workerd.store.jobs.transaction import Transaction

ELSEWHERE = ["another host"]  # as a task's `hosts`: no claim here takes it
_KEPT = (
    "call",
    "queue",
    "priority",
    "timeout",
    "on_crash",
    "on_failure",
    "allow_options",
    "hosts",
)


class _Outline(Struct):
    tasks: dict[str, Task]
    queues: dict[str, Queue]
    host: str
    served: list[str]


_decode = msgspec.json.Decoder(_Outline).decode


def _outline_of(task: Task) -> dict[str, object]:
    command = []
    for word in task.command:
        if names := placeholders.names_in(word):
            start = "" if word.startswith("{") else "-" if word.startswith("-") else "x"
            command.append(start + "".join(f"{{{name}}}" for name in names))
        else:
            command.append(word if word == "--" else "x")
    hidden = {"command": command, "args": dict.fromkeys(task.args, "x")}
    # The rules tell only these apart, and an older workerd may not know the name of another.
    builtin = task.builtin if task.builtin in ("", "multi", "grab") else "test"
    return {name: getattr(task, name) for name in _KEPT} | hidden | {"builtin": builtin}


class SharedCatalogs:
    def __init__(self) -> None:
        self._own: Catalog | None = None
        self._versions: dict[str, int] = {}  # by host id

    def join(self, tx: Transaction) -> None:
        """Publish this host's outline, and give `tx.catalog` what only others have."""
        own, versions = (
            tx.catalog,
            dict(tx.db.usual_rows("outlines", "SELECT home, version FROM outlines")),
        )
        if tx.host_id and (own is not self._own or tx.host_id not in versions):
            tasks = {name: _outline_of(task) for name, task in own.tasks.items()}
            parts = {"queues": own.queues, "host": own.host, "served": own.pool.queues}
            outline = msgspec.json.encode({"tasks": tasks, **parts}).decode()
            versions[tx.host_id] = tx.numbers(1)
            tx.db.run("DELETE FROM outlines WHERE home = ?", tx.host_id)
            tx.db.run(
                "INSERT INTO outlines VALUES (?, ?, ?)", tx.host_id, versions[tx.host_id], outline
            )
        if own is not self._own or versions != self._versions:
            self._joined, self._own, self._versions = _joined(tx), own, versions
        tx.catalog = self._joined

    def forget(self) -> None:
        self._own = None


def lack_for(db: Database, job: Job) -> str | None:
    """What a queued job waits for, if no host that is up would take it."""
    only_on = job.notes.only_on if job.notes else ""
    for (text,) in db.rows(
        "SELECT outline FROM outlines JOIN leases USING (home) WHERE daemon <> ''"
    ):
        outline = _decode(text)
        task, host = outline.tasks.get(job.task), outline.host
        serves = job.queue in (outline.served or [job.queue]) or job.queue == CALLBACK_QUEUE
        if task and serves and host in (task.hosts or [host]) and only_on in ("", host):
            return None
    if only_on:
        return f"the host {only_on}, which is down"
    return f'a host that runs the task "{job.task}" and serves the queue "{job.queue}"; none is up'


def _joined(tx: Transaction) -> Catalog:
    """This host's own word wins, and after it the newest."""
    tasks, queues = dict(tx.catalog.tasks), dict(tx.catalog.queues)
    others = "SELECT outline FROM outlines WHERE home <> ? ORDER BY version DESC"
    for (text,) in tx.db.rows(others, tx.host_id):
        outline = _decode(text)
        for name in outline.tasks.keys() - tasks.keys():
            tasks[name] = replace(outline.tasks[name], hosts=ELSEWHERE)
        queues = outline.queues | queues
    if tasks == tx.catalog.tasks and queues == tx.catalog.queues:
        return tx.catalog
    return replace(tx.catalog, tasks=tasks, queues=queues)
