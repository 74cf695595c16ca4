"""Load a catalog with its includes, and check what spans several keys."""

import contextlib
import copy
import os
import re
import time
from typing import Any

import msgspec
import yaml

from workerd.config.defaults import OWN_KEYS, with_defaults
from workerd.config.nodes import INVALID, Builder, compose
from workerd.core import placeholders
from workerd.core.catalog import (
    CALLBACK_QUEUE,
    CALLBACK_TASK,
    DEFAULT_POOL,
    DEFAULT_QUEUE,
    HOOK_TASK,
    OWN_POOL,
    Catalog,
    Notify,
    Pool,
    PoolSize,
    Queue,
    Task,
    TenantLimits,
)
from workerd.core.errors import CatalogError, quoted, unknown
from workerd.core.ids import NAME
from workerd.core.pools import Runner, discovers, pool_of, route_of, runner_of
from workerd.core.request import MAX_KEY, Rejection, Request, decode
from workerd.core.steps import GATHER_QUEUE, GATHER_TASK
from workerd.core.validate import Validator
from workerd.core.verbs import VERB_QUEUE, VERBS

_RESERVED = frozenset(
    {CALLBACK_TASK, CALLBACK_QUEUE, GATHER_TASK, GATHER_QUEUE, VERB_QUEUE, *VERBS}
)
_PLACES = re.compile(rb"^(?:spool|state|store|user|host): .*", re.MULTILINE)
_SHORTEST_LEASE = 6
_SECTIONS = ("pools", "queues", "tasks", "schedules")
_INCLUDED = (*_SECTIONS, "notify")
_KINDS = ("call", "command", "builtin")
_CALLBACK = Task(
    builtin="callback",  # not for catalogs to name
    queue=CALLBACK_QUEUE,
    timeout=60,
    retries=17,  # over about a day
    backoff=2,
    max_backoff=6 * 3600,
    concurrency=500,
)
_CALLBACKS = Queue(per_tenant=TenantLimits(slots=100))  # each server is a tenant


