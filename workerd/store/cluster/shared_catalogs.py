"""What hosts know of each other's catalogs.

While catalogs differ, any host may have to accept, expand or follow up a job of a task that only
another has, or keep to the limits of a queue that only another names. A shared catalog has enough
for that, and no environment, fixed value or word of a command that could be a secret.
"""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from workerd.core import placeholders
from workerd.core.catalog import CALLBACK_QUEUE, Catalog, Queue, Task
from workerd.core.job import Job
from workerd.core.pools import pool_of, pools_of
from workerd.store.db.database import Database
from workerd.store.jobs.transaction import Transaction

ELSEWHERE = ["another host"]  # as a task's `hosts`: no claim here takes it
_KEPT = (
    "call",
    "queue",
    "fixed_queue",
    "lock",
    "submit",
    "priority",
    "timeout",
    "on_crash",
    "on_failure",
    "allow_options",
    "hosts",
)

_VERSIONS = "SELECT home, version FROM outlines"
_PUBLISH = """
    INSERT INTO outlines (home, version, outline) VALUES (?, ?, ?)
    ON CONFLICT (home) DO UPDATE SET
        version = excluded.version, outline = excluded.outline, left_at = NULL
"""
_OF_OTHERS = "SELECT outline FROM outlines WHERE home <> ? ORDER BY version DESC"
_OF_RUNNING_HOSTS = "SELECT outline FROM outlines JOIN leases USING (home) WHERE daemon <> ''"
_NOTE_LEFT = """
    UPDATE outlines SET left_at = ? WHERE left_at IS NULL AND home NOT IN (SELECT home FROM leases)
"""
_FORGET_OLD = """
    DELETE FROM outlines
    WHERE left_at < ? OR home IN (SELECT home FROM leases WHERE daemon = '' AND seen_at < ?)
"""
_FORGET_REPEATED = """
    DELETE FROM outlines AS gone WHERE left_at IS NOT NULL AND EXISTS (
        SELECT FROM outlines AS other
        WHERE (other.left_at IS NULL OR other.version > gone.version)
        AND readable_json(other.outline)::jsonb - 'host' - 'served'
            = readable_json(gone.outline)::jsonb - 'host' - 'served'
    )
"""


class _Shared(Struct):
    tasks: dict[str, Task]
    queues: dict[str, Queue]
    host: str
    served: list[str]  # the only queues that it serves, if any
    served_by_task: dict[str, list[str]] = {}  # where the task's pool serves others


_decode = msgspec.json.Decoder(_Shared).decode


class SharedCatalogs:
    def __init__(self) -> None:
        self._own: Catalog | None = None
        self._versions: dict[str, int] = {}  # by host id

    def join(self, tx: Transaction) -> None:
        """Share this host's catalog, and give `tx.catalog` what only others have."""
        own = tx.catalog
        versions = dict(tx.db.usual_rows("outlines", _VERSIONS))
        # The store may have another version of ours, if a failover lost the last.
        stored = versions.get(tx.host_id)
        is_shared = own is self._own and stored == self._versions.get(tx.host_id)
        if tx.host_id and not is_shared:
            versions[tx.host_id] = tx.numbers(1)
            tx.db.run(_PUBLISH, tx.host_id, versions[tx.host_id], _encode(own))
        if own is not self._own or versions != self._versions:
            self._joined = _joined(tx)
            self._own = own
            self._versions = versions
        tx.catalog = self._joined

    def forget(self) -> None:
        self._own = None


def forget_gone(db: Database, now: float, kept: float) -> None:
    """A host's tasks stay known for a while, since it or its successor may be on its way."""
    db.run(_NOTE_LEFT, now)
    db.run(_FORGET_OLD, now - kept, now - kept)
    db.run(_FORGET_REPEATED)


def hosts_for(db: Database, job: Job) -> list[str]:
    """The hosts that are up, and whose catalogs let them take it."""
    only_on = job.notes.only_on if job.notes else ""
    running = [_decode(text) for (text,) in db.rows(_OF_RUNNING_HOSTS)]
    return [shared.host for shared in running if _would_take(shared, job, only_on)]


def lack_for(db: Database, job: Job) -> str | None:
    """What a queued job waits for, if no host that is up would take it."""
    if hosts_for(db, job):
        return None
    if job.notes and job.notes.only_on:
        return f"the host {job.notes.only_on}, which is down"
    return f'a host that runs the task "{job.task}" and serves the queue "{job.queue}"; none is up'


def _would_take(shared: _Shared, job: Job, only_on: str) -> bool:
    task = shared.tasks.get(job.task)
    if task is None or (task.hosts and shared.host not in task.hosts):
        return False
    if only_on and only_on != shared.host:
        return False
    served = shared.served_by_task.get(job.task, shared.served)
    return not served or job.queue in served or job.queue == CALLBACK_QUEUE


def _encode(catalog: Catalog) -> str:
    pools = pools_of(catalog)
    served_by_task = {
        name: pools[task.pool].queues
        for name, task in catalog.tasks.items()
        if pool_of(task) in catalog.pools and pools[task.pool].queues != catalog.pool.queues
    }
    shared = {
        "tasks": {name: _without_secrets(task) for name, task in catalog.tasks.items()},
        "queues": catalog.queues,
        "host": catalog.host,
        "served": catalog.pool.queues,
        "served_by_task": served_by_task,
    }
    return msgspec.json.encode(shared).decode()


def _without_secrets(task: Task) -> dict[str, object]:
    shared = {name: getattr(task, name) for name in _KEPT}
    shared["command"] = list(map(_masked, task.command))
    shared["args"] = dict.fromkeys(task.args, "x")
    # The rules tell only these apart, and an older workerd may not know the name of another.
    shared["builtin"] = task.builtin if task.builtin in ("", "multi", "grab") else "test"
    return shared


def _masked(word: str) -> str:
    """Keeps what validation looks at: placeholders, and whether a word could be an option."""
    names = "".join(f"{{{name}}}" for name in placeholders.names_in(word))
    if not names:
        return word if word == "--" else "x"
    if word.startswith("{"):
        return names
    return f"-{names}" if word.startswith("-") else f"x{names}"


def _joined(tx: Transaction) -> Catalog:
    """This host's own word wins, and after it the newest."""
    tasks = dict(tx.catalog.tasks)
    queues = dict(tx.catalog.queues)
    for (text,) in tx.db.rows(_OF_OTHERS, tx.host_id):
        shared = _decode(text)
        for name in shared.tasks.keys() - tasks.keys():
            tasks[name] = replace(shared.tasks[name], hosts=ELSEWHERE)
        queues = shared.queues | queues
    if tasks == tx.catalog.tasks and queues == tx.catalog.queues:
        return tx.catalog
    return replace(tx.catalog, tasks=tasks, queues=queues)
