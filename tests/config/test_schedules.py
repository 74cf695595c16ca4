import pytest

from workerd.config.load import load_catalog
from workerd.core.errors import CatalogError
from workerd.core.ticks import zone_of

CATALOG = """\
timezone: Asia/Kolkata
tasks:
  tidy: {command: ["true"]}
schedules:
  nightly:
    task: tidy
"""


def load(tmp_path, *lines):
    file = tmp_path / "workerd.yaml"
    file.write_text(CATALOG + "".join(f"    {line}\n" for line in lines))
    return load_catalog(str(file))


@pytest.mark.parametrize(
    ("lines", "fix"),
    [
        (['cron: "0 0 30 2 *"'], "never comes; choose a day that the month has"),
        (['cron: "0 0 31 apr,jun *"'], "never comes"),
        (['cron: "* * * *"'], "has 4 fields; write five"),
        (['cron: "0 0 0 * * * 2030"'], "has 7 fields"),
        (['cron: "0 24 * * *"'], '"24" is not a valid hour; write 0-23'),
        (['cron: "0 22-2 * * *"'], "a rising range"),
        (['cron: "0 12 * * ? *"'], '"?" is not a valid month'),
        (['cron: "*/90 * * * *"'], "every: 90m"),
        (['cron: "*/0 * * * *"'], "not a valid minute"),
        (['cron: "@dayly"'], 'did you mean "@daily"?'),
        (["cron: daily"], 'write "@daily"'),
        (['cron: "@every 90s"'], "write every: 90s"),
        (["cron: */5 * * * *"], '"*/5 * * * *"'),
        (["cron: @daily"], '"@daily"'),
        (["every: 1ms"], "10ms or more"),
        (['cron: "@daily"', "every: 1d"], "either cron or every"),
        (["every: 1d", "timezone: Europe/Berln"], 'did you mean "Europe/Berlin"?'),
        (["every: 1d", "timezone: Tokyo"], 'did you mean "Asia/Tokyo"?'),
        (["every: 1d", "timezone: GMT+2"], "a region and a city"),
        (["every: 1d", "timezone: Europe"], "unknown time zone"),
        (["every: 1d", "expires_at: 2030-01-01T00:00:00Z"], "use expires_in"),
    ],
)
def test_mistake_is_shown_with_its_line_and_its_fix(tmp_path, lines, fix):
    with pytest.raises(CatalogError) as caught:
        load(tmp_path, *lines)
    assert f"workerd.yaml:{6 + len(lines)}:" in str(caught.value)
    assert fix in str(caught.value)


def test_schedule_must_say_when(tmp_path):
    with pytest.raises(CatalogError, match=r"workerd\.yaml:[56]: .*say when it ticks"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("lines", "zone"), [([], "Asia/Kolkata"), (["timezone: america/new york"], "America/New_York")]
)
def test_zone_is_the_schedules_own_or_else_the_catalogs(tmp_path, lines, zone):
    catalog = load(tmp_path, 'cron: "@daily"', *lines)
    assert str(zone_of(catalog.schedules["nightly"], catalog)) == zone
