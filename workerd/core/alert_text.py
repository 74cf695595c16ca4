"""Alerts in words. A subject has only the catalog's names; callers' text is quoted in the body."""

import textwrap
from datetime import datetime

from workerd.core.alerts import Alert, Kind, Message
from workerd.core.catalog import Catalog
from workerd.core.errors import printable
from workerd.core.parsing.zones import find_zone
from workerd.core.plural import plural

_MOST_DESCRIBED = 20
_WRONG = {
    Kind.FAILED: "{jobs} of {name} failed",
    Kind.MISSED: "{name} missed {ticks}",
    Kind.OVERDUE: "{name} has had no success in time",
    Kind.REJECTED: "{jobs} rejected",
    Kind.UNHEALTHY: "{name} is unhealthy",
}
_WELL = {
    Kind.FAILED: "{name} works again, after {jobs} failed",
    Kind.MISSED: "{name} runs again, after it missed {ticks}",
    Kind.OVERDUE: "{name} has succeeded again",
    Kind.REJECTED: "no more jobs are rejected, after {jobs}",
    Kind.UNHEALTHY: "{name} is healthy again",
}


def message_for(alerts: list[Alert], catalog: Catalog, now: float, is_good: bool) -> Message:
    """One message for them all. With `is_good` it says that they are well again."""
    first = alerts[0]
    described = alerts[:_MOST_DESCRIBED]
    subject = f"workerd on {first.host}: {headline(first, is_good)}"
    if len(alerts) > 1:
        subject += f" (and {len(alerts) - 1:,} more)"
    parts = [_describe(alert, catalog, now, is_good) for alert in described]
    if others := len(alerts) - len(described):
        parts.append(f"`workerd notify` lists the other {others:,}.")
    return Message(printable(subject), "\n\n".join(parts), now, is_good, first.mail)


def headline(alert: Alert, is_good: bool = False) -> str:
    form = _WELL[alert.kind] if is_good else _WRONG[alert.kind]
    jobs = plural(alert.count, "job")
    ticks = plural(alert.count, "tick")
    return form.format(name=alert.name, jobs=jobs, ticks=ticks)


def _describe(alert: Alert, catalog: Catalog, now: float, is_good: bool) -> str:
    assert catalog.notify
    first = show_time(alert.first_at, catalog)
    last = show_time(alert.last_at, catalog)
    span = f"at {first}" if first == last else f"from {first} to {last}"
    opening = f"{headline(alert, is_good)}, {span}."
    if is_good:
        return opening
    if alert.untold < alert.count:
        opening += f" That is {alert.untold:,} more since the last message."
    if alert.well_at(catalog.notify) <= now:
        opening += " It is well again by now."
    return "\n\n".join([opening, *filter(None, alert.examples)])


def show_time(moment: float, catalog: Catalog) -> str:
    zone = find_zone(catalog.timezone)
    return f"{datetime.fromtimestamp(moment).astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def quote(heading: str, text: str) -> str:
    """Indented, so that it cannot pass for ours, and a chat that reads Markdown shows it as is."""
    lines = printable(text.replace("\r\n", "\n").strip("\n"), keep="\n\t")
    return f"{heading}\n\n{textwrap.indent(lines, '    ')}"
