"""Dates with a zone, as common languages and `date` print them."""

import re
from datetime import datetime
from email.utils import parsedate_to_datetime

from workerd.core.parsing.zones import find_zone

# Only names with one meaning: CST, IST and BST each have several.
_OFFSETS = {
    name: f"{hours:+03}00"
    for hours, names in {
        -8: "PST",
        -7: "PDT MST",
        -6: "MDT",
        -5: "EST CDT",
        -4: "EDT",
        0: "Z UT UTC GMT WET",
        1: "CET WEST",
        2: "CEST EET",
        3: "EEST MSK",
        8: "HKT",
        9: "JST KST",
        10: "AEST",
        11: "AEDT",
        12: "NZST",
        13: "NZDT",
    }.items()
    for name in names.split()
}
_REGION = re.compile(r"\[?\b([A-Z]+/[A-Z][\w/+-]*)\]?$")
_CLOCK = re.compile(r"(?<![+\-\d])(\d\d?):(\d\d)(:\d\d)?(?:\s*([AP])M\b)?")


def read_date(text: str, shown: str) -> float:
    """Unix seconds. Raises ValueError, in whose message the text appears as `shown`."""
    text = re.sub(r"\s*\(.*\)$", "", text.upper())  # JavaScript adds the zone's long name
    text = re.sub(r"\b(?:GMT|UTC)(?=[+-])", "", text)
    try:
        region = _REGION.search(text)
        zone = find_zone(region[1]) if region else None
        text = text[: region.start()].strip() if region else text
        moment = _iso(text) if text[:4].isdigit() else parsedate_to_datetime(_as_rfc2822(text))
        if moment.tzinfo or zone:
            moment = moment.replace(tzinfo=moment.tzinfo or zone)
            if moment.timestamp() == moment.replace(fold=1).timestamp():
                return moment.timestamp()
    except (ValueError, OverflowError):
        raise ValueError(
            f"{shown} is not a time; write 2027-03-01T09:30:00Z or Unix seconds"
        ) from None
    problem = "has no time zone, or one whose name is ambiguous"
    if zone:
        problem = "comes twice or never, as the clocks change"
    raise ValueError(f"{shown} {problem}; end it with Z or an offset such as +01:00")


def _iso(text: str) -> datetime:
    name = re.search(r"\s*([A-Z]+)$", text)
    text = text[: name.start()] if name else text
    text = re.sub(r"\s+(?=[+-]\d)", "", text.replace("/", "-"))
    moment = datetime.fromisoformat(text)
    if name and not moment.tzinfo:
        return datetime.fromisoformat(moment.isoformat() + _OFFSETS.get(name[1], ""))
    return moment


def _as_rfc2822(text: str) -> str:
    """Put the words of `date`, JavaScript's toString() and PHP's formats into one order."""
    clock = _CLOCK.search(text)
    if not clock:
        raise ValueError(text)
    hour = int(clock[1])
    if clock[4]:
        hour = hour % 12 + 12 * (clock[4] == "P")
    day = re.sub(r"\b(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|[,-]", " ", text[: clock.start()]).split()
    zone = ""
    for word in text[clock.end() :].split():
        if word.isdigit():
            day.append(word)
        elif word[0] in "+-":
            zone = word.replace(":", "").ljust(5, "0").replace("-0000", "+0000")
        else:
            zone = zone or _OFFSETS.get(word, "")
    if len(day) != 3:
        raise ValueError(text)
    return f"{' '.join(day)} {hour:02}:{clock[2]}{clock[3] or ''} {zone}"
