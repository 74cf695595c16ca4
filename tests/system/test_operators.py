"""The group that `operators` names may read and steer the daemon, and no more."""

import grp
import json
import os
import subprocess
import tempfile
from contextlib import closing

import pytest

from tests import rig
from tests.rig import Site

OPERATORS, SUBMITTERS = grp.getgrnam("operator"), grp.getgrnam("users")
TASKS = {"nightly": {"call": "tasks:echo", "submit": False}}


@pytest.fixture
def site(public_python, monkeypatch):
    monkeypatch.setattr(rig, "WORKERD", [public_python, "-m", "workerd"])
    with tempfile.TemporaryDirectory() as folder, closing(Site(folder)) as made:
        os.chmod(folder, 0o755)
        made.base = {"user": "nobody", "submitters": SUBMITTERS.gr_name}
        yield made.start(TASKS, workers=1, operators=OPERATORS.gr_name)


def member_of(group):
    return {"user": 61003, "group": 61003, "extra_groups": [group.gr_gid], "cwd": "/"}


def test_operator_reads_reloads_pauses_retries_and_starts_what_submitters_cannot(site):
    operator = member_of(OPERATORS)
    failed = site.run("flaky", 1)["id"]
    assert json.loads(site.cli("status", "--json", **operator).stdout)["jobs"]["failed"] == 1
    assert "not yet" in site.cli("show", failed, **operator).stdout
    assert "Run time" in site.cli("top", "--interval", "10ms", **operator).stdout
    with tempfile.TemporaryDirectory() as backups:
        os.chown(backups, operator["user"], -1)
        site.cli("backup", f"{backups}/jobs.db", **operator)
    for words in (["reload"], ["pause"], ["retry", failed], ["resume"]):
        site.cli(*words, **operator)
    assert site.wait(failed, "succeeded")["result"] == "at last"
    assert site.cli("submit", "nightly", "value=1", "--wait", **operator).stdout == "1\n"
    refusal = site.cli("submit", "nightly", status=1, **member_of(SUBMITTERS))
    assert "`operators`" in refusal.stderr
    assert json.loads(site.cli("doctor", "--json", status=None).stdout)["folders"] == []


def test_operator_neither_stops_the_daemon_nor_writes_the_store_nor_reads_secrets(site):
    operator = member_of(OPERATORS)
    assert "an operator may not stop" in site.cli("stop", status=1, **operator).stderr
    for line in ("echo >>jobs.db", "echo >>jobs.db-wal", "cat callback.secret", "touch new"):
        shell = ["sh", "-c", f"cd {site.state} && {line}"]
        done = subprocess.run(shell, capture_output=True, text=True, **operator)
        assert "Permission denied" in done.stderr


def test_group_loses_its_rights_with_the_key(site):
    site.configure(TASKS, workers=1, operators="no-such-group")
    assert 'there is no group "no-such-group"' in site.cli("reload", status=2).stderr
    site.configure(TASKS, workers=1)
    site.ask("reload")
    for command in ("status", "jobs"):
        site.cli(command, status=1, **member_of(OPERATORS))
    assert (site.state / "jobs.db").stat().st_mode & 0o077 == 0
