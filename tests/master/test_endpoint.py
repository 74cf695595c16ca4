"""A scrape that meets a limit of the host costs the daemon nothing."""

import resource
import select
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from workerd.linux.listening import bind
from workerd.master.loop import Loop
from workerd.master.monitoring.endpoint import Endpoint
from workerd.master.monitoring.metrics import Metrics


def _scrape_past(limit):
    """In a process of its own, since a loop takes over signals and a limit binds all threads."""
    loop, server, client = Loop(), bind("127.0.0.1:0"), socket.socket()
    Endpoint(loop, server, Metrics(), dict)
    client.connect(server.getsockname())
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == "threads":
        threading.stack_size(1 << 60)  # none can start, as when tasks have used up TasksMax
    else:
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, descriptors[1]))
    turns, end = 0, time.monotonic() + 0.3
    while time.monotonic() < end:
        loop.turn(end)
        turns += 1
    assert turns < 20, "the loop spins"
    threading.stack_size(0)
    resource.setrlimit(resource.RLIMIT_NOFILE, descriptors)
    client = socket.create_connection(server.getsockname())
    client.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
    while not select.select([client], [], [], 0)[0]:
        loop.turn(time.monotonic() + 0.01)
    assert client.recv(12) == b"HTTP/1.0 200"


@pytest.mark.parametrize("limit", ["threads", "descriptors"])
def test_scrape_at_a_limit_neither_ends_nor_spins_the_loop_and_the_next_is_served(limit):
    code = f"from tests.master.test_endpoint import _scrape_past; _scrape_past({limit!r})"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])
