"""What the pools can run now, in the terms that a claim goes by."""

from workerd.core.attempt import Ticket
from workerd.core.catalog import CALLBACK_QUEUE, Catalog
from workerd.core.pools import Runner, alone, pool_route
from workerd.master.pools.pool import Pool
from workerd.master.pools.pools import Pools
from workerd.scheduling.demand import Route


class Routes:
    """Never changed once made, since the writer's thread reads it."""

    def __init__(self, pools: Pools, catalog: Catalog) -> None:
        self.by_name: dict[str, Route] = {}
        self.by_task: dict[str, str] = {}
        self.pools: dict[str, Pool] = {}  # by route
        for pool in pools.by_name.values():
            if pool.load.code:
                queues = pool.load.code.settings.queues if catalog.store else []
                self._add(pool, catalog, (*queues, CALLBACK_QUEUE) if queues else ())

    def _add(self, pool: Pool, catalog: Catalog, queues: tuple[str, ...]) -> None:
        own = pool_route(pool.name)
        for name, role in pool.served().items():
            task = catalog.tasks[name]
            if catalog.store and task.hosts and catalog.host not in task.hosts:
                continue
            self.by_name[own] = Route(pool.size, False, queues)
            self.pools[own] = pool
            self.by_task[name] = self.by_task[alone(name)] = own
            if role.runner is Runner.ASYNC:
                self.by_name[name] = Route(pool.size * task.concurrency, True, queues)
                self.pools[name] = pool
                self.by_task[name] = name

    def lacks(self, ticket: Ticket) -> bool:
        """Whether the route that it was claimed for is no longer its task's."""
        name = ticket.task if ticket.shares else alone(ticket.task)
        return self.by_task.get(name) != ticket.route
