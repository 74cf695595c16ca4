import json
import resource
import socket

import pytest

from tests.rig import until
from tests.web.rig import READ_TOKEN, SUBMIT_TOKEN, TOKEN, answer_on, problem
from workerd.web.api.submit import MOST_JOBS
from workerd.web.app import ENDPOINTS

HTTP = {"max_body": "2MB"}
ECHO = '{"task": "echo", "args": 1}'


def opened(api, *headers, body=b""):
    lines = ["POST /jobs HTTP/1.1", "Host: here", f"Authorization: Bearer {TOKEN}", *headers]
    connection = socket.create_connection(("127.0.0.1", api.port), timeout=30)
    connection.sendall("\r\n".join([*lines, "", ""]).encode() + body)
    return connection


def test_job_is_in_the_store_by_the_time_of_the_answer(api):
    answer = api.post("/jobs", ECHO)
    assert (answer.status, answer.json["ids"]) == (202, [answer.json["id"]])
    assert api.site.show(answer.json["id"])["source"] == "http"


@pytest.mark.parametrize(
    "body",
    [f"[{ECHO}, {ECHO}]", f"{ECHO}\n{ECHO}", f"\ufeff{ECHO}\r\n\r\n{ECHO}\r\n".encode()],
    ids=["array", "lines", "from Windows"],
)
def test_body_takes_every_form_of_a_job_file(api, body):
    answer = api.post("/jobs", body)
    assert answer.status == 202 and list(answer.json) == ["ids"]
    assert [api.site.wait(id)["result"] for id in answer.json["ids"]] == [1, 1]


def test_good_jobs_run_beside_rejected_ones_whose_reasons_are_those_of_a_file(api):
    bad = {"task": "ehco", "id": "typo"}
    answer = api.post("/jobs", f"{ECHO}\n{json.dumps(bad)}\n{{oops\n")
    assert problem(answer, 422).startswith("2 of 3 jobs rejected; line 2: unknown task")
    first, second = answer.json["rejected"]
    assert (first["line"], first["id"], second["line"]) == (2, "typo", 3)
    assert first["reason"] in api.site.refusal(bad)
    assert [api.site.wait(id)["state"] for id in answer.json["ids"]] == ["succeeded"]


def test_repeated_id_runs_once_and_a_different_job_cannot_take_it(api):
    job = {"task": "mark", "args": "once", "id": "repeated"}
    assert [api.post("/jobs?wait=30s", job).json["result"] for _ in range(3)] == ["once"] * 3
    assert api.site.lines().count("once") == 1
    other = api.post("/jobs?wait=30s", {**job, "args": "other"}, token=SUBMIT_TOKEN)
    assert "belongs to a different job" in problem(other, 422) and "once" not in other.text


def test_token_that_waits_for_anothers_job_is_not_told_its_error(api):
    def cause_for_follower(token):
        failed = api.post("/jobs?wait=30s", {"task": "boom", "args": "card 4242"}, token=token)
        follower = {"task": "echo", "after": failed.json["id"]}
        return api.post("/jobs?wait=30s", follower, token=SUBMIT_TOKEN).json["error"]["message"]

    assert cause_for_follower(TOKEN).endswith("which ended as failed")
    assert cause_for_follower(SUBMIT_TOKEN).endswith("ValueError: card 4242")


def test_wait_gives_the_record_of_a_failure_too_with_values_unchanged(api):
    value = {"big": 2**63 - 1, "nul": "\0", "text": "Zoë"}
    assert api.post("/jobs?wait=30s", {"task": "echo", "args": [value]}).json["result"] == value
    failed = api.post("/jobs?wait=30s", {"task": "boom"})
    assert (failed.status, failed.json["error"]["message"]) == (200, "ValueError: it broke")


def test_wait_that_runs_out_answers_as_if_there_were_none_and_can_be_taken_up(api):
    answer = api.post("/jobs?wait=10ms", {"task": "hold", "id": "slow"})
    assert (answer.status, answer.json) == (202, {"id": "slow", "ids": ["slow"]})
    assert api.get("/jobs/slow?wait=10ms").json["state"] in ("queued", "running")
    waiting = [api.send("GET", "/jobs/slow?wait=5m") for _ in range(50)]
    assert api.post("/jobs?wait=30s", ECHO).json["result"] == 1
    api.site.release()
    assert {answer_on(each).json["state"] for each in waiting} == {"succeeded"}


def test_each_of_many_callers_at_once_gets_its_own_answer(api):
    sent = [api.send("POST", "/jobs?wait=30s", {"task": "echo", "args": n}) for n in range(200)]
    assert [answer_on(each).json["result"] for each in sent] == list(range(200))


