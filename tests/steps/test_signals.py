"""Signals are stored for a job, once for each id, and each is used once."""

import pytest

from tests.rig import until
from tests.steps.rig import script, signal, waiting
from workerd.core.errors import JobEnded, UnknownJob, UsageError


def test_a_signal_that_is_sent_again_under_its_id_changes_nothing(site):
    site.start()
    id = site.wait(site.submit("hold", delay="1h"), "scheduled")["id"]
    assert signal(site, id, signal_id="first") is True
    assert signal(site, id, signal_id="first") is False
    site.stop()
    assert "already" in site.cli("signal", id, "go", "--id", "first").stdout
    assert "sent" in site.cli("signal", id, "go", '{"by": "ann"}').stdout
    site.cli("cancel", id)
    assert "already" in site.cli("signal", id, "go", "--id", "first").stdout


def test_a_signal_that_no_job_could_use_is_an_error(site):
    site.start(limits={"result": "1KB", "steps": 2})
    with pytest.raises(UnknownJob):
        signal(site, "nobody")
    id = site.wait(site.submit("hold", delay="1h"), "scheduled")["id"]
    for fault, given in {
        "not JSON": {"value": float("nan")},
        "limits.result": {"value": "x" * 2000},
        "not a name": {"name": "a\0b"},
        "not an id": {"signal_id": "@1"},
    }.items():
        with pytest.raises(UsageError, match=fault):
            signal(site, id, **given)
    assert signal(site, id) and signal(site, id)
    with pytest.raises(UsageError, match=r"limits\.steps"):
        signal(site, id)
    assert "needs its quotes" in site.cli("signal", id, "go", "yes", status=2).stderr
    site.ask("cancel", ids=[id])
    with pytest.raises(JobEnded):
        signal(site, id)
    assert "has ended as cancelled" in site.cli("signal", id, "go", status=1).stderr


def test_signals_that_come_early_are_used_once_each_in_their_order(daemon):
    id = script(daemon, ["wait_for", "begin"], *[["wait_for", "go"]] * 3)
    waiting(daemon, id, "begin")
    for value in (1, 1, 2):
        signal(daemon, id, value=value, signal_id=f"number-{value}")
    assert daemon.show(id)["attempts"] == 1
    signal(daemon, id, "begin")
    assert waiting(daemon, id, '"go"')["attempts"] == 2
    assert not signal(daemon, id, value=1, signal_id="number-1")
    signal(daemon, id, value=3)
    assert daemon.wait(id)["result"] == [None, 1, 2, 3]


def test_a_timeout_raises_and_a_retry_waits_anew(daemon):
    job = daemon.wait(script(daemon, ["wait_for", "go", 0.02]))
    assert job["error"]["message"] == 'TimeoutError: the signal "go" did not come in time'
    daemon.ask("pause", queue="default", paused=True)
    daemon.ask("retry", ids=[job["id"]])
    signal(daemon, job["id"], value="second")
    daemon.ask("pause", queue="default", paused=False)
    assert daemon.wait(job["id"])["result"] == ["second"]


def test_a_signal_after_the_timeout_is_too_late_though_the_job_has_not_run_since(flows):
    flows.start({"script": {"queue": "slow"}}, queues={"slow": {"rate": "1/h"}})
    id = script(flows, ["wait_for", "go", 0.01])
    until(lambda: (job := flows.show(id)) and job["steps"] and job["state"] == "queued")
    signal(flows, id)
    flows.configure({"script": {"queue": "slow"}}, queues={"slow": {}}).ask("reload")
    assert "did not come in time" in flows.wait(id)["error"]["message"]


def test_a_signal_for_a_merged_job_reaches_the_one_that_runs(daemon):
    daemon.ask("pause", queue="default", paused=True)
    _, merged = (script(daemon, ["wait_for", "go"], unique="same") for _ in range(2))
    daemon.wait(merged, "waiting")
    signal(daemon, merged, value="here")
    daemon.ask("pause", queue="default", paused=False)
    assert daemon.wait(merged)["result"] == ["here"]


def test_a_signal_that_is_read_as_a_decimal_keeps_every_digit(daemon):
    id = daemon.submit("awaits_a_total")
    waiting(daemon, id, "go")
    daemon.cli("signal", id, "go", "12345678901234567.89")
    assert daemon.wait(id)["result"] == "Decimal('12345678901234567.89')"
