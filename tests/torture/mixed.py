"""Every feature at random, with large and odd values, while a probe job must start at once."""

import json
import shutil
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random
from urllib.parse import urlencode

from tests.rig import ENDED, until
from tests.torture import gauges, ledger
from tests.torture.mixed_jobs import ANY, Jobs, Repeated
from tests.torture.receiver import Receiver
from tests.torture.verbs import verb
from tests.web.rig import Api
from workerd.store.queries.reader import IS_LISTED

MOST_MEGABYTES = 300
LONGEST_WAIT = 1.0
_MOST_QUEUED = 5000  # beyond which the load waits
_OWN = ("repeat", "shout", "count_results", "save", "submit_more", "flow", "alert")
_TASKS = {
    **{name: {"call": f"mixed_tasks:{name}"} for name in _OWN},
    "probe": {"call": "mixed_tasks:probe", "queue": "probe", "pool": "probe"},
    "boom": {"retries": 1, "backoff": 0.2, "on_failure": "alert"},
    "flaky": {"retries": 2, "backoff": 0.1},
    "sleep": {"timeout": 0.1},
    "nap": {"concurrency": 200},
    "count_up": {"slice": "1ms"},
    "cat": {"command": ["cat"], "result": "json"},
    "multi": {"builtin": "multi"},
    "hasty_multi": {"builtin": "multi", "timeout": 1},
}
_QUEUES = {
    "probe": {},
    "side": {"per_tenant": {"slots": 1, "rate": "200/s"}},
    "narrow": {"slots": 1},
    "paced": {"rate": "50/s"},
}
_SCHEDULES = {
    "beat": {"task": "echo", "every": "1s", "overlap": "queue", "queue": "side"},
    "spread": {"task": "multi", "args": {"echo": [1, 2], "boom": [None]}, "cron": "*/2 * * * * *"},
}
_FILTERS = [
    *({"queue": queue} for queue in ("side", "narrow", "passing")),
    *({"task": task} for task in ("multi", "nap", "boom", "repeat")),
    {"state": "waiting"},
    {"state": "scheduled"},
]
_TABLES_OF_JOBS = (
    "jobs",
    "payloads",
    "attempts",
    "edges",
    "line",
    "replies",
    "chores",
    "results",
    "steps",
    "signals",
)


