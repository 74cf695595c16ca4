"""The conformance suite: the tests of real daemons that `make test` runs on SQLite."""

import subprocess
import sys

import pytest

FILES = [
    "tests/cli/test_commands.py",
    "tests/cli/test_tenants.py",
    "tests/client/test_verbs.py",
    "tests/master/test_callback_delivery.py",
    "tests/master/test_lock_followers.py",
    "tests/master/test_long_jobs.py",
    "tests/master/test_observed.py",
    "tests/master/test_queues.py",
    "tests/master/test_retention.py",
    "tests/master/test_retries.py",
    "tests/master/test_schedules.py",
    "tests/master/test_tenants.py",
    "tests/master/test_workflows.py",
    "tests/notify/test_events.py",
    "tests/steps/test_gather.py",
    "tests/steps/test_signals.py",
    "tests/web/test_operate.py",
    "tests/web/test_search.py",
    "tests/web/test_submit.py",
]
DIFFERENT = [
    "test_reboot_runs_once",  # its id names the host
    "test_store_that_cannot_be_written",  # it limits the master's files; see test_cluster_failures
]


@pytest.mark.timeout(400)
@pytest.mark.parametrize("file", FILES)
def test_a_feature_works_on_postgresql_as_on_sqlite(file, tmp_path, pytestconfig):
    options = ["-q", "-p", "tests.system.on_postgres", "-p", "no:cacheprovider"]
    options += [f"--basetemp={tmp_path}", "-k", f"not ({' or '.join(DIFFERENT)})"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, file],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
