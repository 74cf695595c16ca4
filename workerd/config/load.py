"""Load a catalog with its includes, and add the tasks that its code declares."""

import contextlib
import copy
import os
import re
from typing import Any

import msgspec
import yaml

from workerd.config.checks import BAD_NAME, SECTIONS, Checks
from workerd.config.defaults import with_defaults
from workerd.config.nodes import INVALID, Builder
from workerd.config.yaml_file import compose
from workerd.core.catalog import (
    CALLBACK_QUEUE,
    CALLBACK_TASK,
    DEFAULT_QUEUE,
    HOOK_TASK,
    Catalog,
    Notify,
    Queue,
    Task,
    TenantLimits,
)
from workerd.core.errors import CatalogError
from workerd.core.ids import NAME
from workerd.core.pools import discovers, route_of

_PLACES = re.compile(rb"^(?:spool|state|store|user|host): .*", re.MULTILINE)
_INCLUDED = (*SECTIONS, "notify")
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
            Checks(catalog, self._builder).settings()
        catalog.queues = {DEFAULT_QUEUE: Queue(), **catalog.queues, CALLBACK_QUEUE: _CALLBACKS}
        if catalog.defaults.stated:
            for name, task in catalog.tasks.items():
                catalog.tasks[name] = with_defaults(task, catalog.defaults)
        catalog.tasks[CALLBACK_TASK] = _CALLBACK
        needed = {"", "spool", "state"} if as_caller else {"", "spool", "state", "store"}
        is_lenient = lenient or (as_caller and self._builder.lacks_variables)
        if not is_lenient or self._builder.faulty & needed:
            Checks(catalog, self._builder).tasks(complete=not discovers(catalog))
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
            for section in SECTIONS:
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
            self._add_tasks_without_code()
        if pools or discovers(self.catalog):
            Checks(self.catalog, self._builder).tasks(complete)
        self._assign_lanes()

    def _add_discovered_task(self, name: str, options: dict[str, Any]) -> None:
        builder, key = self._builder, f"tasks.{name}"
        builder.file = builder.places[key] = options.pop("place")
        node = yaml.representer.SafeRepresenter().represent_data(options)
        task = builder.build(node, Task, key)
        if not NAME.fullmatch(name):
            builder.complain(key, BAD_NAME)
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

    def _add_tasks_without_code(self) -> None:
        """So that ticks and `on_failure` still make their jobs, which then wait for the code."""
        catalog = self.catalog
        names = [task.on_failure for task in catalog.tasks.values()]
        names += [str(schedule.job.get("task", "")) for schedule in catalog.schedules.values()]
        for name in filter(None, names):
            catalog.tasks.setdefault(name, with_defaults(Task(), catalog.defaults))


def load_catalog(file: str) -> Catalog:
    return Loader(file).catalog
