import contextlib
import json
import os
import pty
import subprocess

import pytest

from tests.rig import WORKERD, Site, until
from tests.web.rig import TOKEN, Api


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("submit"))
    yield Api(site).start()
    site.close()


@pytest.fixture
def running(api):
    return api.site


def piped(site, data, *words):
    command = [*WORKERD, "submit", *words, "-c", site.catalog]
    done = subprocess.run(command, input=data, capture_output=True)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@pytest.mark.parametrize(
    "data",
    [
        b'{"task": "echo", "args": [1]}\n{"task": "echo", "args": "b"}',
        b'\xef\xbb\xbf[\r\n {"Task": "echo",\r\n "args": [\r\n1]},\r\n{"task":"echo","args":"b"}]',
    ],
)
def test_jobs_come_from_stdin_as_a_file_holds_them(running, data):
    assert piped(running, data, "--wait") == (0, "1\nb\n", "")


def test_flags_fill_in_what_a_piped_job_leaves_out(running):
    data = b'{"task": "echo", "id": "own", "priority": 1}\n{"task": "echo", "args": [1.10]}'
    ids = piped(running, data, "-", "--priority", "5")[1].split()
    assert ids[0] == "own"
    assert [running.wait(id)["priority"] for id in ids] == [1, 5]
    assert "1.10" in running.cli("show", ids[1], "--json").stdout


@pytest.mark.parametrize(
    ("data", "words", "values"),
    [
        (b"\xef\xbb\xbfa b\r\n\r\n007\r\n12", ["--each", "value"], ["a b", "007", "12"]),
        (b"a\nb\0c\0", ["--each", "-0"], ["a\nb", "c"]),
        (b'1\n{"a": 2}\n', ["--each", "value", "--json-lines"], [1, {"a": 2}]),
        (b"", ["--each"], []),
    ],
)
def test_each_makes_one_job_a_line(running, data, words, values):
    status, out, _ = piped(running, data, "echo", *words, "--wait", "--json")
    assert (status, [record["result"] for record in json.loads(out)]) == (0, values)


