"""The examples of docs/schedules.md."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/schedules.md").read_text()
CATALOG, SESSION = re.findall(r"(?s)```\w+\n(.*?)```", PAGE)[:2]


def test_listing_is_as_the_manual_shows(site):
    site.catalog.write_text(CATALOG)
    site.cli("check")
    command, _, shown = SESSION.partition("\n")
    assert site.cli(*command.split()[2:]).stdout == shown