class Trial:
    def __init__(self, site, random, scale):
        self._site = site
        self._random = random
        self._api = Api(site, max_body="64MB")
        self._receiver = Receiver()
        self._jobs = Jobs(random, scale, self._receiver.url)
        self._paused = set()
        self._has_passing_names = True
        self.steps = []  # when each began, and what it was
        self.sent = 0
        shutil.copy(Path(__file__).with_name("mixed_tasks.py"), site.folder)
        self._configure(_SCHEDULES, retention=3)

    def _configure(self, schedules, retention):
        tasks, queues, pools = dict(_TASKS), dict(_QUEUES), {"probe": {"size": 1}}
        if self._has_passing_names:
            tasks["passing"] = {"call": "tasks:echo", "pool": "passing"}
            queues["passing"] = {"slots": 2}
            pools["passing"] = {"size": {"min": 0, "max": 2}}
        self._site.configure(
            tasks,
            queues=queues,
            pools=pools,
            schedules=schedules,
            retention={"succeeded": retention, "failed": 3 * retention},
            outbound={"allow": [self._receiver.address]},
            log={"level": "warning"},
        )

    def step(self):
        weights = {
            self._send: 85,
            self._cancel_by_filter: 2,
            self._retry_by_filter: 2,
            self._act_on_a_recent_job: 5,
            self._pause_or_resume: 3,
            self._reload: 1,
            self._look: 2,
        }
        until(self._has_room, 300, "the daemon to catch up")
        [take] = self._random.choices(list(weights), list(weights.values()))
        began = time.monotonic()
        self.steps.append((began, take() or take.__name__))

    def _has_room(self):
        assert self._site.process.poll() is None, self._site.log()[-3000:]
        query = "SELECT jobs FROM counts WHERE state = 'queued' AND queue = 'default'"
        queued = sum(count for (count,) in ledger.rows(self._site, query))
        return queued < _MOST_QUEUED and not ledger.files_wait(self._site)

    def _send(self):
        name, jobs = self._jobs.next_file()
        self.sent += len(jobs)
        text = "".join(json.dumps(job) + "\n" for job in jobs)
        if self._random.random() < 0.7:
            self._site.drop(text)
            return f"{name}: a file of {len(jobs)} jobs, {len(text)} bytes"
        answer = self._post("/jobs", text, 202, 422)
        for rejection in answer.get("rejected", ()):  # the answer is in place of a reply
            expected = self._jobs.expected.pop(rejection["id"], None)
            assert not expected or "rejected" in expected.errors, rejection
        return f"{name}: a request of {len(jobs)} jobs, {len(text)} bytes"

    def _post(self, path, body, *statuses):
        answer = self._api.post(path, body)
        assert answer.status in statuses, (path, answer.text[:1000])
        return answer.json

    def _cancel_by_filter(self):
        chosen = self._random.choice(_FILTERS)
        return self._act_by_filter("cancel", chosen)

    def _retry_by_filter(self):
        state = self._random.choice(["failed", "cancelled", "expired"])
        chosen = {"state": state, **self._random.choice(_FILTERS[:-2])}
        return self._act_by_filter("retry", chosen)

    def _act_by_filter(self, op, chosen):
        path = f"/{op}?{urlencode(chosen)}"
        return f"{path}: {self._post(path, None, 200)}"

    def _act_on_a_recent_job(self):
        ids = list(self._jobs.expected)[-20:]
        op = self._random.choice(["cancel", "retry"])
        self._site.ask(op, ids=self._random.sample(ids, min(len(ids), 3)))

    def _pause_or_resume(self):
        queues = ["side", "narrow", "passing"] if self._has_passing_names else ["side", "narrow"]
        queue = self._random.choice(sorted(self._paused) * 2 + queues)
        self._paused ^= {queue}
        self._site.ask("pause", queue=queue, paused=queue in self._paused)

    def _reload(self):
        self._has_passing_names = not self._has_passing_names
        self._configure(_SCHEDULES, retention=self._random.choice([1, 3, 10]))
        self._site.ask("reload")

    def _look(self):
        """As the dashboard and Prometheus do."""
        for path in ("/status", "/jobs", "/failures", "/jobs?text=%E6%BC%A2", "/rejected"):
            assert self._api.get(path).status == 200, path
        assert self._site.get("/metrics")[0] == 200

    def finish(self):
        """Let every job end, and check each end. Returns how many ended in each state."""
        site = self._site
        self._configure({}, retention=3600)
        site.ask("reload")
        until(lambda: not ledger.files_wait(site), 600, "every file to be stored")
        site.drop([verb("delete_schedule", None, name=name) for name in self._jobs.schedules])
        for queue in self._paused:
            site.ask("pause", queue=queue, paused=False)
        ledger.drain(site, 600)
        until(lambda: not ledger.rows(site, "SELECT 1 FROM chores UNION SELECT 1 FROM replies"))
        ledger.drain(site, 600)  # the last chores may have made callbacks
        states = Counter(self._check(*each) for each in self._jobs.expected.items())
        by_state = f"SELECT state, count(*) FROM jobs WHERE {IS_LISTED} GROUP BY state"
        stored = Counter(dict(ledger.rows(site, by_state)))
        assert stored == Counter(site.counts())
        assert site.get("/healthz") == (200, "ok\n")
        return states

    def _check(self, id, expected):
        reply = self._site.reply(id)
        state, error = reply["state"], reply["error"]
        assert state in ENDED, (id, state)
        assert state != "failed" or error["kind"] in expected.errors, (id, error)
        assert state != "expired" or expected.may_expire, id
        if state == "succeeded" and expected.result is not ANY:
            result = expected.result
            if isinstance(result, Repeated):
                result = result.text * result.times
            is_right = reply["result"] == result
            assert is_right, (id, str(reply["result"])[:200], reply["result_omitted"])
        if id in self._jobs.with_callback and state == "succeeded":
            assert id in self._receiver.ids, f"no callback for {id}"
        return state

    def empty_the_store(self):
        """Retention must leave no row of any job behind."""
        self._configure({}, retention=0.1)
        self._site.ask("reload")
        for table in _TABLES_OF_JOBS:
            query = f"SELECT 1 FROM {table} LIMIT 1"
            until(lambda query=query: not ledger.rows(self._site, query), 120, f"no {table}")

    def close(self):
        self._receiver.close()


@contextmanager
def probing(site):
    """Send a probe job 20 times a second. Gives the list of those that were sent."""
    sent, over = [], threading.Event()

    def send():
        while not over.wait(0.05):
            sent.append(time.monotonic())
            site.drop({"task": "probe", "args": sent[-1]}, f"probe{len(sent)}.json")

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield sent
    finally:
        over.set()
        sender.join()


def run(site, count, seed, scale=1, longest_wait=LONGEST_WAIT):
    with closing(Trial(site, Random(seed), scale)) as trial:
        site.start()
        with probing(site) as probes:
            for _ in range(count):
                trial.step()
        states = trial.finish()
        trial.empty_the_store()
    megabytes = gauges.megabytes(site.process.pid, "VmHWM")
    site.stop()
    waits = sorted((float(wait), float(at)) for at, wait in map(str.split, site.lines("probes")))
    worst, sent_at = waits[-1]
    figures = {
        "steps": count,
        "jobs_sent": trial.sent,
        "ends_checked": states,
        "probes": len(probes),
        "probe_wait": {
            "median": round(waits[len(waits) // 2][0], 3),
            "p99": round(waits[len(waits) * 99 // 100][0], 3),
            "most": round(worst, 3),
        },
        "master_mb_at_peak": megabytes,
    }
    before_the_worst = [what for at, what in trial.steps if at < sent_at + worst][-10:]
    assert "Traceback" not in site.log()
    assert len(waits) == len(probes), figures
    assert megabytes < MOST_MEGABYTES, figures
    assert worst < longest_wait, (figures, before_the_worst)
    return figures
