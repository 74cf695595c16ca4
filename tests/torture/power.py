"""Cut the power to an ext4 under load: copy its image as the disk has it, and go on from that."""

import contextlib
import http.client
import itertools
import json
import os
import subprocess
import threading
import time
from random import Random

import workerd
from tests.rig import until
from tests.torture import disks, kills, launcher, ledger
from tests.web.rig import Api


class Senders:
    """Each notes a job only once its interface has acknowledged it."""

    def __init__(self, site, api, random):
        self._site, self._api, self._random = site, api, random
        self._client = workerd.Client(spool=site.spool)
        self._names = itertools.count()
        self.acknowledged = {}
        self.powered = False

    def _job(self, way):
        name = f"{way}{next(self._names)}"
        task, seconds = self._random.choice([("work", 0), ("work", 0.005), ("once", 0)])
        return {"id": name, "task": task, "args": {"name": name, "seconds": seconds}}

    def _note(self, jobs):
        if self.powered:
            self.acknowledged |= {job["id"]: job["task"] for job in jobs}

    def by_client(self):
        jobs = [self._job("client") for _ in range(self._random.choice([1, 1, 1, 20]))]
        self._client.submit_many(jobs)
        self._note(jobs)

    def by_http(self):
        if self._api.post("/jobs", job := self._job("http")).status == 202:
            self._note([job])

    def by_hand(self):
        """With no id, and nothing synced: safe only once the daemon shows it."""
        job = self._job("hand")
        name = job.pop("id")
        self._site.drop(job)
        query = "SELECT args FROM jobs ORDER BY seq DESC LIMIT 200"
        time.sleep(0.02)
        if any(json.loads(args)["name"] == name for (args,) in ledger.rows(self._site, query)):
            self._note([{**job, "id": name}])

    @contextlib.contextmanager
    def sending(self):
        def keep_sending(send):
            while self.powered:
                try:
                    send()
                except (OSError, http.client.HTTPException, workerd.WorkerdError):
                    if self.powered:
                        raise
                time.sleep(0.005)

        self.powered = True
        ways = (self.by_client, self.by_http, self.by_hand)
        threads = [threading.Thread(target=keep_sending, args=(way,)) for way in ways]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self.powered = False
            for thread in threads:
                thread.join()


def run(site, count, seed, faults=()):
    random, image, disk = Random(seed), site.folder / "image", site.folder / "disk"
    at_once = "lazy_itable_init=0,lazy_journal_init=0"  # so that nothing writes during a copy
    subprocess.run(["mkfs.ext4", "-q", "-E", at_once, image, "200M"], check=True)
    site.relocate(spool=disk / "spool", state=disk / "state")
    api, cuts, known = Api(site), [], 0
    ledger.install(site).configure(ledger.TASKS)
    senders = Senders(site, api, random)
    for cut in range(count + 1):
        with disks.mounted(image, disk, "loop,commit=300", "ext4"):
            if cut:
                assert ledger.rows(site, "PRAGMA integrity_check") == [("ok",)], "damaged"
            site.start(prefix=launcher.prefix(*faults))
            if cut == count:
                ledger.drain(site)
                figures = ledger.audit(site, senders.acknowledged, cuts)
                site.stop()
                break
            with senders.sending():
                goal = len(senders.acknowledged) + 20
                until(lambda goal=goal: len(senders.acknowledged) > goal)
                time.sleep(random.uniform(0, 0.2))
                senders.powered = False
                site.kill(everything=True)
            until(lambda: not kills.strays(site))
            lines, known = site.lines()[known:], len(site.lines())
            cuts.append(ledger.Kill(time.monotonic(), {int(line.split()[2]) for line in lines}))
            # Unmounting would sync. The image as it is now has only what was synced before.
            subprocess.run(["cp", "--sparse=always", image, f"{image}.copy"], check=True)
        os.rename(f"{image}.copy", image)
    return {"power_cuts": count, "acknowledged": len(senders.acknowledged), **figures}
