"""The examples of docs/schedules.md."""

import getpass
import re
from pathlib import Path

import yaml

PAGE = (Path(__file__).parents[2] / "docs/schedules.md").read_text()
CATALOG, SESSION, CRONTAB, IMPORTED = re.findall(r"(?s)```(?!python)\w+\n(.*?)```", PAGE)


def test_listing_is_as_the_manual_shows(site):
    site.catalog.write_text(CATALOG)
    site.cli("check")
    command, _, shown = SESSION.partition("\n")
    assert site.cli(*command.split()[2:]).stdout == shown


def test_crontab_is_imported_as_the_manual_shows(site):
    printed = site.cli("import-crontab", "-", input=CRONTAB).stdout
    expected = IMPORTED.replace("LOGNAME: root", f"LOGNAME: {getpass.getuser()}")
    assert yaml.safe_load(printed) == yaml.safe_load(expected)
    site.catalog.write_text(printed)
    site.cli("check")


def test_crontab_saved_on_windows_imports_like_a_clean_one(site):
    file = site.folder / "jobs.cron"
    file.write_text(CRONTAB)
    clean = site.cli("import-crontab", file).stdout
    file.write_text(CRONTAB.rstrip(), encoding="utf-8-sig", newline="\r\n")
    assert site.cli("import-crontab", file).stdout == clean


def test_import_fails_if_a_line_is_left_out(site):
    done = site.cli("import-crontab", "-", input=f"{CRONTAB}61 * * * * /bin/a\n", status=1)
    assert 'stdin:4: left out: "61" is not a valid minute' in done.stderr
    assert "dump-orders" in done.stdout
