"""`workerd import-crontab`, and the daemon on what it prints."""

import re
from pathlib import Path

import yaml

from tests.rig import until

PAGE = (Path(__file__).parents[2] / "docs/from-cron.md").read_text()
CRONTAB = "TOKEN=a\n# Dump the orders\n15 3 * * mon-fri dump-orders >orders-$(date +\\%F).csv\n"


def test_own_crontab_runs_as_it_stands_with_every_line_at_once_and_status_75_is_final(site):
    wait = "until [ -e gate ]; do sleep 0.01; done"
    lines = [f"HOME={site.folder}", "KEY=s3cret", "@reboot exit 75"]
    lines += [f"@reboot echo $KEY >>ledger; {wait}"] * 3
    catalog = site.cli("import-crontab", "--user", "-", input="\n".join(lines)).stdout
    site.catalog.write_text(f"{catalog}metrics: {{listen: false}}\npool: {{size: 1}}\n")
    site.start()
    until(lambda: site.lines() == ["s3cret"] * 3)
    site.wait_for_count(1, "failed")
    site.release()
    site.wait_for_count(3)
    assert "s3cret" not in catalog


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


def test_crontabs_that_are_imported_side_by_side_do_not_clash(site):
    site.configure(include=["conf.d/*.yaml"])
    (site.folder / "conf.d").mkdir()
    for name in ("shop", "blog", "shop"):
        crontab = f"MAILTO={name}\n@daily /bin/artisan\n"
        done = site.cli("import-crontab", "--name", name, "-", input=crontab)
        (site.folder / f"conf.d/{name}.yaml").write_text(done.stdout)
    assert {each["name"] for each in site.json("schedules")} == {"artisan", "artisan-2"}
    assert "mail: [blog]" in (site.folder / "conf.d/blog.yaml").read_text()


def test_excerpt_in_the_manual_is_part_of_what_its_crontab_gives(site):
    def within(part, whole):
        if isinstance(part, dict):
            return all(within(value, whole[key]) for key, value in part.items())
        return part == whole

    # Not every host has the page's users.
    page = PAGE.replace("postgres", "daemon").replace("www-data", "root")
    crontab, excerpt = re.findall(r"(?s)```(?:crontab|yaml)\n(.*?)```", page)
    printed = site.cli("import-crontab", "--name", "shop", "-", input=crontab).stdout
    assert within(yaml.safe_load(excerpt), yaml.safe_load(printed))
