"""Checks the timing of a schedule."""

from workerd.core import cron
from workerd.core.catalog import Catalog, Schedule
from workerd.core.parsing.zones import find_zone

SHORTEST_INTERVAL = 0.01


def check_schedule(schedule: Schedule, catalog: Catalog) -> list[tuple[str, str]]:
    """The key and the message of each mistake in when a schedule ticks."""
    problems = []
    if schedule.every is None and not schedule.cron.strip():
        problems.append(("cron", 'say when it ticks, as cron: "30 2 * * *" or every: 5m'))
    elif schedule.every is not None and schedule.cron:
        problems.append(("every", "give either cron or every, not both"))
    elif schedule.every is not None:
        if schedule.every < SHORTEST_INTERVAL:
            problems.append(("every", "is too short; write 10ms or more"))
    elif not cron.is_reboot(schedule.cron):
        try:
            cron.parse(schedule.cron, None)
        except ValueError as error:
            problems.append(("cron", str(error)))
    if problem := check_timezone(schedule.timezone):
        problems.append(("timezone", problem))
    for fixed, relative in (("run_at", "delay"), ("expires_at", "expires_in")):
        if schedule.job.get(fixed) is not None:
            problems.append((fixed, f"it would be the same for every tick; use {relative}"))
    return problems


def check_timezone(name: str) -> str | None:
    try:
        find_zone(name)
    except ValueError as error:
        return str(error)
    return None
