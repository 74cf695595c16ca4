"""Fairness: queues that compete for the same workers get equal shares of their time."""

from collections.abc import Collection

from workerd.scheduling.demand import ROUNDING

Contender = tuple[str, str]  # a route and a queue
MOST_LEAD = 5.0  # seconds; a queue pays for one very long job no more than this


class Turns:
    def __init__(self) -> None:
        self._lead: dict[Contender, float] = {}  # worker time had, beyond the least served

    def rank(self, contender: Contender, weight: float) -> tuple[int, float]:
        """The lowest goes first: who occupies the fewest workers, then who has had the least."""
        return int(weight + ROUNDING), self._lead.get(contender, 0.0)

    def charge(self, contender: Contender, seconds: float) -> None:
        self._lead[contender] = self._lead.get(contender, 0.0) + seconds

    def settle(self, left_waiting: Collection[Contender]) -> None:
        """After a claim. Only time that was had while another queue waited is remembered."""
        least: dict[str, float] = {}  # by route
        for contender in left_waiting:
            lead = self._lead.get(contender, 0.0)
            least[contender[0]] = min(lead, least.get(contender[0], lead))
        self._lead = {
            (route, queue): min(lead - least[route], MOST_LEAD)
            for (route, queue), lead in self._lead.items()
            if route in least and lead > least[route]
        }
