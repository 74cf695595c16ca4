"""The checks of a catalog that span several keys."""

import re
import time

import msgspec

from workerd.config.defaults import OWN_KEYS
from workerd.config.nodes import Builder
from workerd.core import placeholders
from workerd.core.catalog import (
    CALLBACK_QUEUE,
    CALLBACK_TASK,
    DEFAULT_POOL,
    DEFAULT_QUEUE,
    OWN_POOL,
    Catalog,
    Pool,
    PoolSize,
    Task,
)
from workerd.core.errors import quoted, unknown
from workerd.core.ids import NAME
from workerd.core.pools import Runner, pool_of, runner_of
from workerd.core.request import MAX_KEY, Rejection, Request, decode
from workerd.core.steps import GATHER_QUEUE, GATHER_TASK
from workerd.core.validate import Validator
from workerd.core.verbs import VERB_QUEUE, VERBS

_RESERVED = frozenset(
    {CALLBACK_TASK, CALLBACK_QUEUE, GATHER_TASK, GATHER_QUEUE, VERB_QUEUE, *VERBS}
)
_SHORTEST_LEASE = 6
_MOST_NESTING = 400
BAD_NAME = "use a name of letters, digits and . _ : -"
SECTIONS = ("pools", "queues", "tasks", "schedules")
_KINDS = ("call", "command", "builtin")


