"""Time zones by name."""

from datetime import tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from workerd.core.errors import quoted


def find_zone(name: str) -> tzinfo | None:
    """The zone of this name in any letter case; None, which is the host's, for no name."""
    if not name:
        return None
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        pass
    spelled = name.strip().lower().replace(" ", "_")[:100]
    if spelled in _zone_names():
        return ZoneInfo(_zone_names()[spelled])
    raise ValueError(f"unknown time zone {quoted(name)}; {_suggest_zone(spelled)}")


def _suggest_zone(spelled: str) -> str:
    import difflib

    cities = {key.rpartition("/")[2]: name for key, name in _zone_names().items()}
    # Offsets and abbreviations are a letter away from zones that are hours away.
    known = {key: name for key, name in (cities | _zone_names()).items() if len(key) > 3}
    close = difflib.get_close_matches(spelled, known, n=1, cutoff=0.8)
    if close and not any(letter.isdigit() for letter in spelled):
        return f'did you mean "{known[close[0]]}"?'
    return "write UTC, or a region and a city such as Europe/Berlin"


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in sorted(available_timezones(), key=len)}