def test_results_are_utf8_in_any_locale(running, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert piped(running, "café".encode(), "echo", "--each", "--wait") == (0, "café\n", "")


def test_each_job_also_gets_the_shared_arguments(running):
    id = piped(running, b"3\n", "count_up", "pause=0", "--each", "units", "--json-lines")[1].strip()
    assert running.wait(id)["args"] == {"pause": 0, "units": 3}


def test_wait_reports_every_failure_and_passes_it_on(running):
    status, out, err = piped(
        running, b"result = 1\n1/0\nresult = 3", "evaluate", "--each", "--wait"
    )
    assert (status, out) == (1, "1\n3\n")
    assert "ZeroDivisionError" in err
    assert err.endswith("1 of 3 jobs did not succeed\n")


@pytest.mark.parametrize(
    ("data", "words", "message"),
    [
        (b'{"task": "echo"}\n{"task": "ecko"}\n', [], 'stdin:2: unknown task "ecko"'),
        (b'{"task": "echo"}\n\n{"task": ', [], "stdin:3: "),
        (b"a\n\xff\n", ["echo", "--each"], "stdin:2: the line is not UTF-8"),
        ("a\n".encode("utf-16"), ["echo", "--each"], "stdin is UTF-16"),
        (b"a\0b\0", ["echo", "--each"], "add -0"),
        (b"1\nx\n", ["echo", "--each", "--json-lines"], "stdin:2: the line is not JSON"),
        (b"a\n", ["echo", "--each", "--id", "one"], "--id names one job"),
        (b"", ["echo", "--args", "[NaN]"], "args: "),
    ],
)
def test_one_bad_job_means_that_none_is_submitted(site, data, words, message):
    status, out, err = piped(site.configure(), data, *words)
    assert (status, out) == (2, "")
    assert message in err
    assert not site.incoming.exists()


def waited_for_the_start(site, *words):
    """What the command prints with --wait, after it has said that the daemon is down."""
    command = [*WORKERD, *words, "--wait", "-c", site.catalog]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as waiter:
        try:
            assert b"workerd is not running" in waiter.stderr.readline()
            site.start()
            return waiter.communicate(timeout=30)
        finally:
            waiter.kill()


def test_wait_says_that_the_daemon_is_down_and_outlasts_it(site):
    assert waited_for_the_start(site.configure(), "submit", "echo", "value=7") == (b"7\n", b"")


def test_wait_gives_up_after_its_timeout(running):
    done = running.cli("submit", "echo", "--delay", "1h", "--wait", "--timeout", "50ms", status=1)
    assert "has not ended after 0.05s, and goes on" in done.stderr


def test_wait_shows_the_jobs_progress_on_a_terminal(running, tmp_path):
    gate = tmp_path / "gate"
    code = "workerd.current_job().progress(17, 42)\n"
    code += f"while not os.path.exists({str(gate)!r}): time.sleep(0.005)"
    terminal, theirs = pty.openpty()
    command = [*WORKERD, "submit", "evaluate", f"code={code}", "--wait", "-c", running.catalog]
    os.set_blocking(terminal, False)
    with subprocess.Popen(command, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as waiter:
        shown = bytearray()

        def shows_progress():
            with contextlib.suppress(BlockingIOError):
                shown.extend(os.read(terminal, 65536))
            return b"17/42" in shown

        try:
            until(shows_progress)
        finally:
            gate.touch()
    assert waiter.returncode == 0
    os.close(terminal)
    os.close(theirs)


def test_spool_or_url_needs_no_catalog(api, tmp_path):
    env = {**os.environ, "WORKERD_TOKEN": TOKEN}
    for way in (["--spool", api.site.spool], ["--url", api.url]):
        command = [*WORKERD, "submit", "echo", "value=7", "--queue", "default", "--wait", *way]
        assert subprocess.check_output(command, cwd=tmp_path, env=env) == b"7\n"


def test_wait_follows_the_same_job_submitted_without_it(site):
    site.start()
    words = ("submit", "echo", "value=7", "--id", "twice", "--priority", "2")
    site.cli("pause")
    site.cli(*words)
    site.wait("twice", "queued")
    assert "goes on" in site.cli(*words, "--wait", "--timeout", "50ms", status=1).stderr
    site.cli("resume")
    assert site.cli(*words, "--wait").stdout == "7\n"
    data = b'{"task": "echo", "args": 1, "id": "new"}\n{"task": "echo", "args": 2}\n'
    data += b'{"task": "echo", "args": {"value": 7}, "id": "twice", "priority": 2}'
    assert piped(site, data, "--wait") == (0, "1\n2\n7\n", "")
    assert site.show("twice")["attempts"] == 1
    assert not os.listdir(site.rejected)


def test_wait_follows_a_first_job_that_the_daemon_had_not_taken_yet(site):
    words = ("submit", "echo", "value=7", "--id", "twice")
    site.configure().cli(*words)
    assert waited_for_the_start(site, *words) == (b"7\n", b"")
    site.cli(*words)
    site.run("echo")
    assert not os.listdir(site.rejected)


def test_wait_never_takes_a_different_jobs_result(api, monkeypatch):
    monkeypatch.setenv("WORKERD_TOKEN", TOKEN)
    api.site.run("echo", {"value": 7}, id="taken")
    words = ("submit", "echo", "--id", "taken", "--wait")
    for way in (["--spool", api.site.spool], [], ["--url", api.url]):
        for change in (["value=8"], ["value=7", "--priority", "1"]):
            assert "different job" in api.site.cli(*words, *change, *way, status=1).stderr
        assert api.site.cli(*words, "value=7", *way).stdout == "7\n"


def test_integers_arrive_exact_and_other_numbers_as_floats(running):
    data = b'{"task": "echo", "args": [[9007199254740993, 0.12345678901234567890, 1e2, "19.90"]]}'
    printed = '[9007199254740993, 0.12345678901234568, 100.0, "19.90"]\n'
    assert piped(running, data, "--wait") == (0, printed, "")
