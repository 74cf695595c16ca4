"""`make demo`: real jobs on a real daemon, which outlive the kill of a worker and of the master."""

import hashlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
CATALOG = """\
pool: {size: 2}
discover: [orders]
metrics: {listen: "127.0.0.1:PORT"}
tasks:
  checksum:
    command: [sha256sum, --, "{path}"]
  count_lines:
    call: tasks:count_lines
"""
TASKS = """\
import time

import workerd


def count_lines(paths):
    job = workerd.current_job()
    done, lines = job.saved or (0, 0)
    print(f"attempt {job.attempt} starts at file {done} of {len(paths)}")
    for done, path in enumerate(paths[done:], done + 1):
        with open(path) as file:
            lines += len(file.readlines())
        time.sleep(0.01)  # slow enough to be interrupted
        job.progress(done, len(paths))
        job.checkpoint([done, lines])
    return lines
"""


def step(text):
    print(f"\n== {text}", flush=True)


def workerd(*words):
    print("$ workerd", *words, flush=True)
    subprocess.run([sys.executable, "-m", "workerd", *words], check=True)


def ask(*words):
    command = [sys.executable, "-m", "workerd", *words, "--json"]
    return json.loads(subprocess.run(command, capture_output=True).stdout or "null")


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        if time.monotonic() > deadline:
            sys.exit("the demo has waited a minute in vain")
        time.sleep(0.01)
    return value


def show_checksums(paths):
    step(f"Drop {len(paths)} job files, one for each source file")
    for number, path in enumerate(paths):
        job = json.dumps({"task": "checksum", "args": {"path": path}})
        Path(f"spool/incoming/{number}.json").write_text(job)
    print(f"The last one holds: {job}")
    wait_for(lambda: ask("status")["jobs"]["succeeded"] == len(paths))
    workerd("jobs", "--limit", "3")
    for job in ask("jobs", "--limit", "0"):
        expected = hashlib.sha256(Path(job["args"]["path"]).read_bytes()).hexdigest()
        if job["result"].split()[0] != expected:
            sys.exit(f"job {job['id']} has the wrong checksum")
    print(f"All {len(paths)} checksums agree with Python's own.")


def show_recovery(paths):
    step("Start a long job, and kill -9 its worker")
    job = {"id": "lines", "task": "count_lines", "args": [paths], "reply": True}
    Path("spool/incoming/long.json").write_text(json.dumps(job))
    wait_for(Path("spool/replies/lines.progress").exists)
    pid = ask("show", "lines")["pid"]
    print(f"$ kill -9 {pid}")
    os.kill(pid, signal.SIGKILL)
    reply = Path("spool/replies/lines.json")
    wait_for(reply.exists)
    workerd("logs", "lines")
    record = json.loads(reply.read_text())
    print(f"The reply: {record['state']}, {record['attempts']} attempts, {record['result']} lines")
    if record["result"] != sum(len(Path(path).read_text().splitlines()) for path in paths):
        sys.exit("the line count is wrong")


def show_order():
    step("Charge an order, and kill -9 the daemon while it waits for approval")
    args = json.dumps({"order": 17, "total": "99.50", "parcels": ["box", "tube"]})
    workerd("submit", "fulfil", "--id", "order-17", "--args", args)
    wait_for(lambda: (ask("show", "order-17") or {}).get("state") == "waiting")
    print(f"It waits for {ask('show', 'order-17')['waiting_for']}")
    pid = ask("status")["pid"]
    print(f"$ kill -9 {pid}")
    os.kill(pid, signal.SIGKILL)
    workerd("signal", "order-17", "approved", '{"by": "ann"}')
    workerd("start")
    wait_for(lambda: ask("show", "order-17")["finished_at"])
    workerd("show", "order-17")
    workerd("logs", "order-17")
    order = ask("show", "order-17")
    charges = [each for each in order["steps"] if each["name"] == "charge"]
    if order["result"] != "shipped, approved by ann" or len(charges) != 1:
        sys.exit("the order was not charged once and shipped")


def show_rejection():
    step("Drop a file with a mistake")
    Path("spool/incoming/typo.json").write_text('{"task": "chekcsum"}')
    wait_for(Path("spool/rejected/typo.json").exists)
    print(Path("spool/rejected/typo.json.reason").read_text(), end="")


def show_metrics(port):
    step("Metrics that are not zero")
    wanted = ("workers", "worker_restarts", "attempts", "spool_rejected")
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        for line in response.read().decode().splitlines():
            if line.removeprefix("workerd_").startswith(wanted) and not line.endswith(" 0.0"):
                print(line)


def main():
    paths = sorted(str(path) for path in (REPOSITORY / "workerd").rglob("*.py"))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="workerd-demo-") as folder:
        os.chdir(folder)
        os.environ["WORKERD_CONFIG"] = f"{folder}/workerd.yaml"
        Path("workerd.yaml").write_text(CATALOG.replace("PORT", str(port)))
        Path("tasks.py").write_text(TASKS)
        shutil.copy(REPOSITORY / "docs/examples/orders.py", folder)
        step("Start the daemon")
        workerd("start")
        try:
            show_checksums(paths)
            show_recovery(paths)
            show_rejection()
            show_metrics(port)
            show_order()
            step("Status, and stop")
            workerd("status")
        finally:
            workerd("stop")


if __name__ == "__main__":
    main()
