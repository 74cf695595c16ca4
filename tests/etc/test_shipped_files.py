"""Files that ship side by side stay in step with each other and with the code."""

import re
import runpy
from pathlib import Path

import pytest
import yaml

from workerd.config.load import load_catalog
from workerd.core.activity import BUCKETS
from workerd.spool.layout import MODES

TOP = Path(__file__).parents[2]


def settings(file):
    return {line for line in (TOP / file).read_text().splitlines() if re.match(r"\w+=", line)}


# The SDK points to a newer format, which only the newest Grafana reads.
@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")
def test_dashboard_json_is_what_its_source_builds():
    built = runpy.run_path(TOP / "etc/grafana/dashboard.py")["build"]()
    assert (TOP / "etc/grafana/workerd.json").read_text() == built + "\n", "run `make dashboard`"


def test_every_alert_has_a_runbook_entry_and_a_case_in_which_it_fires():
    groups = yaml.safe_load((TOP / "etc/prometheus/alerts.yml").read_text())["groups"]
    alerts = {rule["alert"] for group in groups for rule in group["rules"]}
    entries = re.findall(r"^## (Workerd\w+)", (TOP / "docs/runbook.md").read_text(), re.MULTILINE)
    tests = yaml.safe_load((TOP / "tests/system/alert_cases.yml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    assert alerts == set(entries) == {case["alertname"] for case in cases if "exp_alerts" in case}


@pytest.mark.parametrize("seconds", [0.001, 3600])
def test_histograms_resolve_a_millisecond_and_an_hour(seconds):
    assert any(seconds / 3 < bound < seconds for bound in BUCKETS)
    assert any(seconds < bound < seconds * 3 for bound in BUCKETS)


def test_a_sites_unit_differs_from_the_main_one_only_in_names():
    different = settings("systemd/workerd.service") ^ settings("systemd/workerd@.service")
    keys = {line.partition("=")[0] for line in different}
    names = {"Description", "User", "Environment", "StateDirectory", "SyslogIdentifier"}
    assert keys == names | {"RemoveIPC"}  # a site's user has other programs, with shared memory


def test_package_makes_the_submitters_folders_as_the_daemon_would():
    text = (TOP / "systemd/workerd.tmpfiles").read_text()
    made = re.findall(r"^d +/var/spool/workerd/(\w+) +:(\d+)", text, re.MULTILINE)
    shared = {name: mode for name, mode in MODES.items() if name and mode & 0o070}
    assert {name: int(mode, 8) for name, mode in made} == shared


@pytest.mark.parametrize("file", ["etc/workerd.yaml", "etc/site.yaml", "packaging/container.yaml"])
def test_shipped_catalogs_load_and_so_do_their_commented_settings(tmp_path, file):
    text = re.sub(r"(?m)^# (?= *\w+:( |$))", "", (TOP / file).read_text())
    (tmp_path / "workerd.yaml").write_text(text)
    assert load_catalog(str(tmp_path / "workerd.yaml")).tasks["test"].builtin == "test"
