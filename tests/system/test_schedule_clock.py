"""A daemon whose wall clock libfaketime steps. The host's own clock is never touched."""

import glob
import time
from datetime import UTC, datetime
from itertools import pairwise

import pytest

import workerd
from tests.rig import until

PERIOD = 0.2
STAMP = {"task": "evaluate", "overlap": "allow", "missed": "run_all"}


def stamps(site, name):
    return [float(line.split()[1]) for line in site.lines() if line.startswith(name)]


def stamping(name, **timing):
    return {**STAMP, **timing, "args": {"code": f"mark(f'{name} {{time.monotonic()}}')"}}


@pytest.mark.parametrize("step", [-3600, 3600])
def test_clock_step_repeats_no_daily_job_and_neither_stalls_nor_bursts(site, step):
    (library,) = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    offset_file = site.folder / "offset"

    def set_clock(offset):
        (site.folder / "draft").write_text(f"{offset:+d}\n")
        (site.folder / "draft").rename(offset_file)

    def step_to(moment):
        noticed = site.log().count("the clock was stepped")
        set_clock(int(moment - time.time()))
        until(lambda: site.log().count("the clock was stepped") > noticed)

    def wait_for_beats(count):
        enough = len(stamps(site, "every")) + count
        until(lambda: len(stamps(site, "every")) >= enough)

    set_clock(0)
    env = {
        "LD_PRELOAD": library,
        "FAKETIME_TIMESTAMP_FILE": str(offset_file),
        "FAKETIME_CACHE_DURATION": "1",
        "DONT_FAKE_MONOTONIC": "1",
    }
    schedules = {
        "every": stamping("every", every=PERIOD),
        "cron": stamping("cron", cron="* * * * * *"),
    }
    daily = datetime.fromtimestamp(time.time() + 6 * 3600, UTC)
    schedules["daily"] = stamping("daily", cron=f"{daily:%S %M %H} * * *")
    began = time.monotonic()
    site.start({"hold": {"timeout": "10m"}}, 3, env=env, timezone="UTC", schedules=schedules)
    workerd.Client(site.spool).schedules.put("put", **stamping("put", every=1, missed="run_once"))
    held = site.wait(site.submit("hold"), "running")["id"]

    step_to(daily.timestamp() - 2)
    until(lambda: stamps(site, "daily"))
    step_to(daily.timestamp() + step)
    wait_for_beats(10)
    step_to(daily.timestamp() - 2)  # the daily job's time comes again
    wait_for_beats(20)

    assert site.show(held)["state"] == "running"
    assert len(stamps(site, "daily")) == 1
    for name, period in (("every", PERIOD), ("cron", 1), ("put", 1)):
        times = sorted(stamps(site, name))
        assert max(b - a for a, b in pairwise([*times, time.monotonic()])) < period + 3
        assert len(times) <= (times[-1] - began) / period + 8
