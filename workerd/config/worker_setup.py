"""All that a pool's processes are told. It has nothing of another pool's, nor the store's URL."""

import glob
import os
from typing import Any, get_args

import msgspec
from msgspec.structs import replace

from workerd.config.defaults import with_defaults
from workerd.core import long_numbers
from workerd.core.catalog import CALLBACK_QUEUE, DEFAULT_POOL, OWN_POOL, Catalog, Pool, Task
from workerd.core.errors import CatalogError
from workerd.core.jsontext import encode
from workerd.core.pools import Program, hook_task, pool_of, pools_of, runner_of
from workerd.protocol.launch import python_command

_OLDEST_PYTHON = 11
_SHARED_KEYS = ("file", "folder", "spool", "state", "limits", "outbound")


def worker_setup(catalog: Catalog, name: str) -> dict[str, Any]:
    """Symlinks are resolved now, so that a flipped `current` reaches no worker before a reload."""
    pools = pools_of(catalog)
    pool = pools[name]
    tasks = {key: task for key, task in catalog.tasks.items() if _may_run(name, pool, task)}
    # A task that the default pool's modules declare can be moved to another pool by its entry.
    uses_default_modules = (
        not pool.discover
        and pool.worker == catalog.pool.worker
        and any(map(_lacks_code, tasks.values()))
    )
    section = "pool" if name == DEFAULT_POOL else f"pools.{name}"
    return {
        **{key: msgspec.to_builtins(getattr(catalog, key)) for key in _SHARED_KEYS},
        "release_folder": os.path.realpath(catalog.folder),
        "cwd": os.path.realpath(pool.cwd),
        "path": [os.path.realpath(folder) for folder in pool.path],
        "runs_app": name != OWN_POOL,
        "discover": pools[DEFAULT_POOL].discover if uses_default_modules else pool.discover,
        "takes_unlisted": not uses_default_modules,
        "worker": pool.worker,
        "worker_place": f"{catalog.file}: {section}.worker",
        "max_jobs": pool.max_jobs,
        "max_memory": min(filter(None, [pool.max_memory, pool.memory_limit]), default=None),
        "memory_limit": pool.memory_limit,
        "umask": pool.umask,
        "nice": pool.nice,
        "tasks": {key: _settings(task) for key, task in tasks.items()},
        "tasks_of_others": list(catalog.tasks.keys() - tasks.keys()),
        "hook_task": [hook_task(name), CALLBACK_QUEUE],
        "blank_task": _settings(with_defaults(Task(), catalog.defaults)),
    }


def _lacks_code(task: Task) -> bool:
    return not (task.call or task.command or task.builtin)


def _may_run(name: str, pool: Pool, task: Task) -> bool:
    if _lacks_code(task) and "pool" not in task.stated:  # it goes to the pool that discovers it
        return bool(pool.discover)
    return pool_of(task) == name


def _settings(task: Task) -> dict[str, Any]:
    """Marshal knows only plain floats, so `args` with a long number also go as JSON."""
    exact_args = encode(task.args) if long_numbers.are_in(task.args) else ""
    cwd = task.cwd and os.path.realpath(task.cwd)
    plain = msgspec.to_builtins(replace(task, cwd=cwd, args=long_numbers.rounded(task.args)))
    return {**plain, "runner": str(runner_of(task)), "exact_args": exact_args}


def worker_commands(catalog: Catalog, name: str) -> dict[str, list[str]]:
    """For each program that a pool's processes start as."""
    programs = get_args(Program)
    return {each: worker_command(catalog, name, f"workerd.worker.{each}") for each in programs}


def worker_command(catalog: Catalog, name: str, module: str) -> list[str]:
    """The command that runs `module` on the pool's Python."""
    virtualenv = pools_of(catalog)[name].virtualenv
    if not virtualenv:
        return python_command(module, ignore_environment=name == OWN_POOL)
    folder = os.path.realpath(virtualenv)
    key = "virtualenv" if name == DEFAULT_POOL else f"pools.{name}.virtualenv"
    for library in glob.glob(f"{glob.escape(folder)}/lib/python3.*/site-packages"):
        version = library.split("/")[-2]
        minor = version.removeprefix("python3.")
        is_link = os.path.islink(os.path.dirname(library))  # conda links 3.1 to the real one
        if minor.isdigit() and int(minor) < _OLDEST_PYTHON and not is_link:
            raise CatalogError(
                f"{catalog.file}: {key}: {folder} was made for {version}; "
                f"make it again with python3.{_OLDEST_PYTHON} or newer"
            )
    if not os.access(f"{folder}/bin/python", os.X_OK):
        raise CatalogError(
            f"{catalog.file}: {key}: {folder} is not a virtual environment: "
            "it has no bin/python that can be run"
        )
    return python_command(module, f"{folder}/bin/python")
