"""Power cuts, and disks that are full or read-only. `make torture` has the long form."""

import contextlib
import os
import signal
import subprocess

import pytest

from tests.rig import until
from tests.torture import disks, ledger, outage, power


@pytest.fixture
def disk(site):
    with disks.mounted("disk", site.folder / "disk", "size=24m,nr_inodes=400") as folder:
        yield folder
        site.close()


def test_every_acknowledged_job_survives_power_cuts(site):
    assert power.run(site, 5, seed=1)["acknowledged"] > 100


def test_without_the_fsync_a_power_cut_loses_jobs(site):
    with pytest.raises(Exception, match=r"lost|damaged"):
        power.run(site, 3, seed=1, faults=["no_fsync"])


def test_a_full_store_disk_pauses_intake_until_there_is_room(site, disk):
    outage.ride_out(site.relocate(state=disk / "state").start(), disks.no_space(disk))


def test_a_paused_backlog_that_has_filled_the_disk_can_be_cancelled_and_resumed(site, disk):
    site.relocate(state=disk / "state").start(queues={"other": {}})
    for queue in ("default", "other"):
        site.cli("pause", queue)
    pair = [{"task": "echo", "args": "x" * 300}, {"task": "sleep", "args": 0, "queue": "other"}]
    site.drop(pair * 60_000)
    until(lambda: "disk is full" in site.get("/healthz")[1], 60)

    def is_stopped_with_its_reserve():
        """It lets go of that during each transaction, and the filler would then take it."""
        site.process.send_signal(signal.SIGCONT)
        site.status()
        site.process.send_signal(signal.SIGSTOP)
        os.waitpid(site.process.pid, os.WUNTRACED)
        return (site.state / "jobs.db-reserve").stat().st_size > 4 << 20

    until(is_stopped_with_its_reserve)
    with disks.no_space(disk):  # as if a spool on the same disk took the rest
        site.process.send_signal(signal.SIGCONT)
        site.cli("cancel", "--queue", "default")
        site.cli("resume", "other")
        until(lambda: site.counts()["succeeded"] > 5000, 60)
        assert site.counts()["cancelled"] > 5000


def test_a_store_that_turns_read_only_pauses_intake_until_it_is_mended(site):
    @contextlib.contextmanager
    def read_only():
        subprocess.run(["chattr", "+i", site.state / "jobs.db-wal"], check=True)
        try:
            yield
        finally:
            subprocess.run(["chattr", "-i", site.state / "jobs.db-wal"], check=True)

    image = site.folder / "image"
    subprocess.run(["mkfs.ext4", "-q", image, "50M"], check=True)
    with disks.mounted(image, site.folder / "disk", "loop", "ext4") as disk:
        outage.ride_out(site.relocate(state=disk / "state").start(), read_only())
        site.stop()


def test_the_daemon_starts_on_a_full_disk_and_works_once_there_is_room(site, disk):
    site.relocate(disk / "spool", disk / "state").start().run("echo")
    site.stop()
    site.drop({"task": "mark", "args": "a"})
    with disks.no_space(disk):
        site.start()
        outage.wait_for_health(site, "store", False)
        assert site.counts()["succeeded"] == 1
    site.wait_for_count(2)
    assert site.lines() == ["a"]


def test_outcomes_are_stored_while_a_file_is_too_much_for_the_store(site, disk):
    site.relocate(state=disk / "state").start()
    held = site.submit("hold")
    site.wait(held, "running")
    (disk / "ballast").write_bytes(bytes(21 << 20))
    site.drop({"id": "big", "task": "mark", "args": {"name": "x" * (5 << 20)}})
    outage.wait_for_health(site, "store", False)
    site.release()
    assert site.wait(held)["state"] == "succeeded"
    outage.assert_no_spinning(site)
    assert site.get("/healthz")[0] == 503
    (disk / "ballast").unlink()
    assert site.wait("big")["attempts"] == 1
    outage.wait_for_health(site, "store", True)


@pytest.mark.parametrize("exhausted", [disks.no_space, disks.no_inodes])
def test_a_full_spool_holds_back_only_what_needs_room_there(site, disk, exhausted):
    site.relocate(spool=disk / "spool").start().stop()
    site.drop([{"task": "mark", "args": "beside"}, {"task": "none"}], "bad.json")
    (site.incoming / "link.json").symlink_to("nowhere")
    site.drop({"task": "mark", "args": "good", "id": "good", "reply": True})
    with exhausted(disk):
        site.start()
        assert site.wait("good")["state"] == "succeeded"
        outage.wait_for_health(site, "spool", False)
        outage.assert_no_spinning(site)
    assert "unknown task" in site.reason("bad.json") and "symlink" in site.reason("link.json")
    assert site.reply("good")["result"] == "good"
    outage.wait_for_health(site, "spool", True)
    ledger.drain(site)
    assert sorted(site.lines()) == ["beside", "good"]


def test_a_log_on_a_full_disk_holds_up_no_job_and_goes_on_with_whole_lines(site, disk):
    site.start(log={"file": str(disk / "log")})
    with disks.no_space(disk):
        site.drop([{"task": "echo"}] * 200)
        site.wait_for_count(200)
        outage.wait_for_health(site, "log", False)
    until(lambda: "log lines were lost" in (disk / "log").read_text())
    outage.wait_for_health(site, "log", True)
    assert all(line.count("Z ") <= 1 for line in (disk / "log").read_text().splitlines())
