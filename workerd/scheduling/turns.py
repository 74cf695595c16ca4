"""Fairness: queues that compete for the same workers get equal shares of their time."""

from collections.abc import Collection

from workerd.scheduling.demand import HORIZON, ROUNDING

Contender = tuple[str, str]  # a route and a queue
MOST_LEAD = 5.0  # seconds; a queue pays for one very long job no more than this
_CREDIT = 2 * HORIZON  # more than a job of unknown length is charged


class Turns:
    def __init__(self) -> None:
        self._lead: dict[Contender, float] = {}  # worker time had, beyond the least served
        self._backlogged: set[Contender] = set()  # left waiting by a claim that had room
        self._served_routes: set[str] = set()  # by this claim

    def rank(self, contender: Contender, weight: float) -> tuple[int, float]:
        """The lowest goes first: who occupies the fewest workers, then who has had the least.

        A queue with no backlog has a little credit, or it would wait for a turn of every other.
        """
        credit = 0.0 if contender in self._backlogged else _CREDIT
        return int(weight + ROUNDING), self._lead.get(contender, 0.0) - credit

    def charge(self, contender: Contender, seconds: float) -> None:
        self._lead[contender] = self._lead.get(contender, 0.0) + seconds
        self._served_routes.add(contender[0])

    def settle(self, left_waiting: Collection[Contender]) -> None:
        """After a claim. Only time that was had while another queue waited is remembered."""
        served, self._served_routes = self._served_routes, set()
        self._backlogged = {
            each for each in left_waiting if each[0] in served or each in self._backlogged
        }
        least: dict[str, float] = {}  # by route
        for contender in left_waiting:
            lead = self._lead.get(contender, 0.0)
            least[contender[0]] = min(lead, least.get(contender[0], lead))
        self._lead = {
            (route, queue): min(lead - least[route], MOST_LEAD)
            for (route, queue), lead in self._lead.items()
            if route in least and lead > least[route]
        }
