from contextlib import closing
from datetime import datetime
from itertools import pairwise

from tests.rig import Site, until

BEAT = {"task": "echo", "every": "100ms", "overlap": "allow", "missed": "run_all"}
SCHEDULES = {"once": BEAT, "each": {**BEAT, "each_host": True}}


def test_two_hosts_make_one_job_of_a_tick_or_with_each_host_one_each(site, store_url, tmp_path):
    with closing(Site(tmp_path / "b")) as other:
        site.start(store=store_url, host="a", schedules=SCHEDULES)
        other.start(store=store_url, host="b", schedules=SCHEDULES)
        site.wait_for_count(site.counts()["succeeded"] + 30)
        other.kill()
        site.wait_for_count(site.counts()["succeeded"] + 20)
        until(
            lambda: site.metric("workerd_schedule_last_success_timestamp_seconds", schedule="each")
        )
        site.stop()
    jobs = site.json("jobs", "--limit", 0)
    shared = [job["id"].partition("@")[2] for job in jobs if job["source"] == "once"]
    ticks = sorted(datetime.fromisoformat(tick).timestamp() for tick in shared)
    assert {round(later - earlier, 3) for earlier, later in pairwise(ticks)} == {0.1}
    own = [job for job in jobs if job["source"] == "each" and job["state"] == "succeeded"]
    assert {(job["id"].rpartition("@")[2], job["host"]) for job in own} == {("a", "a"), ("b", "b")}
