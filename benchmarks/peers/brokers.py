"""Private, throw-away Redis and PostgreSQL servers on a free loopback port."""

import contextlib
import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tests.system.proxy import Proxy

ROUND_TRIP = 0.0025


class Broker(NamedTuple):
    pid: int
    url: str
    port: int
    before_launch: Callable[[], object] = lambda: None


def _free_port() -> int:
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        return int(sock.getsockname()[1])


@contextlib.contextmanager
def _serve(argv: list[str], cwd: str, ready: str, user: str | None = None) -> Iterator[int]:
    """Run a server for the length of the block, which begins once it has logged `ready`."""
    with tempfile.NamedTemporaryFile("w+") as log:
        server = subprocess.Popen(argv, cwd=cwd, user=user, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 30
            while ready not in (text := os.pread(log.fileno(), 1 << 16, 0).decode()):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{argv[0]} did not start:\n{text}")
                time.sleep(0.01)
            yield server.pid
        finally:
            server.send_signal(signal.SIGINT)
            server.wait()


@contextlib.contextmanager
def redis() -> Iterator[Broker]:
    port = _free_port()
    argv = ["redis-server", "--bind", "127.0.0.1", "--port", str(port)]
    argv += ["--appendonly", "yes", "--appendfsync", "always"]
    with tempfile.TemporaryDirectory() as data, _serve(argv, data, "Ready to accept") as pid:
        yield Broker(pid, f"redis://127.0.0.1:{port}/0", port)


@contextlib.contextmanager
def postgres() -> Iterator[Broker]:
    """Stock settings, so fsync and synchronous_commit are on."""
    port = _free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, user)
        programs = max(glob.glob("/usr/lib/postgresql/*/bin/"), default="")
        init = [
            f"{programs}initdb",
            "-D",
            data,
            "-U",
            "bench",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        subprocess.run(init, cwd=data, user=user, check=True, stdout=subprocess.DEVNULL)
        argv = [f"{programs}postgres", "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with _serve(argv, data, "ready to accept", user) as pid:
            yield Broker(pid, f"postgresql://bench@127.0.0.1:{port}/postgres", port)


@contextlib.contextmanager
def distant_postgres() -> Iterator[Broker]:
    """The workers reach it through a delay. The producer, which connects earlier, does not."""
    with postgres() as server, contextlib.closing(Proxy(server)) as proxy:

        def add_delay() -> None:
            proxy.round_trip = ROUND_TRIP

        yield Broker(server.pid, proxy.url_for(server.url), proxy.port, add_delay)
