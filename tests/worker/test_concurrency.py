"""`concurrency`: many jobs of an async task in one worker."""

from tests.rig import moment, outcomes, until

CROWD = """
import asyncio, os, workerd
async def join():
    with open("ledger", "a") as ledger:
        ledger.write(f"{os.getpid()}\\n")
    while not os.path.exists("gate"):
        await asyncio.sleep(0.5)
    print("by", workerd.current_job().id)
"""


def naps(site, seconds, **fields):
    ids = [f"nap{n}" for n in range(len(seconds))]
    site.drop(
        [{"id": id, "task": "nap", "args": s, **fields} for id, s in zip(ids, seconds, strict=True)]
    )
    return ids


def test_a_thousand_jobs_await_at_once_on_two_workers_each_with_its_own_log(site):
    (site.folder / "crowd.py").write_text(CROWD)
    site.start({"join": {"call": "crowd:join", "concurrency": 500}})
    site.drop([{"id": f"j{n}", "task": "join"} for n in range(1010)])
    until(lambda: site.counts()["running"] == 1000 <= len(site.lines()))
    assert [site.lines().count(str(pid)) for pid in site.workers(runs="async")] == [500, 500]
    site.release()
    site.wait_for_count(1010)
    for id in ("j0", "j499", "j500", "j1009"):
        assert site.output(id) == f"by {id}\n"


def test_a_timeout_or_a_cancel_ends_one_job_and_spares_its_neighbours(site):
    site.start({"nap": {"concurrency": 9, "timeout": 2}}, workers=1)
    site.run("nap")
    worker = site.workers(runs="async")
    slow, cancelled, quick = naps(site, [60, 60, 1])
    site.wait(cancelled, "running")
    until(lambda: site.output(cancelled))
    site.ask("cancel", ids=[cancelled])
    jobs = [site.wait(id) for id in (slow, cancelled, quick)]
    assert list(map(outcomes, jobs)) == [["timeout"], ["cancelled"], ["succeeded"]]
    assert jobs[2]["result"] == quick and site.workers(runs="async") == worker


def test_after_a_crash_only_the_guilty_job_is_blamed(site):
    site.start({"nap": {"concurrency": 9}}, workers=1)
    ids = naps(site, [0.2, 0.2, [0.05, "os._exit(9)"], 0.2])
    jobs = [site.wait(id) for id in ids]
    guilty = jobs.pop(2)
    assert guilty["error"]["kind"] == "crash" and outcomes(guilty).count("crash") == 3
    assert all(job["state"] == "succeeded" and "crash" not in outcomes(job) for job in jobs)


def test_a_job_that_blocks_the_loop_times_out_alone(site):
    site.start({"nap": {"concurrency": 9, "timeout": 0.5}}, workers=1)
    blocker, innocent = naps(site, [[0.05, "time.sleep(600)"], 0.2])
    assert site.wait(blocker)["error"]["kind"] == "timeout"
    assert site.wait(innocent)["state"] == "succeeded"


def test_jobs_that_share_a_worker_each_keep_their_own_checkpoint(site):
    site.start({"nap": {"concurrency": 5, "slice": "1ms"}})
    code = "j = workerd.current_job()\nif not j.saved: j.checkpoint(j.id)\nassert j.saved == j.id"
    for id in naps(site, [[0.01, code]] * 8):
        assert outcomes(site.wait(id)) == ["yielded", "succeeded"]


def test_slots_bound_jobs_that_share_a_worker(site):
    site.start({"nap": {"concurrency": 50}}, queues={"default": {"slots": 3}})
    jobs = [site.wait(id) for id in naps(site, [0.05] * 15)]
    spans = [(moment(job["started_at"]), moment(job["finished_at"])) for job in jobs]
    assert max(sum(a <= start < b for a, b in spans) for start, _ in spans) == 3


def test_a_stream_of_async_jobs_does_not_starve_other_tasks(site):
    site.start({"nap": {"concurrency": 5}}, workers=1, queues={"other": {}})
    naps(site, [0.02] * 20_000)
    site.wait_for_count(10)
    assert site.run("echo", queue="other")["state"] == "succeeded"
    assert site.counts()["queued"] > 10_000
