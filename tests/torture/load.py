"""A steady mix of every kind of job, through every way in, that notes what was acknowledged."""

import http.client
import itertools
import json
import sys
import threading
import time

from tests.torture import ledger, verbs, workflows
from tests.torture.receiver import Receiver
from tests.web.rig import Api

SLOTS, RATE = 2, 10
POOL_SIZES = {"default": 3, "preloaded": 2, "php": 2}
QUEUES = {
    "narrow": {"slots": SLOTS},
    "paced": {"rate": f"{RATE}/s"},
    "shared": {"per_tenant": {"slots": 1}},
}
TASKS = {
    **ledger.TASKS,
    **workflows.TASKS,
    "wait": {"call": "ledgered:wait", "concurrency": 20},
    "command": {"command": [sys.executable, "-IS", "witness.py"], "retries": 20, "backoff": 0},
    "brief": {"call": "ledgered:work"},
    "leave": {"call": "ledgered:leave"},
    "pooled": {"call": "ledgered:work", "pool": "preloaded"},
    "builtin": {"builtin": "test"},
}
PHP_TASKS = {"php": {"call": "work", "pool": "php"}}
PHP_POOLS = {"php": {"size": POOL_SIZES["php"], "worker": ["php", "witness.php"]}}


class Load:
    def __init__(self, site, random, with_php=False):
        self.site = site
        self._with_php = with_php
        self.api = Api(site)
        self.receiver = Receiver()
        self.sent = {}  # the task of each job, by name
        self._random = random
        self._awaited = set()  # the ids of jobs with a callback and a reply
        self._bad_files = []
        self._names = itertools.count()
        self._over = threading.Event()
        self._workflows = workflows.Workflows(site)
        self._verbs = verbs.Verbs(site, self.job)
        senders = (self._drop, self._post, self._signal)
        self._senders = [threading.Thread(target=each) for each in senders]
        self.configure(schedules={"beat": {"task": "tick", "every": "1s"}})

    def configure(self, **settings):
        pools = {"preloaded": {"size": POOL_SIZES["preloaded"], "preload": True}}
        self.site.configure(
            TASKS | (PHP_TASKS if self._with_php else {}),
            workers=POOL_SIZES["default"],
            pools=pools | (PHP_POOLS if self._with_php else {}),
            queues=QUEUES,
            outbound={"allow": [self.receiver.address]},
            **settings,
        )

    def start(self):
        for sender in self._senders:
            sender.start()

    def stop(self):
        self._over.set()
        for sender in self._senders:
            if sender.is_alive():
                sender.join()

    def audit(self, kills):
        """Let all that was sent end, check it, and stop the daemon. Returns the figures."""
        site = self.site
        self.stop()
        self.configure()
        site.ask("reload")
        self._workflows.finish()
        self._verbs.finish()
        ledger.drain(site, 1800)  # a busy machine falls behind in a long trial
        figures = ledger.audit(site, self.sent, kills) | self._workflows.audit()
        assert not self._awaited - self.receiver.ids
        assert all(site.reply(id)["id"] == id for id in self._awaited)
        rejected = {file.name.partition(".json")[0] for file in site.rejected.iterdir()}
        assert {name.partition(".json")[0] for name in self._bad_files} <= rejected
        assert "Traceback" not in site.log()
        site.stop()
        notes = ledger.rows(site, "SELECT notes FROM jobs WHERE task = 'leave'")
        left = [
            each for (text,) in notes for each in json.loads(text or "{}").get("background", ())
        ]
        assert not [each for each in left if each["state"] == "running"]
        if "store" not in site.base:
            assert ledger.rows(site, "PRAGMA integrity_check") == [("ok",)]
        return figures

    def close(self):
        self.stop()
        self.receiver.close()

    def job(self, task="work", **args):
        """With no id, so that nothing hides a job that was accepted twice."""
        name = f"n{next(self._names)}"
        self.sent[name] = task
        return {"task": task, "args": {"data" if task == "builtin" else "name": name, **args}}

    def _any_runner(self, **args):
        [task] = self._random.choices(["work", "wait", "pooled", "command"], [8, 8, 8, 1])
        return self.job(task, seconds=self._random.choice([0, 0.002, 0.02]), **args)

    def _drop(self):
        weights = {
            self._one: 30,
            self._many: 4,
            self._with_a_bad_job: 4,
            self._written_in_place: 6,
            self._fan_out: 6,
            self._with_checkpoints: 6,
            self._workflow: 6,
            self._verbs.cancel: 2,
            self._verbs.cancel_and_retry: 2,
            self._verbs.replace_by_id: 2,
            self._verbs.replace_by_key: 2,
            self._with_callback_and_reply: 6,
            self._with_a_child_process: 4,
            self._async: 6,
            self._command: 2,
            self._builtin: 4,
            self._php: 8 if self._with_php else 0,
            self._leaving_a_process: 1,
            self._under_a_lock: 2,
            self._short_ones_under_a_lock: 2,
            self._of_tenants: 2,
            self._within_slots: 4,
            self._within_a_rate: 0.7,
            self._expiring: 4,
        }
        while not self._over.wait(self._random.uniform(0, 0.03)):
            [send] = self._random.choices(list(weights), list(weights.values()))
            send()

    def _one(self):
        task = self._random.choice(["work", "once", "pooled"])
        self.site.drop(self.job(task, seconds=self._random.choice([0, 0, 0.03])))

    def _many(self):
        self.site.drop([self.job() for _ in range(self._random.randrange(2, 100))])

    def _with_a_bad_job(self):
        self._bad_files.append(self.site.drop([self.job(), {"task": "none"}, self.job()]).name)

    def _written_in_place(self):
        (self.site.incoming / f"{next(self._names)}.jsonl").write_text(json.dumps(self.job()))

    def _fan_out(self):
        self.site.drop({"task": "fan", "args": [self.job(), self.job("once"), self._any_runner()]})

    def _with_checkpoints(self):
        self.site.drop(self.job("units", count=3))

    def _workflow(self):
        self._workflows.start(self.job(self._random.choice(list(workflows.TASKS))))

    def _with_callback_and_reply(self):
        id = f"called-{next(self._names)}"
        self.site.drop({**self.job(), "id": id, "callback": self.receiver.url, "reply": True})
        self._awaited.add(id)

    def _with_a_child_process(self):
        self.site.drop(self.job("child"))

    def _async(self):
        count = self._random.randrange(1, 8)
        self.site.drop([self.job("wait", seconds=self._random.random() / 20) for _ in range(count)])

    def _command(self):
        self.site.drop(self.job("command", seconds=0.1))

    def _builtin(self):
        self.site.drop(self.job("builtin", seconds=self._random.choice([0, 0.05])))

    def _php(self):
        seconds = self._random.choices([0, 0.02], [9, 1], k=self._random.choice([1, 30]))
        self.site.drop([self.job("php", seconds=each) for each in seconds])

    def _leaving_a_process(self):
        self.site.drop(self.job("leave", seconds=0.5))

    def _under_a_lock(self):
        key = self._random.choice("ab")
        self.site.drop([{**self._any_runner(lock=key), "lock": key} for _ in range(3)])

    def _short_ones_under_a_lock(self):
        """Such jobs are lined up behind the holder."""
        key = self._random.choice("cd")
        self.site.drop([{**self.job("brief", lock=key), "lock": key} for _ in range(15)])

    def _of_tenants(self):
        """To the ledger, a tenant's one slot is a lock."""
        keys = self._random.choices("xyz", k=6)
        jobs = [{**self._any_runner(lock=key), "queue": "shared", "tenant": key} for key in keys]
        self.site.drop(jobs)

    def _within_slots(self):
        self.site.drop([{**self._any_runner(slots=SLOTS), "queue": "narrow"} for _ in range(6)])

    def _within_a_rate(self):
        tasks = self._random.choices(["work", "wait", "pooled"], k=self._random.choice([2, 20]))
        self.site.drop([{**self.job(task, rate=RATE), "queue": "paced"} for task in tasks])

    def _expiring(self):
        """Behind jobs that take about as long as it may wait."""
        task, seconds = self._random.choice(["work", "wait", "pooled"]), self._random.random() / 10
        expires_at = time.time() + seconds
        late = {**self.job(task, start_by=time.monotonic() + seconds), "expires_at": expires_at}
        self.site.drop([*(self.job(task, seconds=0.01) for _ in range(6)), late])

    def _signal(self):
        while not self._over.wait(0.05):
            self._workflows.send_signals()

    def _post(self):
        """A job that got no answer is sent again under its id, as the manual says."""
        job = None
        while not self._over.wait(0.03):
            name = job["id"] if job else f"h{next(self._names)}"
            job = job or {"id": name, "task": "once", "args": {"name": name}}
            try:
                if self.api.post("/jobs", job).status < 300:
                    self.sent[name] = "once"
                    job = None
            except (OSError, http.client.HTTPException):
                pass
