"""No input crashes or stalls the master. `make torture` has the long form."""

import contextlib
from random import Random

import pytest

from tests.torture import fuzz, gauges
from workerd.operate import connect
from workerd.protocol import control, wire


def test_broken_job_files_and_requests_leave_the_daemon_healthy(site):
    fuzz.fuzz_daemon(site, 1000, Random(1))
    assert site.counts()["succeeded"] > 100 and site.metric("workerd_spool_rejected_total") > 100


def test_a_broken_catalog_gives_only_catalog_errors(site):
    fuzz.fuzz_catalog(site, 500, Random(1))


def test_a_workers_broken_lines_touch_only_their_own_job(site):
    fuzz.fuzz_protocol(site, 50, Random(1))
    assert site.counts()["failed"] > 10


def test_files_past_a_limit_are_refused_in_bounded_memory(site):
    fuzz.start(site)
    for name in [*list(fuzz.PAST_A_LIMIT)[:5], "a million unknown fields", "an id of 15 MB"]:
        fuzz.refuse(site, name)
    assert gauges.megabytes(site.process.pid, "VmHWM") < 300
    fuzz.check_health(site)


def test_a_file_past_the_size_limit_is_rejected_unread(site):
    site.start()
    with open(site.incoming / "huge.json", "wb") as file:
        file.truncate(2 << 30)
    assert "limits.file" in site.reason("huge.json")


def test_a_control_message_past_the_limit_is_hung_up_on(site):
    site.start()
    with connect(str(site.state)) as client:
        client.sendall(wire.LENGTH.pack(control.MOST_BYTES + 1))
        assert client.recv(1) == b""


def test_a_client_that_asks_and_never_reads_is_hung_up_on(site):
    site.start()
    questions = control.pack(control.Question(1, "x" * 80, {})) * 1000
    with contextlib.closing(connect(str(site.state))) as client, pytest.raises(ConnectionError):
        for _ in range(1000):
            client.sendall(questions)
    assert site.run("echo")["state"] == "succeeded"
