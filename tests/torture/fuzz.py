"""Feed broken job files, control requests, catalogs and workers' lines to the real readers."""

import contextlib
import json
import time
from random import Random

import msgspec

from tests.rig import outcomes, until
from tests.torture import gauges, ledger
from tests.worker import puppet
from workerd.builtins.requests import VERBS
from workerd.config.load import Loader
from workerd.core.errors import CatalogError
from workerd.operate import connect
from workerd.protocol import wire

# Whatever a job turns into, these tasks do no harm, and nothing in the corpus names a host.
CATALOG = """
metrics: {listen: "127.0.0.1:%d"}
pool: {size: 2, max_memory: 512MB}
log: {level: warning}
timezone: Europe/Berlin
retention: {succeeded: 1d}
limits: {nesting: 100, job: 16MB}
env: {A: "1"}
queues:
  slow: {slots: 2, rate: 1000/s}
tasks:
  echo: &plain
    call: tasks:echo
    timeout: 30s
  boom: {call: "tasks:boom", retries: 1, backoff: 1ms, on_failure: echo}
  fixed: {<<: *plain, args: {value: [1, null]}, on_crash: fail}
  say: {command: ["true", "{word}"], result: none}
  fan: {builtin: multi}
schedules:
  nightly: {task: echo, args: 1, cron: "30 2 * * *", missed: skip}
  often: {task: echo, every: 90s}
"""
VALUES = [
    *(None, True, 0, -1, 1, 2**31, 2**63, -(2**63), 2**64 - 1, 0.5, 1e308, 1e-320, 95617584000),
    *("", " ", "a", "1s", "-1", "1e999", "nan", "\0", "\x1b[2J\n", "é" * 600, "..", "a@1", "slow"),
    *("2027-02-30T00:00:00Z", "0001-01-01T00:00:00+23:59", "9999-12-31 23:59 PST", "\u0663"),
    *([], [[]], {}, {"": None}, ["a", "a"], [1, {}], {"word": "\0"}, {"word": [1]}, {"echo": [1]}),
]
FIELDS = "args id reply queue priority delay run_at expires_in expires_at unique lock after meta"
SCRAPS = [
    *(bytes([byte]) for byte in b"{}[]\",:\\\n\r\t\0\xff\xc3-e#&*!|>%?'"),
    *(b"\\ud800", b"\\u0000", b"\xef\xbb\xbf", b"9" * 5000, b"[" * 3000, b"1e999", b"NaN", b"null"),
    *(b"!!python/name:x ", b"!!binary ", b"*plain", b"<<: ", b"---\n", b"? ", b"2027-13-01", b"~"),
]
REQUESTS = {
    "status": {},
    "submit": {"body": b'{"task": "echo"}', "source": "fuzz"},
    "wait": {"id": "j1", "seconds": 0},
    "cancel": {"ids": ["j1"]},
    "retry": {"ids": ["j1"]},
    "pause": {"queue": "slow", "paused": False},
}


def mutate(random, data):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 5])):
        at, other = (random.randrange(len(data) + 1) for _ in range(2))
        scrap = random.choice([b"", random.choice(SCRAPS), data[other : other + 20]])
        data[at : at + random.choice([0, 0, 1, 8])] = scrap
    return bytes(data)


def job(random, ids, depth=0):
    """Mostly sound, and with few ids and keys, so that jobs meet each other in the store."""
    made = {"task": random.choice(["echo", "echo", "boom", "fixed", "say", "fan"])}
    if made["task"] == "fan" and depth < 2:
        made["args"] = [job(random, ids, depth + 1) for _ in range(random.randrange(3))]
    sound = {"id": random.choice(ids), "after": random.sample(ids, 2), "reply": True}
    sound |= {"unique": "u", "lock": random.choice("ab"), "delay": 0.01, "expires_in": 0.02}
    for field in random.sample(FIELDS.split(), random.randrange(4)):
        made[field] = sound.get(field) if random.random() < 0.7 else random.choice(VALUES)
    return made


def job_file(random, ids):
    jobs = [job(random, ids) for _ in range(random.choice([1, 1, 3]))]
    lines = "\n".join(json.dumps(each, indent=random.choice([None, None, 1])) for each in jobs)
    data = random.choice([lines, json.dumps(jobs)]).encode()
    return (mutate(random, data) or b"{") if random.random() < 0.5 else data


def request(random, ids):
    op = random.choice(list(REQUESTS))
    args = REQUESTS[op] | ({"body": job_file(random, ids)} if op == "submit" else {})
    args |= {"ids": random.sample(ids, 3)} if "ids" in args else {}
    if args and random.random() < 0.4:
        args[random.choice([*args, "other"])] = random.choice([*VALUES, float("nan"), b"\xff"])
    body = msgspec.msgpack.encode([random.choice([1, 2**63, -1]), op, args])
    body = mutate(random, body) if random.random() < 0.3 else body
    message = wire.LENGTH.pack(len(body)) + body
    return mutate(random, message) if random.random() < 0.05 else message


def start(site):
    site.catalog.write_text(CATALOG % site.port)
    return site.start()


def check_health(site):
    assert site.run("echo", "still here")["result"] == "still here"
    assert site.get("/healthz") == (200, "ok\n")
    complaints = [line for line in site.log().splitlines() if line.split()[1] != "warning"]
    assert not complaints, complaints[:5]
    assert all(map(str.isprintable, site.log().split("\n")))


