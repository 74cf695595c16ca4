"""How `workerd submit` starts a task with `submit: false`: as an operator's action."""

import json

from workerd.api.client.batch import Batch
from workerd.api.client.route import Route
from workerd.core.catalog import Catalog
from workerd.core.errors import UsageError
from workerd.operate import act


class OperatorRoute(Route):
    longest_pause = 0.2

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def send(self, batch: Batch) -> Route:
        if reasons := act(self._catalog, "start", jobs=batch.lines):
            raise UsageError("\n".join(reasons))
        return self

    def record(self, id: str) -> dict[str, object] | None:
        text = act(self._catalog, "record", id=id)
        return json.loads(text) if text else None
