"""A store that is locked, damaged or deleted, a log that nobody takes, a template that lags."""

import contextlib
import os
import signal
import subprocess

import apsw
import pytest

from tests.rig import WORKERD, until
from tests.torture import errors, kills, ledger, outage
from workerd.core.errors import StoreError
from workerd.operate import ask, connect
from workerd.protocol import control


@contextlib.contextmanager
def write_lock(site):
    with contextlib.closing(apsw.Connection(str(site.state / "jobs.db"))) as outsider:
        outsider.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        outsider.set_busy_timeout(10_000)
        outsider.execute("BEGIN IMMEDIATE")
        yield


def test_an_outside_write_lock_pauses_intake_until_it_goes(site):
    outage.ride_out(site.start(), write_lock(site))


def test_a_caller_is_told_that_the_store_cannot_be_written(site):
    with write_lock(site.start()), pytest.raises(StoreError, match="locked"):
        site.ask("submit", body=b'{"task": "echo"}', source="test")


def test_a_stop_while_the_store_fails_says_so_and_loses_nothing(site):
    site.start()
    held = site.submit("hold")
    site.wait(held, "running")
    with write_lock(site):
        site.release()
        site.process.terminate()
        assert site.process.wait(60) == 1
    assert "those jobs run again" in site.log() and "Traceback" not in site.log()
    assert site.start().wait(held)["state"] == "succeeded"


def test_commits_and_file_calls_that_fail_at_random_make_no_job_run_again(site):
    assert errors.run(site, 20, seed=1)["reruns"] == 0


def filled(site):
    site.start().drop([{"task": "echo", "args": "x" * 100}] * 2000)
    site.wait_for_count(2000)
    site.stop()
    return site.state / "jobs.db"


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: bytes(100) + data[100:]],
    ids=["emptied", "cut short", "header zeroed"],
)
def test_a_damaged_store_is_named_and_left_untouched(site, damage):
    store = filled(site)
    store.write_bytes(damaged := damage(store.read_bytes()))
    waiting = site.drop({"task": "echo"})
    assert f"{store} is damaged" in site.cli("run", status=1, timeout=60).stderr
    assert store.read_bytes() == damaged and waiting.exists()


def test_damage_that_shows_only_later_stops_every_write(site):
    store = filled(site)
    [(page,)] = ledger.rows(site, "SELECT rootpage FROM sqlite_master WHERE name = 'jobs_by_id'")
    with open(store, "r+b") as file:
        file.seek((page - 1) * ledger.rows(site, "PRAGMA page_size")[0][0])
        file.write(b"\xff" * 100)
    damaged = store.read_bytes()
    site.start().submit("mark", "never")
    outage.wait_for_health(site, "store", False)
    assert f"{store} is damaged" in site.get("/healthz")[1]
    outage.assert_no_spinning(site)
    assert "is damaged" in site.cli("backup", site.folder / "copy.db", status=1).stderr
    assert store.read_bytes() == damaged and not list(site.folder.glob("*copy.db*"))


def test_a_store_that_is_moved_away_takes_no_job_with_it(site):
    site.start().run("echo")
    store = site.state / "jobs.db"
    store.rename(site.state / "away")
    site.drop([{"task": "mark", "args": "a"}, {"task": "mark", "args": "b"}])
    outage.wait_for_health(site, "store", False)
    assert not store.exists() and not site.lines()
    (site.state / "away").rename(store)
    site.wait_for_count(3)
    assert sorted(site.lines()) == ["a", "b"]


def test_deleting_the_stores_log_loses_no_job(site):
    site.start().run("echo")
    (site.state / "jobs.db-wal").unlink()
    site.drop([{"task": "mark", "args": "a"}, {"task": "mark", "args": "b"}])
    until(lambda: len(site.lines()) == 2 and "works again" in site.log())
    site.kill(everything=True)
    site.start().wait_for_count(3)


def test_a_log_that_cannot_be_written_goes_red_and_holds_up_no_job(site):
    log = site.folder / "workerd.log"
    log.symlink_to("/dev/full")
    site.start(log={"file": "workerd.log"})
    outage.wait_for_health(site, "log", False)
    assert site.run("echo")["state"] == "succeeded"
    outage.assert_no_spinning(site)
    log.unlink()
    site.ask("reload")
    outage.wait_for_health(site, "log", True)
    assert "log lines were lost" in log.read_text()


@pytest.mark.parametrize("blocking", [True, False])
def test_a_log_pipe_that_nobody_reads_goes_red_and_holds_up_no_job(site, blocking):
    reader, writer = os.pipe()
    os.set_blocking(writer, blocking)
    (site.folder / "run.log").touch()
    site.configure().drop([{"task": "echo"}] * 3000)
    site.process = subprocess.Popen([*WORKERD, "run", "-c", site.catalog], stderr=writer)
    os.close(writer)
    with open(reader) as log:
        site.wait_for_count(3000)
        outage.wait_for_health(site, "log", False)
        successes = (line for line in log if "job succeeded" in line)
        assert len([next(successes) for _ in range(3000)]) == 3000
        outage.wait_for_health(site, "log", True)


def test_a_pool_of_hundreds_starts_while_its_template_lags(site):
    site.start(workers=1)
    [template] = kills.titled(site, "workerd: template")
    os.kill(template, signal.SIGSTOP)
    with connect(str(site.state)) as client:
        client.sendall(control.pack(control.Question(1, "scale", {"size": 400})))
        until(lambda: ask(str(site.state), "status", 20)["workers_target"] == 400)
    os.kill(template, signal.SIGCONT)
    until(lambda: site.metric("workerd_workers") == 400, 90)
