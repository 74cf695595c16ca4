"""Dates with a zone, as common languages and `date` print them."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from email.utils import parsedate_to_datetime

from workerd.core.parsing.zones import find_zone

# Only names with one meaning in tzdata. PST is also Manila's and CDT Havana's, and CST, IST and
# BST each have several.
_NAMES_BY_HOURS = {
    -7: "PDT MST",
    -6: "MDT",
    -5: "EST",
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
}
_HOURS = {name: hours for hours, names in _NAMES_BY_HOURS.items() for name in names.split()}
_AMBIGUOUS_UNTIL = {"PDT": 1990, "MSK": 2014, "KST": 2018}  # the last year of another meaning
_REGION = re.compile(r"\[?\b([A-Z]+/[A-Z][\w/+-]*)\]?$")
_CLOCK = re.compile(r"(?<![+\-\d])(\d\d?):(\d\d)(:\d\d)?")
_TWELVE_HOURS = re.compile(r"(?<![\d:])(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?)\s*([AP])M\b")
_OFFSET = re.compile(r"([+-])(\d\d?)(?::?(\d\d))?")


def read_date(text: str, shown: str) -> float:
    """Unix seconds. Raises ValueError, in whose message the text appears as `shown`."""
    text = re.sub(r"\s*\(.*\)$", "", text.upper())  # JavaScript adds the zone's long name
    text = re.sub(r"\b(?:GMT|UTC)(?=[+-])", "", text)
    text = _TWELVE_HOURS.sub(_in_24_hours, text)
    try:
        region = _REGION.search(text)
        zone = find_zone(region[1]) if region else None
        text = text[: region.start()].strip() if region else text
        moment, name = _iso(text) if text[:4].isdigit() else _in_words(text)
        if found := moment.tzinfo or _named_zone(name, moment.year) or zone:
            moment = moment.replace(tzinfo=found)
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


def _in_24_hours(clock: re.Match[str]) -> str:
    hour = int(clock[1]) % 12
    if clock[3] == "P":
        hour += 12
    return f"{hour:02}{clock[2]}"


def _named_zone(name: str, year: int) -> tzinfo | None:
    if name not in _HOURS or year <= _AMBIGUOUS_UNTIL.get(name, 0):
        return None
    return timezone(timedelta(hours=_HOURS[name]))


def _iso(text: str) -> tuple[datetime, str]:
    """The time, and the abbreviation that follows it, if any."""
    name = ""
    if found := re.search(r"\s*([A-Z]+)$", text):
        text = text[: found.start()]
        name = found[1]
    if name in ("AM", "PM"):  # after an hour with no minutes
        raise ValueError(text)
    text = re.sub(r"\s+(?=[+-]\d)", "", text.replace("/", "-"))
    return datetime.fromisoformat(text), name


def _in_words(text: str) -> tuple[datetime, str]:
    """The same for `date`, JavaScript's toString() and PHP's formats, put in RFC 2822's order."""
    clock = _CLOCK.search(text)
    if not clock:
        raise ValueError(text)
    day = re.sub(r"\b(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|[,-]", " ", text[: clock.start()]).split()
    offset = name = ""
    for word in text[clock.end() :].split():
        if word.isdigit():
            day.append(word)
        elif word[0] in "+-":
            offset = _four_digit_offset(word)
        elif word in _HOURS:
            name = name or word
    if len(day) != 3:
        raise ValueError(text)
    return parsedate_to_datetime(f"{' '.join(day)} {clock[0]} {offset}"), name


def _four_digit_offset(word: str) -> str:
    found = _OFFSET.fullmatch(word)
    if not found:
        raise ValueError(word)
    offset = f"{found[1]}{int(found[2]):02}{found[3] or '00'}"
    return "+0000" if offset == "-0000" else offset  # which RFC 2822 reads as no zone
