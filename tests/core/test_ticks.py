import random
from collections import Counter
from datetime import UTC
from itertools import pairwise

import pytest

from workerd.core import ticks
from workerd.core.catalog import Schedule
from workerd.core.ticks import Cursor, Skip

MIDNIGHT = 1_798_761_600
HOUR, DAY = 3600, 86400


def decide(elapsed, *, down=False, paused=False, busy=False, **keys):
    """What a schedule that was new at midnight does `elapsed` later: offsets run, and skips."""
    schedule = Schedule(**keys)
    timetable = ticks.timetable_of(schedule, UTC)
    now = MIDNIGHT + elapsed
    decision = ticks.decide(
        schedule,
        timetable,
        ticks.start_at(timetable, MIDNIGHT),
        now,
        watching_since=now if down else 0,
        paused=paused,
        busy=busy,
    )
    return [tick - MIDNIGHT for tick in decision.run], decision.skipped


@pytest.mark.parametrize("timing", [{"every": 60}, {"cron": "* * * * *"}])
@pytest.mark.parametrize(
    ("elapsed", "keys", "run", "skipped"),
    [
        (59.9, {}, [], {}),
        (60, {}, [60], {}),
        (61, {"missed": "skip"}, [60], {}),
        (61, {"missed": "skip", "down": True}, [], {"missed": 1}),
        (330, {}, [300], {"missed": 4}),
        (301, {}, [300], {"missed": 4}),
        (330, {"missed": "skip"}, [], {"missed": 5}),
        (210, {"missed": "run_all"}, [60, 120, 180], {}),
        (330, {"missed": "run_all", "max_missed": 2}, [240, 300], {"missed": 3}),
        (181, {"missed": "run_all", "busy": True}, [60, 120], {"overlap": 1}),
        (330, {"busy": True}, [], {"missed": 4, "overlap": 1}),
        (60, {"busy": True}, [], {"overlap": 1}),
        (60, {"busy": True, "overlap": "queue"}, [60], {}),
        (60, {"busy": True, "overlap": "allow"}, [60], {}),
        (330, {"paused": True, "missed": "run_all"}, [], {"paused": 5}),
    ],
)
def test_policies_choose_the_ticks_that_run(timing, elapsed, keys, run, skipped):
    assert decide(elapsed, **timing, **keys) == (run, skipped)


@pytest.mark.parametrize("timing", [{"every": 1}, {"cron": "* * * * * *"}])
def test_a_year_of_downtime_makes_one_job_and_counts_the_rest(timing):
    assert decide(365 * DAY + 0.5, down=True, **timing) == ([365 * DAY], {"missed": 365 * DAY - 1})


@pytest.mark.parametrize("seed", range(60))
def test_each_tick_is_run_once_or_counted_as_skipped(seed):
    rng = random.Random(seed)
    schedule = Schedule(
        **rng.choice(
            [
                {"every": 0.25},
                {"every": 7.001},
                {"cron": "*/2 * * * * *"},
                {"cron": "5,6 */2 * * * *"},
            ]
        ),
        missed=rng.choice(["skip", "run_once", "run_all"]),
        max_missed=rng.choice([1, 5]),
        overlap=rng.choice(["skip", "queue", "allow"]),
    )
    timetable = ticks.timetable_of(schedule, UTC)
    start = now = since = MIDNIGHT + rng.random()
    cursor = first = ticks.start_at(timetable, now)
    run, skipped = [], Counter()
    for _ in range(60):
        now = rng.choice([now + rng.expovariate(0.1), max(now, ticks.next_tick(timetable, cursor))])
        since = rng.choice([since, since, now])
        paused, busy = rng.random() < 0.1, rng.random() < 0.3
        decision = ticks.decide(
            schedule, timetable, cursor, now, watching_since=since, paused=paused, busy=busy
        )
        cursor = decision.cursor
        assert cursor.at <= now < ticks.next_tick(timetable, cursor)
        run += decision.run
        skipped.update(decision.skipped)

    passed = []
    for tick in ticks.upcoming(timetable, first, start):
        if tick > now:
            break
        passed.append(tick)
    assert run == sorted(set(run) & set(passed))
    assert len(run) + skipped.total() == len(passed)
    assert set(skipped) <= set(Skip)


