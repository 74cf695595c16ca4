"""A job whose argument each runner must make into a pydantic model, as its annotation asks."""

from datetime import datetime
from decimal import Decimal
from uuid import UUID

import job
from pydantic import BaseModel


class Order(BaseModel):
    id: UUID
    placed: datetime
    prices: list[Decimal]


def run(n: int, order: Order) -> None:
    if isinstance(order.placed, datetime):
        job.run(n)
