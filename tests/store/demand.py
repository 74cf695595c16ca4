"""What a host would ask for, for tests that claim with no pool."""

from workerd.scheduling.demand import Demand, Route


def workers_for(catalog, size):
    return Demand({"": Route(size)}, dict.fromkeys(catalog.tasks, ""))
