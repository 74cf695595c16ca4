"""The watchdog speaks for the store too, not only for the master's loop."""

import subprocess
from contextlib import closing

from tests.rig import until
from tests.service_manager import ServiceManager


def test_watchdog_goes_unfed_while_a_commit_hangs(site):
    with closing(ServiceManager()) as manager:
        site.start(workers=1, env=manager.env)
        until(lambda: "WATCHDOG=1" in manager.heard)
        calls = "fsync,fdatasync"
        hang = ["-e", f"trace={calls}", "-e", f"inject={calls}:delay_enter=100s"]
        strace = ["strace", "-f", "-p", str(site.process.pid), *hang]
        with subprocess.Popen(strace, stderr=subprocess.PIPE) as tracer:
            try:
                assert b"attached" in tracer.stderr.readline()
                job = site.submit("echo")
                # The loop lives on: it reports its status, ten times over, and nothing else.
                until(lambda: [line[:7] for line in manager.heard[-10:]] == ["STATUS="] * 10)
            finally:
                tracer.kill()
        assert site.wait(job)["state"] == "succeeded"
        until(lambda: "WATCHDOG=1" in manager.heard[-2:])
