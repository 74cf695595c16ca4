"""Signals are stored for a job, once for each id."""

import pytest

from workerd.core.errors import JobEnded, UnknownJob, UsageError


def signal(site, id, name="go", value="null", **more):
    return site.ask("signal", id=id, name=name, value=value, **more)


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
        "not JSON": {"value": "{"},
        "limits.result": {"value": f'"{"x" * 2000}"'},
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
