"""workerd for Django. `workerd.django.Backend` is the backend for Django's tasks."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name != "Backend":  # loaded on use, since workers also serve a Django with no tasks
        raise AttributeError(f"module 'workerd.django' has no attribute {name!r}")
    from workerd.django.backend import Backend

    return Backend
