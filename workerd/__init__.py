"""workerd's public Python names. Each loads on first use, so this import costs almost nothing."""

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from workerd.api.client import Client as Client
    from workerd.api.client import Handle as Handle
    from workerd.api.client import InvalidJob as InvalidJob
    from workerd.api.client import JobFailed as JobFailed
    from workerd.api.client import Rejected as Rejected
    from workerd.api.client import ResultOmitted as ResultOmitted
    from workerd.api.client import Unreachable as Unreachable
    from workerd.api.client import configure as configure
    from workerd.api.client.fields import Fields as Fields
    from workerd.api.context import Fail as Fail
    from workerd.api.context import Retry as Retry
    from workerd.api.context import RunningJob as RunningJob
    from workerd.api.context import Snooze as Snooze
    from workerd.api.context import current_job as current_job
    from workerd.api.declare import Options as Options
    from workerd.api.declare import Task as Task
    from workerd.api.declare import task as task
    from workerd.api.hooks import around_job as around_job
    from workerd.api.hooks import on_failure as on_failure
    from workerd.api.hooks import on_submit as on_submit
    from workerd.api.hooks import on_worker_exit as on_worker_exit
    from workerd.api.hooks import on_worker_start as on_worker_start
    from workerd.api.names import use_full_names as use_full_names
    from workerd.core.errors import WorkerdError as WorkerdError

_HOMES = {
    "Client": "api.client",
    "Fail": "api.context",
    "Fields": "api.client.fields",
    "Handle": "api.client",
    "InvalidJob": "api.client",
    "JobFailed": "api.client",
    "Options": "api.declare",
    "Rejected": "api.client",
    "ResultOmitted": "api.client",
    "Retry": "api.context",
    "RunningJob": "api.context",
    "Snooze": "api.context",
    "Task": "api.declare",
    "Unreachable": "api.client",
    "WorkerdError": "core.errors",
    "around_job": "api.hooks",
    "configure": "api.client",
    "current_job": "api.context",
    "on_failure": "api.hooks",
    "on_submit": "api.hooks",
    "on_worker_exit": "api.hooks",
    "on_worker_start": "api.hooks",
    "task": "api.declare",
    "use_full_names": "api.names",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'workerd' has no attribute {name!r}")
        from importlib import import_module

        value = globals()[name] = getattr(import_module(f"workerd.{_HOMES[name]}"), name)
        return value
