import json
import random
import time
from datetime import datetime
from itertools import pairwise

from tests.rig import until
from workerd.store.queries.reader import Filter

NEW_YEAR = {"task": "echo", "cron": "@yearly"}
DUE_AT = {"task": "evaluate", "args": {"code": "mark(workerd.current_job().due_at)"}}


def listed(site):
    with site.reader() as reader:
        return {each.name: each for each in reader.schedules()}


def ticks_of(site, name):
    """The ticks that have become jobs, oldest first."""
    with site.reader() as reader:
        records, _ = reader.page(Filter(), 10_000)
    ids = [record.id for record in reversed(records) if record.source == name]
    return [datetime.fromisoformat(id.partition("@")[2]).timestamp() for id in ids]


def skipped(site, name, reason):
    return site.metric("workerd_schedule_skipped_ticks_total", schedule=name, reason=reason)


def test_job_knows_the_tick_it_was_due_at(site):
    site.start(schedules={"beat": {**DUE_AT, "cron": "* * * * * *"}})
    due = float(until(site.lines)[0])
    assert due == ticks_of(site, "beat")[0] == int(due)


def test_no_tick_is_doubled_or_lost_across_kills_reloads_and_restarts(site):
    schedules = {
        "second": {"task": "echo", "cron": "* * * * * *", "missed": "run_all"},
        "fast": {"task": "echo", "every": "50ms", "missed": "run_all", "max_missed": 5000},
    }
    site.configure(
        schedules={name: {**each, "overlap": "allow"} for name, each in schedules.items()}
    )
    rng = random.Random(1)
    for end in (site.kill, site.kill, site.stop, site.kill, site.stop):
        site.start()
        if end == site.stop:
            site.ask("reload")
        moment = time.time() + rng.uniform(0, 0.4)
        until(lambda: max(ticks_of(site, "fast"), default=0) > moment)  # noqa: B023
        end()
    for name, period in (("second", 1), ("fast", 0.05)):
        assert {round(b - a, 3) for a, b in pairwise(ticks_of(site, name))} == {period}


def test_paused_queue_piles_up_no_ticks_and_shows_as_overdue(site):
    site.configure(schedules={"beat": {"task": "echo", "every": "50ms"}})
    site.cli("pause")
    site.start()
    until(lambda: skipped(site, "beat", "overlap") >= 5)
    (tick,) = ticks_of(site, "beat")
    due = site.metric("workerd_schedule_next_due_timestamp_seconds", schedule="beat")
    assert tick <= due < time.time() - 0.2
    site.ask("pause", queue="default", paused=False)
    site.wait_for_count(3)


def test_overlap_queue_runs_one_at_a_time_and_allow_runs_side_by_side(site):
    schedules = {
        overlap: {"task": "hold", "args": [overlap], "every": "100ms", "overlap": overlap}
        for overlap in ("queue", "allow")
    }
    site.start(workers=4, schedules=schedules)
    until(lambda: site.lines().count("start allow") == 3 and len(ticks_of(site, "queue")) > 3)
    site.release()
    until(lambda: site.lines().count("end queue") >= 3)
    in_line = [line for line in site.lines() if line.endswith("queue")]
    assert in_line[:6] == ["start queue", "end queue"] * 3


def test_jitter_delays_the_start_but_not_the_time_that_the_job_is_told(site):
    site.start(
        schedules={"beat": {**DUE_AT, "every": "100ms", "jitter": "200ms", "overlap": "allow"}}
    )
    site.wait_for_count(10)
    site.stop()
    assert set(map(float, site.lines())) <= set(ticks_of(site, "beat"))
    delays = [
        datetime.fromisoformat(job["started_at"]).timestamp()
        - datetime.fromisoformat(job["id"].partition("@")[2]).timestamp()
        for job in site.json("jobs", "--state", "succeeded")
    ]
    assert min(delays) >= 0 and max(delays) > 0.05


def test_reload_adds_changes_and_removes_schedules(site):
    beat = {"task": "echo", "every": "50ms"}
    site.start(schedules={"old": beat, "changed": NEW_YEAR})
    until(lambda: ticks_of(site, "old"))
    before = time.time()
    site.configure(schedules={"new": beat, "changed": {**beat, "missed": "run_all"}})
    site.ask("reload")
    until(lambda: ticks_of(site, "new"))
    old = ticks_of(site, "old")
    until(lambda: len(ticks_of(site, "changed")) > 3)
    assert ticks_of(site, "old") == old
    assert min(ticks_of(site, "changed") + ticks_of(site, "new")) > before
    assert skipped(site, "changed", "missed") == 0