class Checks:
    """Each mistake is noted with `builder`, which knows its file and line."""

    def __init__(self, catalog: Catalog, builder: Builder) -> None:
        self._catalog = catalog
        self._builder = builder

    def settings(self) -> None:
        catalog, complain = self._catalog, self._builder.complain
        if not ({"tasks", "discover", "include", "pools"} & self._builder.places.keys()):
            complain("", "it has no `tasks:`; `workerd init` writes an example")
        for section in SECTIONS:
            for name in getattr(catalog, section):
                if not NAME.fullmatch(name) or name in _RESERVED:
                    complain(f"{section}.{name}", BAD_NAME)
        self._check_pool("pool", catalog.pool)
        for name, pool in catalog.pools.items():
            self._check_pool(f"pools.{name}", pool)
        for key in OWN_KEYS.intersection(catalog.defaults.stated):
            complain(f"defaults.{key}", "it cannot be a default; state it on each task")
        if catalog.limits.nesting > _MOST_NESTING:
            complain("limits.nesting", f"it can be {_MOST_NESTING} at most")
        if catalog.store and not catalog.store.startswith(("postgresql://", "postgres://")):
            complain("store", "it must be a postgresql:// URL; leave it out for SQLite")
        if not catalog.spool and not catalog.store and "store" not in self._builder.faulty:
            complain("spool", "it can be false only with `store:`, since jobs must come from there")
        if catalog.lease < _SHORTEST_LEASE:
            complain("lease", f"it must be at least {_SHORTEST_LEASE}s, to outlast a new login")
        if catalog.metrics.listen.startswith("unix:"):
            complain("metrics.listen", "Prometheus needs HOST:PORT")
        if catalog.http and not catalog.http.token_file:
            complain(
                "http",
                "it needs `token_file: token`; make that file with: (umask 077; "
                "python3 -c 'import secrets; print(secrets.token_urlsafe())' > token)",
            )
        is_sound = "notify.mail" not in self._builder.faulty
        if catalog.notify and is_sound and not (catalog.notify.mail or catalog.notify.urls_file):
            complain("notify", "say who is told, with `mail: [ops@example.org]` or `urls_file`")
        self._check_env("env", catalog.env)
        if catalog.timezone:
            from workerd.core.schedules import check_timezone

            if problem := check_timezone(catalog.timezone):
                complain("timezone", problem)

    def _check_pool(self, key: str, pool: Pool) -> None:
        complain, size = self._builder.complain, pool.size
        if key == f"pools.{DEFAULT_POOL}":
            complain(key, "the default pool's settings go under `pool:`")
        if key == f"pools.{OWN_POOL}":
            complain(key, "that pool is workerd's own, for the built-ins; choose another name")
        if isinstance(size, PoolSize) and size.min > size.max:
            complain(f"{key}.size", f"min ({size.min}) is above max ({size.max})")
        if pool.worker and pool.preload:
            complain(f"{key}.preload", "it has no effect with `worker`, which is not forked")
        for name in pool.queues:
            if name not in self._catalog.queues and name != DEFAULT_QUEUE:
                complain(f"{key}.queues", unknown("queue", name, self._catalog.queues))
        self._check_env(f"{key}.env", pool.env)

    def _check_env(self, key: str, env: dict[str, str]) -> None:
        for name in env:
            if not re.fullmatch(r"[^=:\s\0]+", name):
                problem = f"{quoted(name)} is not a variable's name; write `NAME: value`"
                self._builder.complain(key, problem)

    def tasks(self, complete: bool) -> None:
        for name, task in self._catalog.tasks.items():
            self._check_task(f"tasks.{name}", task, complete)
        if self._catalog.schedules:
            self._check_schedules(complete)
        self._builder.finish()

    def _check_task(self, key: str, task: Task, complete: bool) -> None:
        builder = self._builder
        kinds = [
            kind for kind in _KINDS if getattr(task, kind) or f"{key}.{kind}" in builder.faulty
        ]
        if len(kinds) > 1 or (complete and not kinds and key not in builder.faulty):
            builder.complain(key, "it needs exactly one of call, command and builtin")
        self._check_call(key, task)
        self._check_placeholders(key, task)
        self._check_references(key, task, complete)
        self._check_useless_keys(key, task, has_code=bool(kinds))
        if task.builtin == "multi" and task.args and complete:
            request = Request(key.removeprefix("tasks."))
            job = Validator(self._catalog, trusted=True).job(request, "", "", 0)
            if isinstance(job, Rejection):
                builder.complain(key, job.reason)
        self._check_env(f"{key}.env", task.env)

    def _check_call(self, key: str, task: Task) -> None:
        complain = self._builder.complain
        if self._is_foreign(task):
            self._check_for_worker(key, task)
        elif task.call and ("\\" in task.call or "::" in task.call):
            complain(f"{key}.call", "a PHP class needs a pool with `worker: [php, worker.php]`")
        elif task.call and not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", task.call):
            example = ":".join(task.call.rsplit(".", 1)) if "." in task.call else "tasks:resize"
            complain(f"{key}.call", f"write MODULE:NAME, such as {example}")

    def _check_placeholders(self, key: str, task: Task) -> None:
        complain = self._builder.complain
        if task.command and placeholders.names_in(task.command[0]):
            complain(f"{key}.command", "a job cannot choose the program; name it here")
        for name in sorted({*placeholders.names_in_code(task.command or [])} - {*task.args}):
            complain(
                f"{key}.command",
                f"{{{name}}} would run a job's text as code; pass it after the script, as in "
                f"""[sh, -c, 'echo "$1"', sh, "{{{name}}}"], or double the braces to keep them""",
            )
        for text in placeholders.lookalikes(task.command):
            complain(
                f"{key}.command",
                f"{text} would be printed as it is: a placeholder is one argument's name, such as "
                f"{{id}}, and stdin has all arguments as JSON; write {{{text}}} to keep the text",
            )
        if len(task.lock) > MAX_KEY or placeholders.names_in(task.lock):
            problem = f"write one key of up to {MAX_KEY} characters, with no placeholder"
            complain(f"{key}.lock", f"{problem}; a job can give a lock of its own instead")

    def _check_references(self, key: str, task: Task, complete: bool) -> None:
        catalog, complain = self._catalog, self._builder.complain
        if task.queue not in catalog.queues:
            complain(
                f"{key}.queue",
                unknown("queue", task.queue, catalog.queues.keys() - {CALLBACK_QUEUE}),
            )
        if task.pool != DEFAULT_POOL and pool_of(task) != task.pool:
            complain(f"{key}.pool", "it has no effect here: workerd runs this built-in itself")
        elif task.pool != DEFAULT_POOL and task.pool not in catalog.pools:
            complain(f"{key}.pool", unknown("pool", task.pool, [DEFAULT_POOL, *catalog.pools]))
        if complete and task.on_failure and task.on_failure not in catalog.tasks:
            complain(f"{key}.on_failure", unknown("task", task.on_failure, catalog.tasks))
        if catalog.tasks.get(task.on_failure, Task()).builtin == "multi":
            complain(f"{key}.on_failure", "it cannot be a multi task; name one that does the work")

    def _check_useless_keys(self, key: str, task: Task, has_code: bool) -> None:
        complain = self._builder.complain
        if task.concurrency > 1 and task.command:
            complain(f"{key}.concurrency", "only an async task can share a worker")
        if "retry_on" in task.stated and (task.command or task.builtin or self._is_foreign(task)):
            complain(f"{key}.retry_on", "it has no effect here: only Python tasks raise exceptions")
        if task.mail and not self._catalog.notify:
            complain(f"{key}.mail", "it has no effect without `notify:` in the catalog")
        if task.interpreters and task.builtin != "script":
            complain(f"{key}.interpreters", "it has no effect here: only `script` runs files")
        if task.roots and not task.builtin and has_code:
            complain(f"{key}.roots", "it has no effect here: only built-ins check their paths")
        if task.result == "none" and has_code and not (task.command or task.builtin == "script"):
            complain(f"{key}.result", "it has no effect here: only a command or script has stdout")
        if task.builtin == "multi" and task.retries:
            complain(f"{key}.retries", "it has no effect on multi; set it on the children's tasks")

    def _check_for_worker(self, key: str, task: Task) -> None:
        if runner_of(task) is Runner.COMMAND:
            return
        if task.builtin:
            self._builder.complain(key, "it may run Python, so it needs a pool with no `worker`")
        for name in ("env", "cwd"):
            if getattr(task, name):
                problem = "all jobs of a pool's `worker` share that; set it on the pool"
                self._builder.complain(f"{key}.{name}", problem)

    def _is_foreign(self, task: Task) -> bool:
        pool = self._catalog.pools.get(task.pool, self._catalog.pool)
        return bool(pool.worker) and pool_of(task) == task.pool

    def _check_schedules(self, complete: bool) -> None:
        from workerd.core.schedules import check_schedule

        builder, validator = self._builder, Validator(self._catalog, trusted=True)
        for name, schedule in self._catalog.schedules.items():
            key = f"schedules.{name}"
            if not builder.faulty & {key, f"{key}.cron", f"{key}.every"}:
                for field, problem in check_schedule(schedule):
                    builder.complain(f"{key}.{field}".rstrip("."), problem)
            job: object = decode(msgspec.json.encode(schedule.job))
            if isinstance(job, Request) and complete:
                job = validator.job(job, name, name, time.time())
            if isinstance(job, Rejection) and key not in builder.faulty:
                builder.complain(key, job.reason)
