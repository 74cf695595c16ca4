"""The spool under floods, races, stalled writers and deletion."""

import json
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from tests.rig import until
from tests.torture import backlog, launcher, ledger

LEASES = pytest.mark.parametrize("faults", [(), ("no_leases",)], ids=["leases", "no leases"])


def line(name):
    return json.dumps({"task": "mark", "args": name}) + "\n"


def stored(site):
    return [json.loads(args) for (args,) in ledger.rows(site, "SELECT args FROM jobs ORDER BY seq")]


def test_a_backlog_of_several_scan_steps_is_stored_once_and_in_order(site):
    backlog.run(site, 12_000, seed=1)


def test_files_whose_events_overflowed_are_found_and_keep_their_order(site):
    site.start(log={"level": "warning"})
    queue = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    site.process.send_signal(signal.SIGSTOP)
    site.drop(line(0), "0.json")
    with open(site.incoming / ".a", "wb", 0) as one, open(site.incoming / ".b", "wb", 0) as other:
        for _ in range(queue // 2 + 1):  # in turns, or the kernel would merge the events
            one.write(b" ")
            other.write(b" ")
    for number in range(1, 200):
        if number == 100:
            site.process.send_signal(signal.SIGCONT)
        site.drop(line(number), f"{number}.json")
    site.wait_for_count(200, seconds=8)  # sooner than the slow scan
    assert stored(site) == list(range(200))


@pytest.mark.parametrize("folder", ["", "incoming", ".claimed", "rejected", "replies"])
def test_a_deleted_folder_is_made_again_and_work_goes_on(site, folder):
    site.start()
    site.run("echo")
    until(lambda: not list((site.spool / ".claimed").glob("*-*-*")))
    shutil.rmtree(site.spool / folder)
    bad = {"task": "none", "id": "bad", "reply": True}
    site.drop([{"task": "echo", "id": "good", "reply": True}, bad], "after.json")
    assert "unknown task" in site.reason("after.json")
    assert [site.reply(id)["state"] for id in ("good", "bad")] == ["succeeded", "failed"]
    until(lambda: site.get("/healthz")[0] == 200)
    assert site.counts()["succeeded"] == 2


@LEASES
def test_a_name_that_is_reused_at_once_is_a_new_job_each_time(site, faults):
    site.start(prefix=launcher.prefix("settle:0", *faults))
    number = 0
    while number < 200:
        try:
            with open(site.incoming / "same.json", "x") as file:
                file.write(line(number))
            number += 1
        except FileExistsError:
            os.sched_yield()
    site.wait_for_count(200)
    assert stored(site) == list(range(200))
    assert not any(site.rejected.iterdir())


@LEASES
def test_twenty_writers_at_once_lose_nothing_even_appending_to_one_file(site, faults):
    site.start(prefix=launcher.prefix(*faults))

    def write(writer):
        for number in range(60):
            name = f"{writer}-{number}"
            if writer % 4 == 0:
                site.drop(line(name))
            elif writer % 4 == 1:
                (site.incoming / f"{name}.json").write_text(line(name))
            else:
                with open(site.incoming / "all.jsonl", "a") as file:
                    file.write(line(name))

    writers = [threading.Thread(target=write, args=(number,)) for number in range(20)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    site.wait_for_count(1200)
    ledger.drain(site)
    assert len(stored(site)) == len(set(stored(site))) == 1200
    assert not any(site.rejected.iterdir())


@pytest.mark.parametrize("cut", [0, 9], ids=["at a line's end", "within a job"])
@LEASES
def test_a_writer_that_stalls_across_a_restart_loses_nothing(site, faults, cut):
    site.start(prefix=launcher.prefix(*faults))
    with open(site.incoming / "slow.jsonl", "w") as file:
        file.write(line("first") + line("second")[:cut])
        file.flush()
        site.kill()
        site.start(prefix=launcher.prefix(*faults))
        if faults and not cut:  # nothing tells it from a finished file
            site.wait_for_count(1)
            site.stop()
            site.start(prefix=launcher.prefix(*faults))
        site.run("echo", "other")
        file.write(line("second")[cut:])
    site.wait_for_count(3)
    assert sorted(site.lines()) == ["first", "second"]
    sources = ledger.rows(site, "SELECT DISTINCT source FROM jobs WHERE task = 'mark'")
    assert sources == [("slow.jsonl",)]


def test_a_writer_that_opens_a_file_as_it_is_claimed_loses_nothing(site):
    site.configure().drop(line("first"), "a.jsonl")
    with open(site.incoming / "a.jsonl", "a") as late:
        site.start(prefix=launcher.prefix("no_leases", "die:claimed:1"))
        assert site.process.wait(30) == -signal.SIGKILL
        site.start()
        site.run("echo")
        late.write(line("second"))
    site.wait_for_count(3)
    assert sorted(site.lines()) == ["first", "second"]


def test_hard_links_are_jobs_and_their_other_name_is_left_alone(site):
    site.start()
    original = site.folder / "job.json"
    original.write_text(line("linked"))
    for name in ("a.json", "b.jsonl"):
        os.link(original, site.incoming / name)
    site.wait_for_count(2)
    until(lambda: original.stat().st_nlink == 1)
    assert original.read_text() == line("linked")


@pytest.mark.parametrize("stem", [b"caf\xe9", b"a\nb\x1b[2J", b"x" * 250, b"a@returned.5.x"])
def test_any_name_that_the_file_system_allows_runs_or_is_rejected(site, stem):
    site.start()
    name = os.fsdecode(stem + b".json")
    site.drop(line("odd") + "{broken\n", name)
    site.wait_for_count(1)
    until(lambda: len(os.listdir(site.rejected)) == 2 and "file rejected" in site.log())
    assert all(each.isprintable() and each[:2] == "20" for each in site.log().splitlines())


def test_a_copy_in_place_keeps_its_old_time_and_runs(site):
    site.start(prefix=launcher.prefix("no_leases"))
    source = site.folder / "old.json"
    source.write_text(line("old"))
    os.utime(source, (1, 1))
    subprocess.run(["cp", "-p", source, site.incoming], check=True)
    site.wait_for_count(1)


def test_rejected_files_in_bulk_hold_up_nothing(site):
    site.configure(log={"level": "error"})
    for number in range(1500):
        site.drop("{broken", f"bad{number}.json")
    site.start()
    assert site.run("echo")["state"] == "succeeded"
    until(lambda: site.metric("workerd_spool_rejected_total") == 1500)
    assert len(os.listdir(site.rejected)) == 3000


def test_a_file_of_mostly_bad_jobs_keeps_them_all_and_explains_the_first(site):
    site.start()
    bad = "".join(f'{{"task": {number}}}\n' for number in range(3000))
    site.drop(bad + line("good") + bad, "mostly.jsonl")
    assert site.reason("mostly.jsonl").splitlines()[1000:] == ["... and more"]
    ledger.drain(site)
    assert (site.rejected / "mostly.jsonl").read_text() == bad * 2
    assert site.lines() == ["good"]


def test_a_job_that_breaks_its_transaction_is_rejected_and_spares_other_files(site):
    site.configure()
    for id in ("before", "poison", "after"):
        site.drop({"task": "echo", "id": id}, f"{id}.json")
    site.start(prefix=launcher.prefix("choke:poison"))
    assert "cannot be stored" in site.reason("poison.json")
    assert [site.wait(id)["state"] for id in ("before", "after")] == ["succeeded"] * 2
    with pytest.raises(Exception, match="cannot be stored"):
        site.ask("submit", body=b'{"task": "echo", "id": "poison"}', source="test")
    assert site.ask("submit", body=b'{"task": "echo", "id": "fine"}', source="test") == ["fine"]
    assert site.get("/healthz")[0] == 200
