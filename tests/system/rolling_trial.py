"""Hosts without a spool share one database, and each is replaced while jobs keep coming.

Every fourth is killed with all its processes; the others are stopped.
"""

import json
import shutil
import threading
import time
from collections import Counter

import psycopg

from tests.rig import Site, until
from tests.system import cluster_tasks
from tests.system.postgres import sql

TASKS = {name: {"call": f"cluster_tasks:{name}"} for name in ("plain", "limited")}
SLOTS = 3
BATCH = 20
PERIOD = 0.05
ENQUEUE = "SELECT count(workerd.enqueue(job)) FROM unnest(%s::text[]) AS job"
SUCCEEDED = "SELECT coalesce(sum(jobs), 0) FROM workerd.counts WHERE state = 'succeeded'"
TRACES = """
    SELECT home FROM workerd.leases UNION SELECT home FROM workerd.hosts
    UNION SELECT home FROM workerd.outlines UNION SELECT home FROM workerd.replies
"""


def job(number):
    if number % BATCH == 0:
        return {"task": "limited", "args": [number, "narrow", SLOTS], "queue": "narrow"}
    return {"task": "plain", "args": [number]}


class Trial:
    def __init__(self, folder, url, env=None):
        self._folder = folder
        self._url = url
        self._env = env
        self._sites = []
        self._sent = 0
        self._enough = threading.Event()
        self._killed = set()

    def _start_host(self):
        name = f"host{len(self._sites)}"
        self._sites.append(site := Site(self._folder / name))
        shutil.copy(cluster_tasks.__file__, site.folder)
        site.base = {"store": self._url, "host": name, "spool": False, "lease": "6s"}
        return site.start(TASKS, workers=1, queues={"narrow": {"slots": SLOTS}}, env=self._env)

    def _send_jobs(self):
        with psycopg.connect(self._url, autocommit=True) as app:
            while not self._enough.wait(PERIOD):
                numbers = range(self._sent, self._sent + BATCH)
                app.execute(ENQUEUE, [[json.dumps(job(number)) for number in numbers]])
                self._sent += BATCH

    def _succeeded(self):
        return sql(self._url, SUCCEEDED)[0][0]

    def run(self, count):
        first = [self._start_host() for _ in range(count)]
        self.loaded_at = time.monotonic()
        sender = threading.Thread(target=self._send_jobs)
        sender.start()
        try:
            for number, old in enumerate(first):
                goal = self._succeeded() + 200
                until(lambda goal=goal: self._succeeded() >= goal, what="jobs to flow")
                self._start_host()
                if number % 4 == 1:
                    self._killed.add(old.base["host"])
                    old.kill(everything=True)
                else:
                    old.stop()
        finally:
            self._enough.set()
            sender.join()
        until(lambda: self._succeeded() >= self._sent, what="every job to end")
        until(lambda: len(sql(self._url, TRACES)) == count, what="the old hosts to be forgotten")
        return self._verify()

    def _verify(self):
        exceeded = self._folder / "exceeded"
        assert not exceeded.exists(), exceeded.read_text()
        rows = sql(self._url, "SELECT result::int, state, host FROM workerd.jobs")
        assert sorted(row[:2] for row in rows) == [(n, "succeeded") for n in range(self._sent)]
        runs = Counter(tuple(line.split()) for line in (self._folder / "ran").open())
        assert set(runs.values()) == {1}
        stored = {(str(number), host) for number, _, host in rows}
        again = runs.keys() - stored
        assert stored <= runs.keys() and {host for _, host in again} <= self._killed
        assert not any(site.spool.exists() for site in self._sites)
        hosts = {host for _, _, host in rows}
        return {"jobs": self._sent, "hosts_that_ran_jobs": len(hosts), "ran_again": len(again)}

    def close(self):
        for site in self._sites:
            site.close()
