"""Which pools a catalog has, and which workers each task needs."""

from enum import StrEnum
from typing import Literal, TypedDict

from msgspec.structs import replace

from workerd.core.catalog import (
    DEFAULT_POOL,
    HOOK_TASK,
    OWN_POOL,
    Catalog,
    Pool,
    Task,
)

_FROM_THE_DEFAULT_POOL = ("idle_timeout", "stop_timeout", "start_timeout", "queues")


class Runner(StrEnum):
    """How a worker runs its jobs."""

    PLAIN = "plain"  # Python, one at a time
    ASYNC = "async"  # Python, many in one event loop
    COMMAND = "command"  # programs, from a process that has not imported the app


Program = Literal["template", "trial"]  # the modules of `worker/` that a pool's processes start as


class Options(TypedDict, total=False):
    """The part of such a process's setup that does not come from the catalog."""

    marker: bytes
    only_load: bool
    preload: bool
    is_first: bool


def pools_of(catalog: Catalog) -> dict[str, Pool]:
    """Every pool, with all that it inherits filled in."""
    default = catalog.pool
    written = {DEFAULT_POOL: replace(default, discover=[*catalog.discover, *default.discover])}
    for name, pool in catalog.pools.items():
        unstated = [key for key in _FROM_THE_DEFAULT_POOL if key not in pool.stated]
        written[name] = replace(pool, **{key: getattr(default, key) for key in unstated})
    pools = {name: _with_the_catalogs(catalog, name, pool) for name, pool in written.items()}
    own = pools[DEFAULT_POOL]
    if own.user:  # so its secrets are not for the daemon's user
        own = replace(own, user="", env=catalog.env, env_file=[])
    pools[OWN_POOL] = replace(
        own,
        worker=[],
        preload=False,
        path=[],
        cwd=catalog.folder,
        virtualenv="",
        discover=[],
    )
    return pools


def _with_the_catalogs(catalog: Catalog, name: str, pool: Pool) -> Pool:
    """The catalog's secrets are not for another user, and the app's code is not for root."""
    pool = replace(pool, cwd=pool.cwd or catalog.folder)
    is_default = name == DEFAULT_POOL
    if is_default or not pool.user:
        pool.env_file = pool.env_file or catalog.env_file
        pool.pass_env = catalog.pass_env
    if is_default or pool.user not in ("root", "0"):
        pool.env = catalog.env | pool.env  # in which PYTHONPATH or PATH may lead to that code
        pool.path = pool.path or catalog.path
        pool.virtualenv = pool.virtualenv or catalog.virtualenv
    pool.path = pool.path or [catalog.folder]
    return pool


def discovers(catalog: Catalog) -> bool:
    """Whether some tasks are known only once code has been imported."""
    return any(pool.discover for pool in pools_of(catalog).values())


def pool_of(task: Task) -> str | None:
    """None for a multi task, which the store runs. A script is the app's code, not workerd's."""
    if task.builtin == "multi":
        return None
    return task.pool if task.builtin in ("", "script") else OWN_POOL


def hook_task(pool: str) -> str:
    """The task that a pool declares if its code has `on_failure` hooks."""
    return HOOK_TASK if pool == DEFAULT_POOL else f"{HOOK_TASK}.{pool}"


def runner_of(task: Task) -> Runner:
    script = str(task.args.get("path", ".py")) if task.builtin == "script" else ".py"
    if task.command or not script.lower().endswith(".py"):
        return Runner.COMMAND
    return Runner.ASYNC if task.concurrency > 1 else Runner.PLAIN


def pool_route(pool: str) -> str:
    """The name for a pool's workers that run one job at a time. No task can have it."""
    return "" if pool == DEFAULT_POOL else f"/{pool}"


def route_of(name: str, task: Task) -> str:
    """The name for the workers that a task's jobs compete for."""
    if runner_of(task) is Runner.ASYNC:
        return name
    return pool_route(pool_of(task) or DEFAULT_POOL)


def alone(task: str) -> str:
    """The name that a job of an async task goes by once it may share no worker."""
    return f"{task}/alone"


def with_pool_name(name: str, problem: str) -> str:
    return problem if name == DEFAULT_POOL else f"{name}: {problem}"
