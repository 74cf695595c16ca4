"""A flood of files is claimed by a second process, the courier."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from tests.rig import until
from workerd.linux.processes import children

FLOOD = 8000


def courier_of(site):
    for pid in children(site.process.pid):
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"workerd: courier"):
                return pid
    return None


def flood(site, first):
    """Returns the courier's pid, or -1 if it came and went unseen."""
    site.process.send_signal(signal.SIGSTOP)
    for number in range(first, first + FLOOD):
        site.drop({"task": "mark", "args": number})
    site.process.send_signal(signal.SIGCONT)
    return until(lambda: courier_of(site) or -(len(site.lines()) == first + FLOOD))


@pytest.mark.parametrize("killed", [False, True], ids=["undisturbed", "killed"])
def test_each_file_of_a_flood_runs_once_and_in_order(site, killed):
    site.start(workers=1)
    files = FLOOD
    while (courier := flood(site, files - FLOOD)) < 0:
        files += FLOOD
    if killed:
        with contextlib.suppress(ProcessLookupError):
            os.kill(courier, signal.SIGKILL)
    site.wait_for_count(files)
    assert site.lines() == list(map(str, range(files)))
    until(lambda: not courier_of(site))
    until(lambda: not any((site.spool / ".claimed").glob("*.json")))


def test_a_stop_during_a_flood_leaves_no_stored_file_behind(site):
    for number in range(4 * FLOOD):
        site.drop({"task": "echo", "args": number})
    site.start()
    until(lambda: site.counts()["succeeded"] > FLOOD)
    site.stop()
    files = [*site.incoming.glob("*.json"), *(site.spool / ".claimed").glob("*.json")]
    assert len(files) + sum(site.counts().values()) == 4 * FLOOD
