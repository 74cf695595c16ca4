"""Which of an app's classes were written to be run as tasks."""

import inspect
import re
import sys
from abc import ABCMeta
from pathlib import PurePath
from types import FunctionType

_BETWEEN_WORDS = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_INSTALLED = {"site-packages", "dist-packages"}


def task_name(class_name: str) -> str | None:
    """`SendMailTask` is `send_mail`."""
    if class_name.startswith("_") or not class_name.endswith("Task"):
        return None
    return _BETWEEN_WORDS.sub("_", class_name.removesuffix("Task")).lower() or None


def run_method(kind: type, packages: set[str]) -> str | None:
    """The method that runs a job, or None if the class has another purpose.

    `packages` are the top-level ones of the app, which may itself be installed.
    """
    method = next((name for name in ("run", "__call__") if name in dir(kind)), None)
    if not method or inspect.isabstract(kind) or vars(kind).get("_is_protocol"):
        return None
    for base in kind.__mro__:
        if _is_foreign(base, packages) and _claims_subclasses(base, method):
            return None
    needs_instance = isinstance(inspect.getattr_static(kind, method), FunctionType)
    if needs_instance and _needs_arguments(kind):
        return None
    return method


def _is_foreign(base: type, packages: set[str]) -> bool:
    package = base.__module__.partition(".")[0]
    if package in packages:
        return False
    if package in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(base.__module__), "__file__", None) or ""
    return not _INSTALLED.isdisjoint(PurePath(file).parts)


def _claims_subclasses(base: type, method: str) -> bool:
    """A framework's class does, unlike a mixin or an interface.

    Either it runs them itself, as a thread or a Celery task does, or its metaclass makes them
    something else, such as models.
    """
    own = vars(base).get(method)
    if own is not None and not getattr(own, "__isabstractmethod__", False):
        return True
    metaclass = type(base)
    return metaclass not in (type, ABCMeta) and metaclass.__module__ != "typing"


def _needs_arguments(kind: type) -> bool:
    try:
        inspect.signature(kind).bind()
    except TypeError:
        return True
    except ValueError:  # a class written in C may have no signature
        pass
    return False
