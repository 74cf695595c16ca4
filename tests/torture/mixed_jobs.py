"""Jobs of every shape for the mixed trial, each with what may become of it."""

import itertools
import time
from typing import Any, NamedTuple

from tests.torture.verbs import verb

ANY = object()
TEXTS = ["plain", "é", "漢字", "😀", "\0", '"\\\n', "\u2028\u202e", "'; -- %s {0}", "\ufffe"]
ODD_VALUES = [None, "", [], {}, {"": {"": None}}, 2**63, -(10**40), 1.7e308, 5e-324, *TEXTS]
_MB = 1 << 20


class Expected(NamedTuple):
    """Any job may also be cancelled."""

    result: Any = ANY  # should it succeed
    errors: tuple[str, ...] = ()  # the kinds with which it may fail
    may_expire: bool = False


class Repeated(NamedTuple):
    """A large result, described so that the trial need not hold it."""

    text: str
    times: int


class Jobs:
    """Each method in `weights` returns the jobs of one file or request."""

    def __init__(self, random, scale, callback):
        """`scale` is 1 for sizes up to the default limits, and less for a short trial."""
        self._random = random
        self._scale = scale
        self._callback = callback
        self._numbers = itertools.count()
        self.expected = {}  # by id
        self.with_callback = set()
        self.schedules = set()  # the names of those that may have been put
        self.weights = {
            self.odd_value: 12,
            self.large_argument: 2,
            self.large_result: 3,
            self.large_output: 2,
            self.large_checkpoint: 1,
            self.past_a_limit: 1,
            self.bulk: 2,
            self.bulk_of_tenants: 2,
            self.chain: 2,
            self.join: 2,
            self.join_of_large_results: 1,
            self.fan_out: 3,
            self.fan_out_of_large_results: 1,
            self.nested_fan_out: 3,
            self.after_an_earlier_job: 4,
            self.line_at_a_lock: 3,
            self.merged: 3,
            self.cycle: 3,
            self.failing: 6,
            self.timed: 5,
            self.async_burst: 3,
            self.submitting: 2,
            self.in_a_passing_place: 5,
            self.workflow: 5,
            self.replaced: 3,
            self.schedule: 2,
        }

    def next_file(self):
        [make] = self._random.choices(list(self.weights), list(self.weights.values()))
        return make.__name__, make()

    def _size(self, most):
        """Mostly small, and now and then the most."""
        most = max(int(most * self._scale), 2)
        return most if self._random.random() < 0.05 else int(most ** self._random.random())

    def _text(self, most_bytes):
        """Within so many bytes as JSON, however that escapes it."""
        text = self._random.choice(TEXTS)
        return Repeated(text, max(self._size(most_bytes) // (12 * len(text)), 1))

    def _id(self):
        return f"j{next(self._numbers)}"

    def _job(self, task, args=None, expected=None, **fields):
        """One whose end is checked, through its reply: retention soon removes the job itself."""
        job = {"id": self._id(), "task": task, "args": args, "reply": True, **fields}
        self.expected[job["id"]] = expected or Expected()
        if self._random.random() < 0.15:
            job["callback"] = self._callback
            self.with_callback.add(job["id"])
        if self._random.random() < 0.2:
            job["priority"] = self._random.choice([-1, 1, 2**31 - 1])
        if self._random.random() < 0.2:
            job.setdefault("queue", self._random.choice(["narrow", "paced", "side"]))
        if self._random.random() < 0.2:
            job["tenant"] = self._key()
        if self._random.random() < 0.1:
            job["meta"] = {self._random.choice(TEXTS): self._random.choice(TEXTS)}
        return job

    def _key(self):
        return self._random.choice([1, 2, "k" * 500, "漢😀", "'; -- %s"])

    def odd_value(self):
        value = self._random.choice(ODD_VALUES)
        for _ in range(self._random.choice([0, 1, 90])):
            value = [value]
        if self._random.random() < 0.2:
            return [self._job("cat", {"value": value}, Expected({"value": value}))]
        return [self._job("echo", {"value": value}, Expected(value))]

    def large_argument(self):
        text = self._text(15 * _MB)
        return [self._job("echo", {"value": text.text * text.times}, Expected(text))]

    def large_result(self):
        text = Repeated("漢", self._size(5_000_000))
        return [self._job("repeat", text, Expected(text))]

    def large_output(self):
        args = [*self._text(100 * _MB), self._random.random() < 0.5]
        return [self._job("shout", args, Expected(errors=("exception",)))]

    def large_checkpoint(self):
        text = self._text(15 * _MB)
        return [self._job("save", text, Expected(len(text.text) * text.times))]

    def past_a_limit(self):
        refused = Expected(errors=("rejected", "exception"))
        return [
            self._job("repeat", ["x", 17 * _MB], refused),
            {"task": "echo", "args": "\ud800"},
            self._job("evaluate", "result = '\\ud800'", refused),
            self._job("evaluate", "result = float('nan')", refused),
            self._job("echo", after="nobody", expected=refused),
        ]

    def bulk(self):
        fields = self._random.choice([{}, {"delay": 1}, {"expires_in": 0.5}, {"queue": "side"}])
        return [{"task": "echo", "args": each, **fields} for each in range(self._size(50_000))]

    def bulk_of_tenants(self):
        count, queue = self._size(5000), self._random.choice(["default", "side"])
        tenants = self._random.choices(range(count // 20 + 1), k=count)
        return [{"task": "echo", "queue": queue, "tenant": tenant} for tenant in tenants]

    def chain(self):
        """Its head may wait, for a cancel to find; or fail, and take all the others with it."""
        fails = self._random.random() < 0.5
        head = self._job(
            "boom" if fails else "echo", None, Expected(errors=("exception",)), delay=1
        )
        jobs = [head]
        for _ in range(self._size(50_000 if fails else 500)):
            jobs.append({"id": self._id(), "task": "echo", "after": jobs[-1]["id"]})
        return [*jobs, self._after("echo", jobs[-1:], None)]

    def _after(self, task, jobs, result):
        """In a large file the first jobs may have gone before the last one is stored."""
        expected = Expected(result, ("dependency", "rejected"))
        return self._job(task, None, expected, after=[job["id"] for job in jobs])

    def join(self):
        jobs = [{"id": self._id(), "task": "echo"} for _ in range(self._size(50_000))]
        return [*jobs, self._after("count_results", jobs, len(jobs))]

    def _large_results(self):
        args = ["漢", self._size(5_000_000)]
        return [{"task": "repeat", "args": args} for _ in range(self._random.randint(2, 8))]

    def join_of_large_results(self):
        """Past `limits.job` in all, reading them raises."""
        jobs = [{**job, "id": self._id()} for job in self._large_results()]
        expected = Expected(len(jobs), ("dependency", "exception"))
        return [*jobs, self._job("count_results", None, expected, after=[j["id"] for j in jobs])]

    def _multi(self, children, **fields):
        """Past `limits.gathered` it fails as `exception`: a long tenant is in each record too."""
        task = self._random.choice(["multi", "multi", "hasty_multi"])
        expected = Expected(errors=("dependency", "timeout", "rejected", "exception"))
        return self._job(task, children, expected, **{"queue": "default", **fields})

    def fan_out(self):
        children = {"echo": list(range(self._size(99_000)))}
        if self._random.random() < 0.3:
            children["boom"] = [None]
        return [self._multi(children, delay=self._random.choice([0, 0.5]))]

    def fan_out_of_large_results(self):
        return [self._multi(self._large_results())]

    def nested_fan_out(self):
        first = {"id": self._id(), "task": "flaky", "args": 1}
        inner = [first, {"task": "echo", "after": first["id"]}, {"task": "nap", "unique": "inner"}]
        children = [{"task": "multi", "args": inner}, {"task": "echo", "lock": self._key()}]
        return [self._multi([*children, *self.odd_value()], queue="side")]

    def after_an_earlier_job(self):
        """Which may be in any state, or gone."""
        recent = list(self.expected)[-30:] or ["nobody"]
        ids = self._random.sample(recent, min(len(recent), 2))
        return [self._after("echo", [{"id": id} for id in ids], None)]

    def line_at_a_lock(self):
        key = self._key()
        line = [{"task": "echo", "lock": key} for _ in range(self._size(300))]
        return [*line, self._job("echo", lock=key)]

    def merged(self):
        text = Repeated("é", self._size(500_000))
        fields = {"unique": self._id(), "delay": 0.3}
        crowd = [{"task": "repeat", "args": text, **fields} for _ in range(self._size(2000))]
        return [*crowd, self._job("repeat", text, Expected(text), **fields)]

    def cycle(self):
        outside, parent = self._after("echo", [], None), self._multi([])
        through = self._random.choice(["after", "lock", "outside", "parent"])
        if through == "after":
            other = self._after("echo", [outside], None)
            del self.expected[parent["id"]]
            return [{**outside, "after": other["id"]}, other]
        if through == "lock":
            key = self._key()
            return [outside, {**parent, "lock": key, "args": [{"task": "echo", "lock": key}]}]
        awaited = outside if through == "outside" else parent
        child = {"task": "echo", "after": awaited["id"]}
        return [{**outside, "after": parent["id"]}, {**parent, "args": [child]}]

    def failing(self):
        task, args, expected = self._random.choice(
            [
                ("boom", self._random.choice(TEXTS), Expected(errors=("exception",))),
                ("flaky", 2, Expected("at last")),
                ("crash", 1, Expected("survived")),
                ("crash", 1000, Expected(errors=("crash",))),
                ("sleep", 60, Expected(errors=("timeout",))),
            ]
        )
        return [self._job(task, args, expected, lock=self._random.choice([None, self._key()]))]

    def timed(self):
        soon = self._random.random()
        fields = self._random.choice(
            [
                {"delay": soon},
                {"run_at": time.time() + soon},
                {"expires_in": soon / 10, "lock": self._key()},
                {"delay": soon, "expires_in": soon + 0.01},
            ]
        )
        return [self._job("echo", 1, Expected(1, may_expire="expires_in" in fields), **fields)]

    def async_burst(self):
        naps = [{"task": "nap", "args": self._random.random()} for _ in range(self._size(1000))]
        return [*naps, self._job("nap")]

    def submitting(self):
        return [self._job("submit_more", 3), self._job("count_up", 5, Expected(5))]

    def workflow(self):
        text, children = self._text(15 * _MB), self._size(5000)
        value = self._random.choice(ODD_VALUES)
        result = [len(text.text) * text.times, sum(range(children)), value]
        expected = Expected(result, ("dependency",))  # a child may be cancelled
        lock = self._random.choice([None, self._key()])
        job = self._job("flow", [*text, children], expected, lock=lock, queue="default")
        return [job, verb("signal", None, job=job["id"], name="go", value=value)]

    def replaced(self):
        fields = {"unique": self._id(), "replace": True, "delay": 0.3}
        crowd = [{"task": "echo", "args": each, **fields} for each in range(self._size(2000))]
        last = self._job("echo", "last", Expected("last"), replace=True)
        outdated = {"id": last["id"], "task": "boom", "delay": "1d"}
        return [*crowd, self._job("echo", "newest", Expected("newest"), **fields), outdated, last]

    def schedule(self):
        name = f"made-{self._random.randrange(3)}"
        self.schedules.add(name)
        keys = {"task": "echo", "every": "1s", "queue": "side", "tenant": self._key()}
        put = verb("put_schedule", None, name=name, **keys)
        return self._random.choice([[put], [put, verb("delete_schedule", None, name=name)]])

    def in_a_passing_place(self):
        """Reloads remove and add this task, its pool, and this queue."""
        expected = Expected(1, ("rejected",))
        return [
            self._job("passing", 1, expected, delay=self._random.choice([0, 2])),
            self._job("echo", 1, expected, queue="passing", delay=self._random.choice([0, 2])),
        ]
