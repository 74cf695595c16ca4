"""A task that misbehaves harms its own job at most."""

import pytest

from tests.rig import alive, outcomes, until
from tests.torture import gauges

CATALOG = {
    "workers": 1,
    "tasks": {
        "once": {"call": "tasks:evaluate", "on_crash": "fail"},
        "brief": {"call": "tasks:evaluate", "timeout": "200ms", "on_crash": "fail"},
    },
}
LOOK_AROUND = """
import sys, threading
print("x" * 300_000)
result = [
    os.getcwd(), dict(os.environ), os.umask(0o22), sys.stdin.read(), os.read(0, 9).decode(),
    sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])), str(signal.getsignal(signal.SIGINT)),
    str(signal.getsignal(signal.SIGCHLD)), signal.alarm(0),
    [each.name for each in threading.enumerate() if not each.daemon],
]
"""
EACH = "import contextlib\nfor fd in range(64):\n  with contextlib.suppress(OSError): "
SOCKETS = (
    "import stat\nsockets = [fd for fd in range(64) if os.path.exists(f'/dev/fd/{fd}') "
    "and stat.S_ISSOCK(os.fstat(fd).st_mode)]\n"
)
MISCHIEF = {
    "closes every descriptor": "os.closerange(0, 1024)",
    "closes the standard streams": "import sys; sys.stdin.close(); sys.stdout.close(); os.close(2)",
    "closes the first socket": SOCKETS + "os.close(sockets[0])",
    "closes the last socket": SOCKETS + "os.close(sockets[-1])",
    "scribbles on every descriptor": EACH + "os.write(fd, os.urandom(5000))",
    "makes descriptors non-blocking": EACH + "os.set_blocking(fd, False)",
    "replaces stdin": "os.dup2(os.open('tasks.py', os.O_RDONLY), 0)",
    "reads stdin": "input()",
    "calls exit": "exit(3)",
    "changes folder, umask and environment": "os.chdir('/'); os.umask(0o777); os.environ.clear()",
    "changes signal handlers": "signal.signal(signal.SIGINT, signal.SIG_IGN)\n"
    "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
    "blocks signals": "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())",
    "sets an alarm": "signal.alarm(5)",
    "forks and returns twice": "os.fork()",
    "becomes another program": "os.execv('/bin/true', ['true'])",
    "kills its process group": "os.killpg(0, signal.SIGKILL)",
    "leaves a thread": "import threading\ndef chatter():\n  for _ in range(50): print('late'); "
    "time.sleep(0.001)\nthreading.Thread(target=chatter).start()",
}


def looks_around(site):
    job = site.run("once", LOOK_AROUND)
    assert outcomes(job) == ["succeeded"], job["error"]
    assert site.output(job["id"]) == "x" * 300_000 + "\n"
    return job["result"]


@pytest.fixture(scope="module")
def norm(shared):
    return looks_around(shared)


@pytest.mark.parametrize("mischief", MISCHIEF)
def test_the_next_job_finds_all_as_usual(shared, norm, mischief):
    shared.submit("once", MISCHIEF[mischief])
    assert looks_around(shared) == norm


def test_a_task_that_stops_itself_times_out(shared, norm):
    stopped = shared.submit("brief", "os.killpg(0, signal.SIGSTOP)")
    assert looks_around(shared) == norm
    assert shared.wait(stopped)["error"]["kind"] == "timeout"


def test_a_child_that_leaves_the_session_and_its_parent_can_be_ended(shared, norm):
    code = (
        "r, w = os.pipe()\nif not os.fork():\n  os.setsid()\n  if not os.fork():\n"
        "    os.write(w, b'%d' % os.getpid()); time.sleep(600)\n  os._exit(0)\n"
        "result = int(os.read(r, 20))"
    )
    job = shared.run("once", code)
    assert looks_around(shared) == norm
    shared.ask("cancel", ids=[job["id"]])
    until(lambda: not alive(job["result"]))


def test_a_librarys_threads_cost_no_worker_until_they_pile_up(shared):
    code = (
        "import threading, concurrent.futures as futures\n"
        "os.pool = futures.ThreadPoolExecutor(); os.pool.submit(int).result()\n"
        "for _ in range({}): threading.Thread(target=time.sleep, args=[600], daemon=True).start()"
    )
    pid = shared.run("once", code.format(1))["pid"]
    assert shared.run("once", code.format(100))["pid"] == pid
    until(lambda: not alive(pid))


def test_printing_200_mb_costs_the_master_no_memory(shared):
    before = gauges.megabytes(shared.process.pid, "VmHWM")
    job = shared.run("once", "for _ in range(200): os.write(1, b'x' * 2**20)")
    assert job["state"] == "succeeded" and len(shared.output(job["id"])) < 1.1 * 2**20
    assert gauges.megabytes(shared.process.pid, "VmHWM") < before + 40