def test_paused_schedule_stays_paused_over_a_restart_and_makes_nothing_up(site):
    site.configure(schedules={"beat": {"task": "echo", "every": "50ms", "missed": "run_all"}})
    site.cli("schedules", "pause", "beat")
    site.start()
    until(lambda: skipped(site, "beat", "paused") >= 2)
    assert site.metric("workerd_schedule_paused", schedule="beat") == 1
    assert site.metric("workerd_schedule_next_due_timestamp_seconds", schedule="beat") == 0
    before = time.time()
    site.cli("schedules", "resume", "beat")
    assert min(until(lambda: ticks_of(site, "beat"))) > before


def test_metrics_start_at_zero_and_follow_jobs_run_by_hand(site):
    site.start(schedules={"good": NEW_YEAR, "bad": {**NEW_YEAR, "task": "boom"}})
    success = "workerd_schedule_last_success_timestamp_seconds"
    assert site.metric(success, schedule="good") == site.metric("workerd_schedule_failing") == 0
    assert skipped(site, "good", "missed") == 0
    before = time.time()
    for name in ("good", "bad"):
        assert site.wait(site.cli("schedules", "run", name).stdout.strip())["source"] == name
    assert before < site.metric(success, schedule="good") < time.time()
    assert site.metric(success, schedule="bad") == 0
    assert site.metric("workerd_schedule_failing", schedule="bad") == 1
    assert [each["last"]["state"] for each in site.json("schedules")] == ["succeeded", "failed"]


def test_run_by_hand_does_not_overlap(site):
    site.start(schedules={"slow": {**NEW_YEAR, "task": "hold"}})
    first = site.json("schedules", "run", "slow")["id"]
    assert first in site.cli("schedules", "run", "slow", status=2).stderr
    assert listed(site)["slow"].current.id == first


def test_reboot_runs_once_however_often_the_daemon_starts(site):
    site.start(schedules={"boot": {"task": "echo", "cron": "@reboot"}})
    site.wait_for_count(1)
    site.ask("reload")
    site.kill()
    site.start().run("echo")
    assert len(ticks_of(site, "boot")) == 1


def test_listing_needs_no_daemon_and_follows_daylight_saving(site):
    site.configure(
        timezone="Europe/Berlin", schedules={"nightly": {"task": "echo", "cron": "30 2 * * *"}}
    )
    (nightly,) = json.loads(site.cli("schedules", "--from", "2027-03-27", "--json").stdout)
    assert nightly["next"] == [
        "2027-03-27T01:30:00Z",
        "2027-03-28T01:00:00Z",
        "2027-03-29T00:30:00Z",
    ]
    text = site.cli("schedules", "--from", "2027-03-27T12:00:00Z", "--count", 1).stdout
    assert "2027-03-28 03:00:00 CEST" in text and "At 02:30 every day (Europe/Berlin)" in text
    assert 'did you mean "nightly"' in site.cli("schedules", "run", "nighty", status=2).stderr


def test_schedule_that_is_put_with_no_daemon_ticks_over_kills_and_reloads(site):
    site.configure(schedules={"yearly": NEW_YEAR})
    keys = ("--every", "50ms", "--missed", "run_all", "--max-missed", 5000, "--overlap", "allow")
    site.cli("schedules", "put", "fast", "value=7", "--task", "echo", *keys)
    for _ in range(2):
        site.start().ask("reload")
        moment = time.time()
        until(lambda: max(ticks_of(site, "fast"), default=0) > moment)  # noqa: B023
        site.kill()
    assert {round(b - a, 3) for a, b in pairwise(ticks_of(site, "fast"))} == {0.05}
    origins = {each["name"]: each["origin"] for each in site.json("schedules")}
    assert origins == {"yearly": "catalog", "fast": "run_time"}
    site.cli("schedules", "delete", "fast")
    assert list(listed(site)) == ["yearly"]


def test_more_schedules_than_one_transaction_ticks_all_get_their_jobs(site):
    site.configure().cli("pause")
    keys = {"task": "echo", "every": "2s"}
    site.start().drop(
        [{"task": "workerd.put_schedule", "args": {"name": f"s{n}", **keys}} for n in range(2100)]
    )
    site.wait_for_count(2100, "queued")
    assert len(listed(site)) == 100
