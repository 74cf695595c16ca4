"""The catalog's `defaults`: settings for every task that does not state them."""

from msgspec.structs import replace

from workerd.core.catalog import Task

# These say what a task is and where it runs, so they are no matter of policy.
OWN_KEYS = frozenset(
    {"call", "command", "builtin", "args", "pool", "env", "cwd", "roots", "result", "concurrency"}
)


def with_defaults(task: Task, defaults: Task) -> Task:
    keys = [key for key in defaults.stated if key not in task.stated and key not in OWN_KEYS]
    if task.builtin == "multi":  # its children are retried, each by its own task
        keys = [key for key in keys if key != "retries"]
    if task.command or task.builtin:  # which raise none of the app's exceptions
        keys = [key for key in keys if key != "retry_on"]
    return replace(task, defaulted=keys, **{key: getattr(defaults, key) for key in keys})