def live_through(steps, duration, start=MIDNIGHT + 0.5, stride=10, **keys):
    """Real seconds at which jobs are made while the clock is stepped by `steps[real second]`."""
    schedule = Schedule(missed="run_all", overlap="allow", **keys)
    timetable = ticks.timetable_of(schedule, UTC)
    cursor, error, made, ids = ticks.start_at(timetable, start), 0, [], set()
    for real in range(0, duration, stride):
        error += steps.get(real, 0)
        now = start + real + error
        if real in steps:
            cursor, _ = ticks.after_clock_step(timetable, cursor, now, steps[real])
        decision = ticks.decide(schedule, timetable, cursor, now)
        cursor = decision.cursor
        made += [real] * len(decision.run)
        ids |= {ticks.job_id("a", tick, cursor) for tick in decision.run}
    assert len(ids) == len(made)
    return made


@pytest.mark.parametrize("step", [-HOUR, HOUR, -50, -400 * DAY])
@pytest.mark.parametrize("period", [10, 90, HOUR, 2 * HOUR])
def test_every_keeps_its_pace_when_the_clock_is_stepped(period, step):
    made = live_through({7300: step, 7500: step, 9000: -step}, 7 * HOUR, every=period)
    assert made == list(range(period, 7 * HOUR, period))


@pytest.mark.parametrize("step", [-HOUR, HOUR])
def test_interval_like_cron_neither_stalls_nor_bursts_when_the_clock_is_stepped(step):
    made = live_through({4030: step}, 3 * HOUR, cron="* * * * *")
    assert all(0 < later - earlier <= 60 for earlier, later in pairwise([0, *made, 3 * HOUR]))


@pytest.mark.parametrize("expression", ["30 2 * * *", "0 30 2 * * *", "30 2 */1 * *"])
@pytest.mark.parametrize("step", [-HOUR, HOUR])
@pytest.mark.parametrize("when", [2 * HOUR, 2 * HOUR + 2400])
def test_daily_job_runs_once_when_the_clock_is_stepped(expression, step, when):
    assert len(live_through({when: step}, 6 * HOUR, cron=expression)) == 1


def test_small_correction_repeats_no_hourly_job():
    assert live_through({HOUR + 60: -300}, 3 * HOUR, cron="@hourly") == [HOUR, 2 * HOUR + 300]


def test_clock_that_was_years_ahead_does_not_silence_a_daily_job():
    made = live_through({600: 900 * DAY, 1200: -900 * DAY}, 2 * DAY, stride=600, cron="30 2 * * *")
    assert made == [600, 9000, DAY + 9000]


def test_clock_that_was_years_behind_for_a_while_repeats_no_daily_job():
    steps = {4 * HOUR: -900 * DAY, 5 * HOUR: 900 * DAY}
    assert live_through(steps, 2 * DAY, stride=600, cron="30 2 * * *") == [9000, DAY + 9000]


def test_job_id_is_the_name_and_the_tick():
    assert ticks.job_id("a", MIDNIGHT, Cursor(0)) == "a@2027-01-01T00:00:00Z"
    assert ticks.job_id("a", MIDNIGHT + 0.07, Cursor(0)) == "a@2027-01-01T00:00:00.070Z"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"every": 90}, "Every 1m30s"),
        ({"every": 0.25}, "Every 250ms"),
        ({"cron": "30 2 * * *"}, "At 02:30 every day (UTC)"),
        ({"cron": "@REBOOT"}, "Once after each boot, when the daemon starts"),
    ],
)
def test_timetable_is_put_in_words(keys, words):
    assert ticks.timetable_of(Schedule(**keys), UTC).describe() == words