@pytest.mark.parametrize("token", [None, "wrong-0123456789abcdef", TOKEN[:-1], "\xe9"])
def test_no_endpoint_answers_without_a_token(api, token):
    for each in ENDPOINTS:
        answer = answer_on(api.send(each.method, each.path.format(id="a", name="a"), token=token))
        assert problem(answer, 401) and answer.headers["WWW-Authenticate"].startswith("Bearer")


def test_limited_tokens_reach_only_their_own_endpoints(api):
    def reachable(token):
        return {
            (each.method, each.path)
            for each in ENDPOINTS
            for path in [each.path.format(id="none", name="none")]
            if answer_on(api.send(each.method, path, token=token)).status != 403
        }

    anybody = {("GET", "/access"), ("GET", "/openapi.json")}
    verbs = ("cancel", "retry", "signals/{name}")
    on_own_jobs = {("POST", f"/jobs/{{id}}/{verb}") for verb in verbs}
    on_own_schedules = {(method, "/schedules/{name}") for method in ("PUT", "DELETE")}
    assert reachable(SUBMIT_TOKEN) == {("POST", "/jobs"), *on_own_jobs, *on_own_schedules, *anybody}
    assert reachable(READ_TOKEN) == {("GET", e.path) for e in ENDPOINTS if e.method == "GET"}
    access = api.get("/access", token=SUBMIT_TOKEN).json
    assert access == {"rights": ["submit"], "tasks": [], "queues": []}
    assert api.post("/jobs?wait=30s", ECHO, token=SUBMIT_TOKEN).json["result"] == 1


@pytest.mark.parametrize("expect", [(), ("Expect: 100-continue",)])
def test_oversized_body_is_refused_before_it_is_sent(api, expect):
    with opened(api, "Content-Length: 3000000", *expect) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_client_that_asks_first_is_told_to_go_on(api):
    with opened(api, f"Content-Length: {len(ECHO)}", "Expect: 100-continue") as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(ECHO.encode())
        assert connection.recv(12) == b"HTTP/1.1 202"


def test_chunked_body_is_held_to_the_limit_too(api):
    assert api.post("/jobs", iter([ECHO[:9].encode(), ECHO[9:].encode()])).status == 202
    assert "http.max_body" in problem(api.post("/jobs", iter([b" " * 100_000] * 22)), 413)


def test_body_of_too_many_jobs_stores_none(api):
    body = '{"task":"nap"}\n' * (MOST_JOBS + 1)
    assert "in parts" in problem(api.post("/jobs", body), 413)
    assert api.get("/jobs?task=nap").json["jobs"] == []


@pytest.mark.parametrize(
    ("method", "path", "status", "words"),
    [
        ("POST", "/jobs", 400, "the body is empty"),
        ("POST", "/jobs?wait=soon", 400, 'wait: "soon" is not a duration'),
        ("GET", "/jobs?stat=failed", 400, 'did you mean "state"'),
        ("GET", "/jobs?state=faild", 400, 'did you mean "failed"'),
        ("GET", "/jobs?limit=501", 400, "500 jobs at most"),
        ("GET", "/jobs?task=a&task=b", 400, "given twice"),
        ("POST", "/cancel?task=", 400, "it is empty"),
        ("POST", "/cancel", 400, "give a filter"),
        ("GET", "/jobs/%00%ff?wait=1h", 404, "there is no job"),
        ("GET", "/static/../app.py", 404, "nothing is at"),
        ("DELETE", "/jobs", 405, "GET, POST"),
        ("POST", "/", 405, "GET"),
    ],
)
def test_mistake_is_a_problem_that_names_its_cause(api, method, path, status, words):
    assert words in problem(answer_on(api.send(method, path)), status)


def test_slow_or_vanished_clients_are_dropped_and_store_nothing(fresh):
    fresh.settings["client_timeout"] = "500ms"
    fresh.start(workers=1)
    opened(fresh, "Content-Length: 99", body=ECHO.encode()).close()
    with (
        socket.create_connection(("127.0.0.1", fresh.port), timeout=30) as slow_head,
        opened(fresh, "Content-Length: 99", body=ECHO.encode()) as slow_body,
        opened(fresh, "Bad Header") as broken,
    ):
        slow_head.sendall(b"GET /status HTTP/1.1\r\nHo")
        assert slow_body.recv(12) == b"HTTP/1.1 408" and slow_head.recv(1) == b""
        assert broken.recv(12).endswith(b" 400")
    assert fresh.get("/jobs").json["jobs"] == []
    fresh.site.stop()
    assert "met a fault" not in fresh.site.log() and TOKEN not in fresh.site.log()


def test_store_that_cannot_be_written_gives_503_and_recovers(fresh):
    pid = fresh.start(workers=1).site.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, limits[1]))
    refused = fresh.post("/jobs", {"task": "echo", "id": "refused"})
    assert "the store cannot be written" in problem(refused, 503)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
    until(lambda: fresh.post("/jobs", ECHO).status == 202)
    assert fresh.get("/jobs/refused").status == 404
