"""Three daemons, each in its own network namespace, share 100,000 jobs through every fault.

It must be process 1 of a private namespace, in which it builds its network: see its test.
"""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from tests.rig import Site, outcomes, until
from tests.system import cluster_tasks
from tests.system.postgres import PostgresServer, sql

WAVES, WAVE = 4, 25_000
SLOTS, RATE = 3, 50
TASKS = {name: {"call": f"cluster_tasks:{name}"} for name in ("plain", "limited")}
QUEUES = {"narrow": {"slots": SLOTS}, "paced": {"rate": f"{RATE}/s"}, "long": {}}


def ip(words, *prefix):
    subprocess.run([*prefix, "ip", *words.split()], check=True)


class Host(Site):
    def __init__(self, folder, name, number, url):
        super().__init__(folder / name)
        self.name = name
        shutil.copy(cluster_tasks.__file__, self.folder)
        self.base = {"store": url, "host": name, "queues": QUEUES}
        self.configure(TASKS, workers=3)
        # The namespace lasts as long as this process, which ends with ours.
        anchor = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        namespace = f"/proc/{anchor.pid}/ns/net"
        until(lambda: os.readlink(namespace) != os.readlink("/proc/self/ns/net"))
        self.inside = ["nsenter", f"--net={namespace}"]
        ip(f"link add to-{name} type veth peer name uplink netns {anchor.pid}")
        self.plug(True)
        ip(f"address add 10.77.0.{number}/24 dev uplink", *self.inside)
        ip("link set uplink up", *self.inside)
        ip("link set lo up", *self.inside)

    def plug(self, joined):
        """Unplugged, its link stays up and its packets vanish."""
        ip(f"link set to-{self.name} up {'master switch' if joined else 'nomaster'}")

    def boot(self):
        return self.start(prefix=self.inside)


def job(number):
    kind, plain = number % 100, {"id": f"n{number}", "task": "plain", "args": [number]}
    if kind == 1:
        return plain | {"task": "limited", "args": [number, "narrow", SLOTS], "queue": "narrow"}
    if kind == 2:
        key = f"key{number % 3}"
        return plain | {"task": "limited", "args": [number, key, 1], "lock": key}
    if kind == 3:
        return plain | {"after": f"n{number - 1}", "reply": True}
    if number % 500 == 4:
        return plain | {"queue": "paced"}
    # With no id of their own, jobs would be doubled if a file were read twice.
    return {"task": "plain", "args": [number]}


class Trial:
    def __init__(self, folder, server):
        self.folder, self.server, self.url = folder, server, server.new_database()
        self.hosts = [Host(folder, name, n, self.url).boot() for n, name in enumerate("abc", 2)]
        self.desk = Site(folder / "desk").configure(store=self.url)
        self._waves, self._long = iter(range(WAVES)), itertools.count(1)
        self.reply_hosts = {}

    def wave(self):
        """Drop jobs on every host, and return when they are in full flow."""
        first, before = next(self._waves) * WAVE, self.desk.counts()["succeeded"]
        for start, host in zip(range(first, first + WAVE, 1000), itertools.cycle(self.hosts)):
            jobs = list(map(job, range(start, start + 1000)))
            host.drop(jobs)
            self.reply_hosts |= {each["id"]: host for each in jobs if each.get("reply")}
        self.desk.wait_for_count(before + 1000)

    def long_job_on(self, host):
        """A job that runs until the end, and would notice a second copy of itself."""
        while True:
            number = next(self._long)
            args = [-number, f"long{number}", 1, 0]
            id = host.submit("limited", args, id=f"long{number}", queue="long")
            if self.desk.wait(id, "running")["host"] == host.name:
                return id
            host.ask("cancel", ids=[id])

    def seconds_to_move(self, id, host):
        began = time.monotonic()
        until(lambda: self.desk.show(id)["attempts"] == 2, what=f"{id} to leave {host.name}")
        seconds = time.monotonic() - began
        assert self.desk.show(id)["host"] != host.name
        return round(seconds, 2)

    def run(self):
        a, b, c = self.hosts
        self.wave()
        b.kill()  # the master alone, and straight back
        b.boot()

        long = self.long_job_on(c)
        self.wave()
        c.plug(False)
        moves = {"partition": self.seconds_to_move(long, c)}
        assert c.status()["problems"]["store"] and "the lease has lapsed" in c.log()
        c.plug(True)
        until(lambda: not c.status()["problems"], what="c to rejoin")
        c.ask("cancel", ids=[long])

        long = self.long_job_on(a)
        self.wave()
        self.server.stop(signal.SIGQUIT)
        self.server.start()

        self.wave()
        assert outcomes(self.desk.show(long)) == ["running"], "a short outage reruns nothing"
        a.kill(everything=True)
        moves["kill"] = self.seconds_to_move(long, a)
        a.boot()
        (self.folder / "finish").touch()
        self.desk.wait_for_count(WAVES * WAVE + 1, seconds=120)
        return self.verify() | {"seconds_to_move": moves}

    def verify(self):
        exceeded, numbers = self.folder / "exceeded", list(range(WAVES * WAVE))
        assert not exceeded.exists(), exceeded.read_text()
        ended = "SELECT result, state, host FROM workerd.jobs WHERE queue <> 'long'"
        rows = sql(self.url, ended)
        assert {state for _, state, _ in rows} == {"succeeded"}
        assert sorted(int(result) for result, _, _ in rows) == numbers
        ran = Counter(int(line.split()[0]) for line in (self.folder / "ran").open())
        assert ran.keys() >= set(numbers)
        for id, host in self.reply_hosts.items():
            assert host.reply(id)["state"] == "succeeded"
        paced = "SELECT created_at, started_at FROM workerd.jobs WHERE queue = 'paced' ORDER BY 2"
        times = sql(self.url, paced)
        for since, _ in times:  # of the jobs that came after any moment, none is ahead of the rate
            starts = [started for created, started in times if created >= since]
            assert all(start - since >= n / RATE - 0.03 for n, start in enumerate(starts))
        by_host = Counter(host for _, _, host in rows)
        assert by_host.keys() == set("abc")
        again = sum(ran[number] > 1 for number in numbers)
        return {"succeeded": len(rows), "by_host": by_host, "ran_again": again}


def main(folder):
    assert os.getpid() == 1, "run it in namespaces of its own"
    ip("link set lo up")
    ip("link add switch address 02:00:00:00:00:01 type bridge")
    ip("address add 10.77.0.1/24 dev switch")
    ip("link set switch up")
    with ExitStack() as stack:
        trial = Trial(folder, stack.enter_context(closing(PostgresServer("10.77.0.1"))))
        for host in trial.hosts:
            stack.callback(host.close)
        print(json.dumps(trial.run()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
