"""How much work a host asks for.

It holds only what its workers can start within a short horizon. Everything else stays in the
store, where priority, fairness, pauses and other hosts can still have their say.

Work is measured in workers. A job that lasts for the whole horizon, or may do so, weighs 1, and a
shorter one weighs its share of the horizon.
"""

from msgspec import Struct

HORIZON = 0.1
LINE = 0.016  # the seconds of work that a worker is given at once
LEAST_FOR_A_QUEUE = 0.01  # of a route's room, which bounds how many queues a host holds jobs of
_LEAST_IF_MARKED = 1 / 4  # the weight of a job that is stored as running before it starts
MOST_BYTES = 16 << 20  # once a host holds so much, a job with large arguments waits
ROUNDING = 1e-6  # of sums of weights
_SHORTER_THAN_A_COMMIT = 0.0005
_SECONDS_PER_BYTE = 5e-9  # makes large arguments count, which bounds the memory that they take

Kind = tuple[str, str]  # a task and a queue: one task's jobs may take longer in another queue


class Route(Struct, frozen=True):
    """Workers that jobs compete for: a pool's, or the places that it has for one async task."""

    size: int
    shares_workers: bool = False
    queues: tuple[str, ...] = ()  # the only ones that it serves, if any


class Holding(Struct, gc=False):
    """The jobs of one queue that the host holds for one route."""

    route: str
    queue: str
    weight: float
    draining: float = 0.0  # the part of it on workers that no longer count toward the size
    unsent: int = 0  # jobs that no worker has been given


class Demand(Struct):
    routes: dict[str, Route]
    route_by_task: dict[str, str]  # of the tasks that can run here now
    costs: dict[Kind, float] = {}  # the seconds that an attempt is expected to take
    holdings: list[Holding] = []
    knows_all_tasks: bool = True  # false while some code that declares tasks cannot be imported
    streaks: dict[Kind, int] = {}  # the successes since an attempt ended otherwise
    bytes_held: int = 0  # of the large arguments of jobs that have not started
    cost_of_new_kind: float = HORIZON
    made_at: float = 0.0  # by the monotonic clock
    returning: frozenset[str] = frozenset()  # queues whose first jobs are not yet back in the store

    def cost_of(self, task: str, queue: str) -> float:
        return self.costs.get((task, queue), self.cost_of_new_kind)

    def weight_if_marked(self, task: str, queue: str) -> float:
        """Of a job that is stored as running when it is claimed, so that it never starts twice.

        The host's death fails all that it holds of these. So it holds one for each worker, or a
        few if their task has shown that the commits would take longer than the jobs.
        """
        is_instant = self.costs.get((task, queue), HORIZON) < _SHORTER_THAN_A_COMMIT
        return _LEAST_IF_MARKED if is_instant else 1.0

    def room(self) -> dict[str, float]:
        """By route, the weight that it can still take."""
        room = {name: float(route.size) for name, route in self.routes.items()}
        for holding in self.holdings:
            if holding.route in room:
                room[holding.route] -= max(holding.weight, LEAST_FOR_A_QUEUE) - holding.draining
        return room


def weight_of(cost: float, size: int | None = None) -> float:
    """`size` is that of large arguments."""
    return min((cost + (size or 0) * _SECONDS_PER_BYTE) / HORIZON, 1.0)
