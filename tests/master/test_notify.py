"""What the daemon tells its service manager, heard on a real notify socket."""

import os
import signal
from contextlib import closing

import pytest

from tests.rig import until
from tests.service_manager import ServiceManager


@pytest.fixture
def manager():
    with closing(ServiceManager()) as made:
        yield made


def test_states_are_announced_in_order_and_a_failed_reload_ends_ready(site, manager):
    def states():
        return [
            line[:-2] for line in manager.heard if line in ("READY=1", "RELOADING=1", "STOPPING=1")
        ]

    site.configure(workers=1, pool={"stop_timeout": 600}).start(env=manager.env)
    until(lambda: manager.heard.count("WATCHDOG=1") > 1)
    site.cli("reload")
    site.catalog.write_text("tasks: {größe→: 1}")
    site.process.send_signal(signal.SIGHUP)
    until(lambda: len(states()) == 5)
    site.stop()
    until(lambda: "EXTEND_TIMEOUT_USEC=630000000" in manager.heard)
    assert states() == ["READY", "RELOADING", "READY", "RELOADING", "READY", "STOPPING"]


def test_reason_for_a_failed_start_becomes_the_status_whatever_its_letters(site, manager):
    site.catalog.write_text("tasks: {}\n→: 1\n")
    site.cli("run", status=2, env=os.environ | manager.env)
    until(lambda: manager.heard)
    assert manager.heard[0].startswith(f"STATUS={site.catalog}:2: ")
    assert "READY=1" not in manager.heard
