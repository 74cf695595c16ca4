"""`workerd backup` copies a live store."""

import shutil
import stat

from tests.torture import ledger


def test_a_backup_taken_under_load_restores_and_runs_what_was_queued(site):
    site.start(log={"level": "warning"}).drop([{"task": "sleep", "args": 0.001}] * 3000)
    site.wait_for_count(10)
    copy = site.folder / "copy.db"
    assert site.json("backup", copy) == {"file": str(copy), "bytes": copy.stat().st_size}
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    assert [file.name for file in site.folder.glob("*copy.db*")] == ["copy.db"]
    site.run("echo")
    site.stop()
    shutil.copy(copy, site.state / "jobs.db")
    assert ledger.rows(site, "PRAGMA integrity_check") == [("ok",)]
    ledger.drain(site.start())
    assert site.counts()["succeeded"] == 3000


def test_a_backup_needs_a_store_and_never_lands_on_it(site):
    site.configure()
    assert "jobs.db" in site.cli("backup", site.folder / "copy.db", status=1).stderr
    site.start()
    assert "state folder" in site.cli("backup", site.state / "jobs.db", status=2).stderr
    assert "regular file" in site.cli("backup", site.folder, status=2).stderr
    assert site.run("echo")["state"] == "succeeded"