class Loader:
    """Reads `file`. With `discover:`, the catalog is complete only after `add_discovered`."""

    def __init__(
        self, file: str, lenient: bool = False, places_only: bool = False, as_caller: bool = False
    ) -> None:
        """`lenient` passes over mistakes, as long as the folders and the store are sure.

        `places_only` reads just the lines that name those, from a file that may not even parse.
        `as_caller` is for a process that opens no store, and may lack the daemon's variables.
        """
        folder = os.path.dirname(file)
        self._builder = Builder(folder)
        self._versions: dict[str, str] = {}
        self.catalog = catalog = self._read(file, _PLACES if places_only else None)
        catalog.file, catalog.folder = file, folder
        if catalog.spool:
            catalog.spool = os.path.join(folder, catalog.spool)
        catalog.state = os.path.join(folder, catalog.state)
        catalog.path = catalog.path or [folder]
        catalog.host = catalog.host or os.uname().nodename
        for pattern in catalog.include:
            self._include(pattern)
        self._builder.file = file
        if any(pool.user for pool in (catalog.pool, *catalog.pools.values())):
            catalog.files = self._versions
        if not places_only:
            self._check_settings()
        catalog.queues = {DEFAULT_QUEUE: Queue(), **catalog.queues, CALLBACK_QUEUE: _CALLBACKS}
        if catalog.defaults.stated:
            for name, task in catalog.tasks.items():
                catalog.tasks[name] = with_defaults(task, catalog.defaults)
        catalog.tasks[CALLBACK_TASK] = _CALLBACK
        needed = {"", "spool", "state"} if as_caller else {"", "spool", "state", "store"}
        is_lenient = lenient or (as_caller and self._builder.lacks_variables)
        if not is_lenient or self._builder.faulty & needed:
            self._check_tasks(complete=not discovers(catalog))
        self._written_tasks = dict(catalog.tasks)
        self._assign_lanes()

    def before_discovery(self) -> "Loader":
        """A copy, to which what the code declares can be added anew."""
        other = copy.copy(self)
        other.catalog = msgspec.structs.replace(self.catalog, tasks=dict(self._written_tasks))
        other._builder = Builder(self.catalog.folder)
        other._builder.places = dict(self._builder.places)
        return other

    def _assign_lanes(self) -> None:
        routes = {name: route_of(name, task) for name, task in self.catalog.tasks.items()}
        self.catalog.lanes = {name: route for name, route in routes.items() if route}

    def _read(self, file: str, only: re.Pattern[bytes] | None = None) -> Catalog:
        self._builder.file = file
        with contextlib.suppress(OSError):  # reading it says what is wrong
            status = os.stat(file)
            self._versions[file] = f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
        root = compose(file, only)
        catalog: Catalog = Catalog() if root is None else self._builder.build(root, Catalog, "")
        return catalog

    def _include(self, pattern: str) -> None:
        import glob

        builder = self._builder
        for file in sorted(glob.glob(pattern)) if glob.has_magic(pattern) else [pattern]:
            before = dict(builder.places)
            try:
                part = self._read(file)
            except CatalogError as error:
                builder.places = before
                builder.complain("include", str(error))
                continue
            for name in Catalog.__struct_fields__:
                if name not in _INCLUDED and builder.places.get(name) != before.get(name):
                    builder.complain(name, f"an included file holds only {', '.join(_INCLUDED)}")
            if part.notify:
                self._include_notify(part.notify, before)
            for section in _SECTIONS:
                for name in getattr(part, section).keys() & getattr(self.catalog, section).keys():
                    key = f"{section}.{name}"
                    builder.complain(key, f"it is also defined at {before[key]}; remove one")
                getattr(self.catalog, section).update(getattr(part, section))

    def _include_notify(self, part: Notify, places_before: dict[str, str]) -> None:
        """Key by key, so that an imported crontab can add its MAILTO."""
        whole = self.catalog.notify = self.catalog.notify or part
        for name in part.stated.copy():
            if name not in whole.stated:
                whole.stated.append(name)
                setattr(whole, name, getattr(part, name))
            elif getattr(whole, name) != getattr(part, name):
                key = f"notify.{name}"
                self._builder.complain(key, f"it is also set at {places_before[key]}; remove one")

    def _check_settings(self) -> None:
        catalog, complain = self.catalog, self._builder.complain
        if not ({"tasks", "discover", "include", "pools"} & self._builder.places.keys()):
            complain("", "it has no `tasks:`; `workerd init` writes an example")
        for section in _SECTIONS:
            for name in getattr(catalog, section):
                if not NAME.fullmatch(name) or name in _RESERVED:
                    complain(f"{section}.{name}", "use a name of letters, digits and . _ : -")
        self._check_pool("pool", catalog.pool)
        for name, pool in catalog.pools.items():
            self._check_pool(f"pools.{name}", pool)
        for key in OWN_KEYS.intersection(catalog.defaults.stated):
            complain(f"defaults.{key}", "it cannot be a default; state it on each task")
        if catalog.limits.nesting > 400:
            complain("limits.nesting", "it can be 400 at most")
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
            if name not in self.catalog.queues and name != DEFAULT_QUEUE:
                complain(f"{key}.queues", unknown("queue", name, self.catalog.queues))
        self._check_env(f"{key}.env", pool.env)

    def _check_env(self, key: str, env: dict[str, str]) -> None:
        for name in env:
            if not re.fullmatch(r"[^=:\s\0]+", name):
                problem = f"{quoted(name)} is not a variable's name; write `NAME: value`"
                self._builder.complain(key, problem)

    def add_discovered(
        self, found: dict[str, dict[str, dict[str, Any]]], complete: bool = True
    ) -> None:
        """Add the tasks that each pool's code declares. What the catalog states about one wins.

        Without `complete`, some code could not be imported, and its tasks are still unknown.
        """
        pools: dict[str, str] = {}  # by task
        for pool, tasks in found.items():
            for name, options in tasks.items():
                self._add_discovered_task(name, {**options, "pool": pool})
                if pools.setdefault(name, pool) != pool:
                    problem = f"the pools {pools[name]} and {pool} both discover it"
                    self._builder.complain(f"tasks.{name}", f"{problem}; give it a `pool`")
        self._builder.file = self.catalog.file
        if not complete:
            self._add_stand_ins()
        if pools or discovers(self.catalog):
            self._check_tasks(complete)
        self._assign_lanes()

    def _add_discovered_task(self, name: str, options: dict[str, Any]) -> None:
        builder, key = self._builder, f"tasks.{name}"
        builder.file = builder.places[key] = options.pop("place")
        node = yaml.representer.SafeRepresenter().represent_data(options)
        task = builder.build(node, Task, key)
        if not NAME.fullmatch(name):
            builder.complain(key, "use a name of letters, digits and . _ : -")
        if task is not INVALID:
            entry = self._written_tasks.get(name, Task())
            if self.catalog.pools.get(task.pool, self.catalog.pool).user:
                self._check_declared_by_another_user(key, task)
            stated = {field: getattr(entry, field) for field in entry.stated}
            task = msgspec.structs.replace(task, stated=task.stated + entry.stated, **stated)
            if not name.startswith(HOOK_TASK):  # which is workerd's own
                task = with_defaults(task, self.catalog.defaults)
            self.catalog.tasks[name] = task

    def _check_declared_by_another_user(self, key: str, task: Task) -> None:
        """Code that is not the catalog's must not gain what only the catalog may grant."""
        if task.builtin:
            self._builder.complain(key, "only the catalog can name a built-in")
        handler = self._written_tasks.get(task.on_failure)
        if handler and not handler.submit:
            problem = f'"{task.on_failure}" has `submit: false`, so only the catalog can name it'
            self._builder.complain(f"{key}.on_failure", problem)

    def _add_stand_ins(self) -> None:
        """So that ticks and `on_failure` still make their jobs, which then wait for the code."""
        catalog = self.catalog
        names = [task.on_failure for task in catalog.tasks.values()]
        names += [str(schedule.job.get("task", "")) for schedule in catalog.schedules.values()]
        for name in filter(None, names):
            catalog.tasks.setdefault(name, with_defaults(Task(), catalog.defaults))

    def _check_tasks(self, complete: bool) -> None:
        for name, task in self.catalog.tasks.items():
            self._check_task(f"tasks.{name}", task, complete)
        if self.catalog.schedules:
            self._check_schedules(complete)
        self._builder.finish()

    def _check_task(self, key: str, task: Task, complete: bool) -> None:
        catalog, builder = self.catalog, self._builder
        complain = builder.complain
        kinds = [
            kind for kind in _KINDS if getattr(task, kind) or f"{key}.{kind}" in builder.faulty
        ]
        if len(kinds) > 1 or (complete and not kinds and key not in builder.faulty):
            complain(key, "it needs exactly one of call, command and builtin")
        if self._is_foreign(task):
            self._check_for_worker(key, task)
        elif task.call and ("\\" in task.call or "::" in task.call):
            complain(f"{key}.call", "a PHP class needs a pool with `worker: [php, worker.php]`")
        elif task.call and not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", task.call):
            example = ":".join(task.call.rsplit(".", 1)) if "." in task.call else "tasks:resize"
            complain(f"{key}.call", f"write MODULE:NAME, such as {example}")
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
        if task.queue not in catalog.queues:
            complain(
                f"{key}.queue",
                unknown("queue", task.queue, catalog.queues.keys() - {CALLBACK_QUEUE}),
            )
        if task.pool != DEFAULT_POOL and pool_of(task) != task.pool:
            complain(f"{key}.pool", "it has no effect here: workerd runs this built-in itself")
        elif task.pool != DEFAULT_POOL and task.pool not in catalog.pools:
            complain(f"{key}.pool", unknown("pool", task.pool, [DEFAULT_POOL, *catalog.pools]))
        if task.concurrency > 1 and task.command:
            complain(f"{key}.concurrency", "only an async task can share a worker")
        if complete and task.on_failure and task.on_failure not in catalog.tasks:
            complain(f"{key}.on_failure", unknown("task", task.on_failure, catalog.tasks))
        if catalog.tasks.get(task.on_failure, Task()).builtin == "multi":
            complain(f"{key}.on_failure", "it cannot be a multi task; name one that does the work")
        if "retry_on" in task.stated and (task.command or task.builtin or self._is_foreign(task)):
            complain(f"{key}.retry_on", "it has no effect here: only Python tasks raise exceptions")
        if task.mail and not catalog.notify:
            complain(f"{key}.mail", "it has no effect without `notify:` in the catalog")
        if task.interpreters and task.builtin != "script":
            complain(f"{key}.interpreters", "it has no effect here: only `script` runs files")
        if task.roots and not task.builtin and kinds:
            complain(f"{key}.roots", "it has no effect here: only built-ins check their paths")
        if task.result == "none" and kinds and not (task.command or task.builtin == "script"):
            complain(f"{key}.result", "it has no effect here: only a command or script has stdout")
        if task.builtin == "multi" and task.retries:
            complain(f"{key}.retries", "it has no effect on multi; set it on the children's tasks")
        if task.builtin == "multi" and task.args and complete:
            request = Request(key.removeprefix("tasks."))
            job = Validator(catalog, trusted=True).job(request, "", "", 0)
            if isinstance(job, Rejection):
                complain(key, job.reason)
        self._check_env(f"{key}.env", task.env)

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
        pool = self.catalog.pools.get(task.pool, self.catalog.pool)
        return bool(pool.worker) and pool_of(task) == task.pool

    def _check_schedules(self, complete: bool) -> None:
        from workerd.core.schedules import check_schedule

        builder, validator = self._builder, Validator(self.catalog, trusted=True)
        for name, schedule in self.catalog.schedules.items():
            key = f"schedules.{name}"
            if not builder.faulty & {key, f"{key}.cron", f"{key}.every"}:
                for field, problem in check_schedule(schedule, self.catalog):
                    builder.complain(f"{key}.{field}".rstrip("."), problem)
            job: object = decode(msgspec.json.encode(schedule.job))
            if isinstance(job, Request) and complete:
                job = validator.job(job, name, name, time.time())
            if isinstance(job, Rejection) and key not in builder.faulty:
                builder.complain(key, job.reason)


def load_catalog(file: str) -> Catalog:
    return Loader(file).catalog
