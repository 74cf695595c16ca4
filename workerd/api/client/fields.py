"""The job fields as keyword arguments, for type checkers."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import TypedDict
from uuid import UUID

from workerd.api.client.handle import Handle


class Fields(TypedDict, total=False):
    id: str | int | None
    reply: bool | None
    queue: str | None
    priority: int | None
    delay: float | str | timedelta | None
    run_at: float | str | datetime | None
    expires_in: float | str | timedelta | None
    expires_at: float | str | datetime | None
    unique: str | int | UUID | None
    replace: bool | None
    revision: str | int | None
    lock: str | int | UUID | None
    tenant: str | int | UUID | None
    after: str | Handle | Iterable[str | Handle] | None
    callback: str | dict[str, str] | None
    meta: dict[str, str] | None
