"""`client.schedules`: make, change and remove schedules at run time."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING, Any

from workerd.api import transactions
from workerd.api.client.handle import Handle, send_verb

if TYPE_CHECKING:
    from workerd.api.client.route import Route


class Schedules:
    """Each method gives the handle of its verb, whose `result()` raises if that was refused."""

    def __init__(self, route: Route) -> None:
        self._route = route

    def put(self, name: str, /, **keys: Any) -> Handle[None]:
        """`keys` are those of a schedule in the catalog: `task`, `args`, `cron` and so on."""
        args = {key: _as_json(value) for key, value in keys.items()}
        args["task"] = getattr(keys.get("task"), "name", keys.get("task"))  # a declared task
        return send_verb(self._route, "workerd.put_schedule", args | {"name": name})

    def delete(self, name: str) -> Handle[None]:
        return send_verb(self._route, "workerd.delete_schedule", {"name": name})

    async def aput(self, name: str, /, **keys: Any) -> Handle[None]:
        async with transactions.carried():
            return await self._route.call(lambda: self.put(name, **keys))

    async def adelete(self, name: str) -> Handle[None]:
        async with transactions.carried():
            return await self._route.call(lambda: self.delete(name))


def _as_json(value: object) -> object:
    return value.total_seconds() if isinstance(value, timedelta) else value
