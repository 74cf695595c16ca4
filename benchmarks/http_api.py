"""The HTTP API: submits, lists over a million jobs, and waiting clients. It needs `wrk`."""

import contextlib
import json
import re
import resource
import statistics
import subprocess
import time
from collections.abc import Iterator
from urllib.parse import urlencode

from benchmarks.workload import scratch_site
from tests.web.rig import TOKEN, Api, answer_on

STORED, BODY, WAITERS = 1_000_000, 10_000, 1000
FILTERS = [
    {},
    {"limit": 500},
    *({"state": state} for state in ("succeeded", "failed", "queued", "running", "scheduled")),
    {"task": "noop"},
    {"task": "boom"},
    {"task": "noop", "state": "queued"},
    {"task": "noop", "state": "failed"},
    {"queue": "default"},
    {"queue": "rare"},
    {"queue": "rare", "state": "succeeded"},
    {"parent": "family"},
    {"since": "1h"},
    {"since": "1ms"},
    {"text": "needle"},
    {"state": "failed", "text": "needle"},
    {"state": "failed", "failure": "none"},
]
PAGES = ["/", "/status", "/failures", "/activity", "/schedules", "/rejected", "/jobs/family"]


@contextlib.contextmanager
def serving() -> Iterator[Api]:
    with scratch_site() as site:
        tasks = {"noop": {"call": "work:noop"}, "multi": {"builtin": "multi"}}
        yield Api(site).start(tasks, queues={"rare": {}, "held": {}})


def post(api: Api, jobs: list[dict] | str) -> list[str]:
    answer = api.post("/jobs", jobs)
    assert answer.status == 202, answer.text
    return answer.json["ids"]


def single_submits() -> dict[str, float]:
    """64 connections, while the workers run the jobs."""
    with serving() as api:
        script = api.site.folder / "submit.lua"
        script.write_text(
            f'wrk.method = "POST"\nwrk.headers["Authorization"] = "Bearer {TOKEN}"\n'
            """wrk.body = '{"task": "noop", "args": 1}'\n"""
        )
        command = ["wrk", "-t1", "-c64", "-d5s", "--timeout=30s", "-s", script, f"{api.url}/jobs"]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert "Non-2xx" not in report and "Socket errors" not in report, report
        api.site.wait_for_count(int(re.search(r"(\d+) requests in", report)[1]))
    return {"single_submits_per_s": float(re.search(r"Requests/sec:\s*([\d.]+)", report)[1])}


def fill(api: Api) -> dict[str, float]:
    """What filters look for is oldest, so that they have the furthest to go."""
    api.post("/queues/held/pause")
    post(api, [{"task": "noop", "queue": "rare", "args": "needle"}] * 10)
    post(api, [{"task": "noop", "queue": "held"}, {"task": "noop", "delay": "1d"}] * 10)
    post(api, [{"task": "boom", "args": f"order {n}"} for n in range(5000)])
    post(api, [{"task": "multi", "id": "family", "args": [{"task": "noop"}] * 1000}])
    api.site.wait_for_count(5000, "failed")
    api.site.wait("family")
    before = api.site.counts()["succeeded"]
    body = "".join(json.dumps({"task": "noop", "args": n}) + "\n" for n in range(BODY))
    began = time.perf_counter()
    accepted = sum(len(post(api, body)) for _ in range(STORED // BODY))
    stored = time.perf_counter()
    api.site.wait_for_count(before + STORED, seconds=600)
    return {
        "bulk_submits_per_s": accepted / (stored - began),
        "bulk_submitted_and_run_per_s": accepted / (time.perf_counter() - began),
    }


def milliseconds(api: Api, path: str) -> tuple[float, str]:
    began = time.perf_counter()
    answer = api.get(path)
    assert answer.status == 200, answer.text
    return (time.perf_counter() - began) * 1000, answer.text


def search(api: Api, query: dict) -> tuple[list[float], int]:
    """The time of each request until 50 jobs or the end are found, and how many jobs were."""
    times, found = [], 0
    while True:
        took, text = milliseconds(api, f"/jobs?{urlencode(query)}")
        page = json.loads(text)
        times.append(took)
        found += len(page["jobs"])
        if found >= 50 or not page["next"]:
            return times, found
        query = {**query, "cursor": page["next"]}


def bulk_and_lists() -> dict[str, float]:
    with serving() as api:
        figures = fill(api)
        searches = {urlencode(query): search(api, query) for query in FILTERS}
        assert searches["text=needle"][1] == searches["queue=rare"][1] == 10
        pages = [statistics.median(milliseconds(api, p)[0] for _ in range(3)) for p in PAGES]
    return figures | {
        "slowest_list_request_ms": max(max(times) for times, _ in searches.values()),
        "slowest_other_page_ms": max(pages),
        "whole_search_for_a_rare_queue_ms": sum(searches["queue=rare"][0]),
        "whole_search_for_rare_text_ms": sum(searches["text=needle"][0]),
    }


def round_trip(api: Api) -> float:
    """The median milliseconds from sending a job to having its result."""
    times, connection = [], api.connect()
    for number in range(500):
        began = time.perf_counter()
        api.send("POST", "/jobs?wait=30s", {"task": "noop", "args": number}, connection=connection)
        assert json.load(connection.getresponse())["result"] == number
        times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times)


def waiting_clients() -> dict[str, float]:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    with serving() as api:
        alone = round_trip(api)
        api.post("/queues/held/pause")
        job = {"task": "noop", "queue": "held"}
        waiting = [api.send("POST", "/jobs?wait=5m", job) for _ in range(WAITERS)]
        api.site.wait_for_count(WAITERS, "queued")
        crowded = round_trip(api)
        api.post("/queues/held/resume")
        assert all(answer_on(each).json["state"] == "succeeded" for each in waiting)
    return {"round_trip_ms": alone, "round_trip_beside_1000_waiting_ms": crowded}


def measure() -> dict[str, float]:
    figures = single_submits() | bulk_and_lists() | waiting_clients()
    return {name: round(value, 2) for name, value in figures.items()}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
