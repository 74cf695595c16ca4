"""The catalog's `defaults`: settings for every task that does not state them."""

from msgspec.structs import replace

from workerd.core.catalog import Task

# These say what a task is and where it runs, so they are no matter of policy.
OWN_KEYS = frozenset(
    {"call", "command", "builtin", "args", "pool", "env", "cwd", "roots", "result", "concurrency"}
)
_NOT_FOR_MULTI = ("retries", "retry_on")  # its children are retried, each by its own task


def with_defaults(task: Task, defaults: Task) -> Task:
    keys = [key for key in defaults.stated if key not in task.stated and key not in OWN_KEYS]
    if task.builtin == "multi":
        keys = [key for key in keys if key not in _NOT_FOR_MULTI]
    return replace(task, defaulted=keys, **{key: getattr(defaults, key) for key in keys})
