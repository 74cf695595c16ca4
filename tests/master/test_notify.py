"""What the daemon tells its service manager, heard on a real notify socket."""

import os
import signal
import socket
import threading

import pytest

from tests.rig import until


@pytest.fixture
def heard(site):
    """The lines that have reached `site.notify`, the variables that a manager would set."""
    lines, name = [], f"workerd-{os.urandom(8).hex()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{name}")

        def listen():
            while message := manager.recv(4096):
                lines.extend(message.decode().splitlines())

        thread = threading.Thread(target=listen)
        thread.start()
        site.notify = {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "600000"}
        yield lines
        manager.shutdown(socket.SHUT_RD)
        thread.join()


def test_states_are_announced_in_order_and_a_failed_reload_ends_ready(site, heard):
    def states():
        return [line[:-2] for line in heard if line in ("READY=1", "RELOADING=1", "STOPPING=1")]

    site.configure(workers=1, pool={"stop_timeout": 600}).start(env=site.notify)
    until(lambda: heard.count("WATCHDOG=1") > 1)
    site.cli("reload")
    site.catalog.write_text("tasks: {größe→: 1}")
    site.process.send_signal(signal.SIGHUP)
    until(lambda: len(states()) == 5)
    site.stop()
    until(lambda: "EXTEND_TIMEOUT_USEC=630000000" in heard)
    assert states() == ["READY", "RELOADING", "READY", "RELOADING", "READY", "STOPPING"]


def test_reason_for_a_failed_start_becomes_the_status_whatever_its_letters(site, heard):
    site.catalog.write_text("tasks: {}\n→: 1\n")
    site.cli("run", status=2, env=os.environ | site.notify)
    until(lambda: heard)
    assert heard[0].startswith(f"STATUS={site.catalog}:2: ")
    assert "READY=1" not in heard
