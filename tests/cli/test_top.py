import contextlib
import os
import pty
import subprocess
import termios

from tests.rig import WORKERD, until

CATALOG = {"schedules": {"yearly": {"task": "echo", "cron": "0 0 1 1 *"}}}


def test_pipe_gets_one_reading_with_callers_text_made_harmless(shared):
    shared.run("boom", "bad \x1b[2J input")
    text = shared.cli("top", "--interval", "10ms").stdout
    assert "ValueError: bad \\x1b[2J input" in text and "yearly" in text and "\x1b" not in text
    assert shared.json("top", "--interval", "10ms")["activity"]["failed"] == 0


def test_terminal_follows_the_workers_until_q_and_is_left_as_it_was(shared):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (40, 120))
    os.set_blocking(ours, False)
    before, screen = termios.tcgetattr(theirs), bytearray()
    command = [*WORKERD, "top", "--interval", "50ms", "-c", shared.catalog]
    top = subprocess.Popen(
        command, stdin=theirs, stdout=theirs, env={**os.environ, "TERM": "xterm"}
    )

    def shows(text):
        with contextlib.suppress(BlockingIOError):
            screen.extend(os.read(ours, 1 << 16))
        return text in screen

    try:
        until(lambda: shows(b"Succeeded"))
        shared.submit("hold", id="watched")
        until(lambda: shows(b"watched"))
        os.write(ours, b"q")
        until(lambda: shows(b"\x1b[?1049l"))
        assert top.wait(30) == 0 and termios.tcgetattr(theirs) == before
    finally:
        top.kill()
        os.close(ours), os.close(theirs)


def test_with_no_daemon_it_says_so(site):
    assert "not running" in site.configure().cli("top", status=3).stderr
