"""workerd as an operator has it: from a package, in a booted system."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

from tests import sample_tasks
from tests.rig import SAMPLE_TASKS, until
from tests.system.box import Box, cached

TOP = Path(__file__).parents[2]
CATALOG = "/etc/workerd/workerd.yaml"
SPOOL = "/var/spool/workerd"
APP = "/srv/shop"


@cache
def package(kind):
    """The .deb or the RPM of this source. $WORKERD_DEB or $WORKERD_RPM names another."""
    if given := os.environ.get(f"WORKERD_{kind.upper()}"):
        return Path(given)
    files = [TOP / "pyproject.toml", TOP / "requirements.lock"]
    for folder in ("docs", "etc", "packaging", "systemd", "workerd"):
        files += sorted(f for f in (TOP / folder).rglob("*") if f.is_file() and f.suffix != ".pyc")
    folder = cached(
        kind,
        b"".join(bytes(file) + file.read_bytes() for file in files),
        lambda out: subprocess.run([TOP / "packaging/build.sh", kind, out], check=True),
    )
    return next(folder.iterdir())


class Host(Box):
    def install(self, kind="deb"):
        self.write(f"/root/workerd.{kind}", package(kind))
        # Debian's rpm knows nothing of what dpkg has installed.
        tool = {"deb": "dpkg -i", "rpm": "rpm -U --nodeps --replacepkgs --force-debian"}[kind]
        return self.run(f"{tool} /root/workerd.{kind}")

    def add_app(self):
        """The sample tasks, and two users: alice may submit jobs, and mallory may not."""
        self.write(f"{APP}/tasks.py", Path(sample_tasks.__file__))
        tasks = {name: {**task, "cwd": APP} for name, task in SAMPLE_TASKS.items()}
        self.write("/etc/workerd/conf.d/shop.yaml", json.dumps({"tasks": tasks}))
        self.run(f"""
            chown workerd {APP}
            echo 'path: [{APP}]' >>{CATALOG}
            useradd --user-group --groups workerd-submit alice
            useradd --user-group mallory
        """)

    def drop(self, jobs, user="alice"):
        lines = "".join(json.dumps(job) + "\n" for job in jobs).encode()
        self.run(f"cat >{SPOOL}/incoming/{os.urandom(4).hex()}.jsonl", user, lines)

    def reply(self, id, user="alice"):
        file = f"{SPOOL}/replies/{id}.json"
        until(lambda: self.succeeds(f"test -e {file}"), what=file)
        return json.loads(self.run(f"cat {file}", user))

    def evaluate(self, code):
        """The record of a job that runs Python code."""
        id = os.urandom(4).hex()
        self.drop([{"id": id, "task": "evaluate", "args": code, "reply": True}])
        return self.reply(id)

    def hold(self, id="held"):
        """Start a job that runs until `release`."""
        self.drop([{"id": id, "task": "hold", "args": id, "reply": True}])
        until(lambda: f"start {id}" in self.ledger(), what=f"{id} to start")

    def release(self):
        self.run(f"touch {APP}/gate")

    def ledger(self):
        return self.run(f"cat {APP}/ledger 2>/dev/null || true").splitlines()

    def status(self):
        return json.loads(self.run("workerd status --json"))

    def findings(self, options=""):
        """The doctor's, but for its due warning that the box's own disk is an overlay."""
        checks = json.loads(self.attempt(f"workerd doctor --json {options}").stdout)
        found = [finding for findings in checks.values() for finding in findings]
        return [finding for finding in found if "is on overlay" not in finding["message"]]

    def unit(self, property, name="workerd"):
        return self.run(f"systemctl show --value --property {property} {name}")

    def processes(self, user="workerd"):
        return self.attempt(f"pgrep --list-full --uid {user}").stdout.splitlines()
