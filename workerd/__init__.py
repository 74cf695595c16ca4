"""workerd's public Python names. Each loads on first use, so this import costs almost nothing."""

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from workerd.client import Client as Client
    from workerd.client import Handle as Handle
    from workerd.client import InvalidJob as InvalidJob
    from workerd.client import JobFailed as JobFailed
    from workerd.client import Rejected as Rejected
    from workerd.client import Unreachable as Unreachable
    from workerd.client import configure as configure
    from workerd.context import Fail as Fail
    from workerd.context import Retry as Retry
    from workerd.context import current_job as current_job
    from workerd.core.errors import WorkerdError as WorkerdError
    from workerd.declare import task as task
    from workerd.hooks import around_job as around_job
    from workerd.hooks import on_submit as on_submit
    from workerd.hooks import on_worker_exit as on_worker_exit
    from workerd.hooks import on_worker_start as on_worker_start

_HOMES = {
    "Client": "client",
    "Fail": "context",
    "Handle": "client",
    "InvalidJob": "client",
    "JobFailed": "client",
    "Rejected": "client",
    "Retry": "context",
    "Unreachable": "client",
    "WorkerdError": "core.errors",
    "around_job": "hooks",
    "configure": "client",
    "current_job": "context",
    "on_submit": "hooks",
    "on_worker_exit": "hooks",
    "on_worker_start": "hooks",
    "task": "declare",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'workerd' has no attribute {name!r}")
        from importlib import import_module

        value = globals()[name] = getattr(import_module(f"workerd.{_HOMES[name]}"), name)
        return value