def fuzz_daemon(site, count, random):
    start(site)
    for number in range(count):
        ids = [f"j{number // 10 + each}" for each in range(6)]
        site.drop(job_file(random, ids))
        with connect(str(site.state)) as client, contextlib.suppress(ConnectionError):
            client.sendall(request(random, ids))
        if number % 500 == 0:
            site.ask("wait", id="none", seconds=0)
    until(lambda: not ledger.files_wait(site), 300, "every file to be stored or rejected")
    check_health(site)


def fuzz_catalog(site, count, random):
    file, text = site.folder / "fuzzed.yaml", (CATALOG % 1).encode()
    lines, loaded = text.split(b"\n"), 0
    for _ in range(count):
        at = random.randrange(len(lines))
        key, colon, _ = lines[at].rpartition(b": ")
        value = json.dumps(random.choice(VALUES)).encode() + b"}" * key.count(b"{")
        swapped = b"\n".join([*lines[:at], key + colon + value, *lines[at + 1 :]])
        file.write_bytes(random.choice([mutate(random, text), swapped]))
        with contextlib.suppress(CatalogError):
            loaded += bool(Loader(str(file)))
    assert 0 < loaded < count


def worker_line(random):
    """The puppet puts the job's number in place of JOB."""
    fields = random.sample(["message", "class", "trace", "retry", "delay", "args", "rejected"], 2)
    error = {field: random.choice(VALUES) for field in fields}
    value = random.choice([error, random.choice(VALUES)])
    requests = [verb for verb in VERBS if verb not in ("sleep", "wait_for")]  # they may well wait
    verb = random.choice([*requests, "result", "error", "error", "output", "alive", "ready"])
    line = f"{verb} JOB {json.dumps(value)}".encode()
    return mutate(random, line) if random.random() < 0.5 else line


def fuzz_protocol(site, count, random):
    """Each line ends its own job, one way or another, and no other job notices."""
    site.start({"say": puppet.TASK}, pools={"puppet": puppet.pool()})
    jobs = []
    for number in range(count):
        lines = worker_line(random).decode("latin-1") + "\nresult JOB 0\n"
        jobs.append({"id": f"fuzzed-{number}", "task": "say", "args": {"write": lines}})
        jobs.append({"id": f"sound-{number}", "task": "say", "args": {"write": "result JOB 1\n"}})
    site.drop(jobs)
    for number in range(count):
        job = site.wait(f"sound-{number}")
        assert (outcomes(job), job["result"]) == (["succeeded"], 1), job
    for number in range(count):
        job = site.wait(f"fuzzed-{number}")
        # A line may happen to be a sound `gather`, which sends its job to the back of the queue.
        ends = [each for each in outcomes(job) if each != "yielded"]
        assert ends in (["succeeded"], ["failed"]), job
        assert job["state"] == "succeeded" or job["error"]["message"]
    assert "Traceback" not in site.log()


def _job(args, task=b"echo"):
    return b'{"task": "%s", "args": %s}' % (task, args)


MB = 1 << 20
PAST_A_LIMIT = {
    "a job of 40 MB": lambda: _job(b'"%s"' % (b"x" * 40 * MB)),
    "a string that never ends": lambda: b'{"task": "' + b"x" * 40 * MB,
    "nesting of 101": lambda: _job(b"[" * 101 + b"]" * 101),
    "nesting of 8 million": lambda: _job(b"[" * 8 * MB),
    "2 million children": lambda: _job(b'{"echo": [%s1]}' % (b"1," * 2 * MB), b"fan"),
    "5 million empty children": lambda: _job(b"[%s{}]" % (b"{}," * 5 * MB), b"fan"),
    "a million ids in after": lambda: b'{"task": "echo", "after": [%s1]}' % (b"1," * MB),
    "a million unknown fields": lambda: b"{%s}" % b",".join(b'"%d":1' % n for n in range(MB)),
    "an id of 15 MB": lambda: b'{"task": "echo", "id": [%s1]}' % (b"[]," * 5 * MB),
    "a task name of 15 MB": lambda: _job(b"1", b"x" * 15 * MB),
    "40 MB of blank lines": lambda: b"\n" * 40 * MB,
    "40 MB of zeros": lambda: bytes(40 * MB),
    "a megabyte of numbers": lambda: b"1\n" * (MB // 2),
    "a megabyte of open jobs": lambda: b'{"a":[1,\n' * (MB // 9),
}


def refuse(site, name):
    """The master's processor time for one file, which no other load on the machine changes."""
    before = gauges.cpu_seconds(site.process.pid)
    assert site.reason(site.drop(PAST_A_LIMIT[name]()).name)
    return round(gauges.cpu_seconds(site.process.pid) - before, 2)


def run(site, count, seed):
    start(site)
    costs = {}
    for name in PAST_A_LIMIT:
        costs[name] = [refuse(site, name), gauges.megabytes(site.process.pid, "VmHWM")]
        assert costs[name][0] < 10 and costs[name][1] < 300, costs
        site.stop()
        site.start()
    site.stop()
    began = time.monotonic()
    fuzz_daemon(site, count, Random(seed))
    site.stop()
    fuzz_catalog(site, count // 10, Random(seed))
    fuzz_protocol(site, count // 10, Random(seed))
    site.stop()
    return {
        "job_files": count,
        "control_requests": count,
        "catalogs": count // 10,
        "workers_lines": count // 10,
        "seconds_fuzzing": round(time.monotonic() - began),
        "cpu_seconds_and_peak_mb_to_refuse": {name: str(cost) for name, cost in costs.items()},
    }
