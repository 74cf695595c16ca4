import os
import re
from pathlib import Path
from urllib.parse import urlencode

from tests.rig import outcomes, until
from tests.web.rig import problem
from workerd.web.app import ENDPOINTS

CATALOG = {
    "queues": {"mail": {"slots": 1}, "held": {}},
    "tasks": {
        "multi": {"builtin": "multi"},
        "deaf": {"call": "tasks:evaluate", "timeout": "50ms"},
        "leave": {
            "command": ["sh", "-c", 'exit "$1"', "hush", "{status}"],
            "env": {"KEY": "hush"},
            "timeout": "90s",
            "priority": 3,
        },
    },
    "schedules": {"yearly": {"task": "echo", "args": "tick", "cron": "0 0 1 1 *"}},
}


def run(api, task, args=None, **fields):
    return api.post("/jobs?wait=30s", {"task": task, "args": args, **fields}).json


def test_failed_job_is_retried_and_an_ended_one_is_left_alone(api):
    id = run(api, "flaky", 1)["id"]
    assert api.post(f"/jobs/{id}/retry").status == 200
    assert outcomes(api.get(f"/jobs/{id}?wait=30s").json) == ["failed", "succeeded"]
    assert "it is succeeded" in problem(api.post(f"/jobs/{id}/retry"), 409)
    assert "it has ended" in problem(api.post(f"/jobs/{id}/cancel"), 409)
    assert "there is no job" in problem(api.post("/jobs/none/retry"), 404)


def test_log_is_readable_while_the_job_runs_and_names_its_attempts(api):
    code = "print('try', workerd.current_job().attempt, flush=True); time.sleep(100)"
    id = api.post("/jobs", {"task": "evaluate", "args": code}).json["id"]
    for log in ("try 1\n", "--- attempt 2\ntry 2\n"):
        until(lambda log=log: api.get(f"/jobs/{id}/log").text.endswith(log))
        api.post(f"/jobs/{id}/cancel")
        assert api.get(f"/jobs/{id}?wait=30s").json["state"] == "cancelled"
        if log == "try 1\n":
            api.post(f"/jobs/{id}/retry")
    answer = api.get(f"/jobs/{id}/log?attempt=2")
    assert answer.text.startswith("try 2\n") and answer.headers.get_content_type() == "text/plain"


def test_pause_holds_jobs_and_a_filter_cancels_and_retries_them_in_order(api):
    api.post("/queues/mail/pause")
    names = [f"letter {n}" for n in range(20)]
    api.post("/jobs", [{"task": "mark", "args": name, "queue": "mail"} for name in names])
    spared = api.post("/jobs", {"task": "echo", "delay": "1d"}).json["id"]
    queue = api.get("/status").json["queues"]["mail"]
    assert (queue["state"], queue["depth"]) == ("paused", 20)
    assert api.post("/cancel?queue=mail").json == {"done": 20}
    assert api.post("/retry?queue=mail").json == {"done": 0}
    assert api.post("/retry?queue=mail&state=CANCELLED").json == {"done": 20}
    api.post("/queues/mail/resume")
    until(lambda: len(api.site.lines()) == 20)
    assert api.site.lines() == names and api.site.show(spared)["state"] == "scheduled"
    assert 'did you mean "mail"' in problem(api.post("/queues/mial/pause"), 404)


def test_failures_that_differ_in_numbers_are_one_group_which_can_be_retried_alone(api):
    for message in ("no order 7", "no order 1042", "disk full", "no order 9f3c-77"):
        newest = run(api, "boom", message)["id"]
    orders, disk = api.get("/failures?task=boom").json["groups"]
    assert (orders["jobs"], orders["newest"], disk["jobs"]) == (3, newest, 1)
    assert api.post(f"/retry?failure={orders['key']}").json == {"done": 3}
    assert api.site.show(disk["newest"])["attempts"] == 1


def test_a_groups_latest_job_is_the_one_that_failed_last(api):
    first, _ = (run(api, "boom", f"no mailbox {name}@example.org")["id"] for name in ("al", "bo"))
    api.post(f"/jobs/{first}/retry")
    ended = api.get(f"/jobs/{first}?wait=30s").json["finished_at"]
    [group] = api.get("/failures?text=mailbox").json["groups"]
    assert (group["jobs"], group["newest"], group["last_failed_at"]) == (2, first, ended)
    assert (group["pattern"], group["varies"]) == ("ValueError: no mailbox …", True)


def test_a_confirmation_acts_on_the_previewed_jobs_alone(api):
    def submit(id, **fields):
        api.post("/jobs", {"task": "echo", "id": id, "delay": "1d", "tenant": "seen", **fields})

    submit("seen-1"), submit("seen-2"), submit("needy", tenant="other", after="seen-1")
    family = [{"task": "multi", "args": [{"task": "echo", "delay": "1d"}] * 2}]
    api.post("/jobs", {"task": "multi", "id": "clan", "args": family})
    as_of = api.get("/jobs").json["as_of"]
    submit("unseen")
    preview = api.get(f"/cancel/preview?tenant=seen&as_of={as_of}").json
    assert (len(preview["jobs"]), preview["children"], preview["dependents"]) == (2, 0, 1)
    assert api.post("/cancel/confirm", preview).json == {"done": 2}
    assert api.site.show("unseen")["state"] == "scheduled"

    preview = api.get("/retry/preview?tenant=seen&state=cancelled").json
    api.post("/jobs/unseen/cancel"), api.post("/jobs/seen-2/retry")
    assert api.post("/retry/confirm", preview).json == {"done": 1}
    assert api.site.show("unseen")["state"] == "cancelled"
    assert api.get("/retry/preview?state=scheduled&tenant=nobody").json["jobs"] == []
    assert api.get("/cancel/preview?state=failed").json["jobs"] == []

    until(lambda: api.get("/cancel/preview?task=multi").json["children"] == 2)
    assert len(api.get("/cancel/preview?task=multi").json["jobs"]) == 2
    assert "give a filter" in problem(api.get(f"/cancel/preview?as_of={as_of}"), 400)
    assert "not the answer of a preview" in problem(api.post("/cancel/confirm", {"job": [1]}), 400)
    api.post("/jobs/clan/cancel")


def test_search_finds_what_a_page_shows_and_says_what_it_could_not_read(api):
    def find(text):
        ids, partly, cursor = [], 0, {}
        while cursor is not None:
            page = api.get(f"/jobs?{urlencode({'tenant': 'sought', 'text': text, **cursor})}").json
            ids += [job["id"] for job in page["jobs"]]
            partly += page["partly_searched"]
            cursor = page["next"] and {"cursor": page["next"]}
        return ids, partly

    jobs = {
        "spaced": ("echo", [{"city": "Århus", "n": [1.0, 2], "dir": "C:\\new"}]),
        "large": ("echo", "." * 5000 + "needle"),
        "larger": ("echo", "." * 50_000 + "needle"),
        "bare": ("echo", None),
        "lines": ("boom", "\x1b[31mred\x1b[0m alert\n  then:\nmore"),
    }
    for id, (task, args) in jobs.items():
        run(api, task, args, id=id, tenant="sought")
    for text in ('{"city":"århus","n":[1.0,2]', '"n": [ 1.0,', "C:\\new", '"C:\\\\new"'):
        assert find(text) == (["spaced"], 0), text
    for text in ("red alert | then: | more", "ValueError: red", "alert then", "boom"):
        assert find(text) == (["lines"], 0), text
    for text in ("kind", "exception", "null", "u00c5", "tasks.py", "redalert", "\\u0000"):
        assert find(text) == ([], 0), text
    run(api, "echo", "." * 1_000_000 + "needle", tenant="sought")
    assert find("NEEDLE") == (["larger", "large"], 1)


def test_view_gives_values_as_they_were_sent_and_the_jobs_that_are_tied_to_it(api):
    def ties(id):
        return [(each["tie"], each["id"]) for each in api.get(f"/jobs/{id}/view").json["related"]]

    args = '[{"b": 1.0, "2": 1e3, "1": 0}]'
    api.post("/jobs?wait=30s", f'{{"task": "echo", "id": "exact", "args": {args}}}')
    assert api.get("/jobs/exact/view").json["args"] == args
    assert api.get("/jobs?limit=1&args_as_text=yes").json["jobs"][0]["args"] == args
    view = api.get(f"/jobs/{run(api, 'echo', 'é' * 150_000)['id']}/view").json
    assert view["cut"] == ["args", "result"] and view["result"] == '"' + "é" * 99_999

    api.post("/queues/held/pause")
    api.post("/jobs", [{"task": "echo", "id": id, "lock": "k", "queue": "held"} for id in "ab"])
    api.post("/jobs", {"task": "echo", "id": "c", "after": ["exact", "b"]})
    assert ties("b") == [("lock", "a"), ("dependent", "c")]
    assert ties("c") == [("after", "b"), ("after", "exact")]
    api.post("/queues/held/resume")
    run(api, "multi", [{"task": "echo", "id": "kid"}], id="mother")
    [child] = api.get("/jobs?parent=mother").json["jobs"]
    assert ties(child["id"]) == [("parent", "mother")]


def test_task_has_its_settings_and_figures_even_behind_a_backlog_and_no_secret(api):
    for status in (0, 0, 0, 1):
        run(api, "leave", {"status": status})
    api.post("/jobs", [{"task": "leave", "args": {"status": 0}, "delay": "1d"}] * 1100)
    answer = api.get("/tasks?text=LEAV")
    [task] = answer.json["tasks"]
    assert (task["runs"], task["takes"], task["pool"]) == ("sh", ["status"], "default")
    assert task["settings"] == {"queue": "default", "timeout": 90, "retries": 0, "priority": 3}
    figures = task["figures"]
    assert (figures["succeeded"], figures["failed"]) == (3, 1)
    assert 0 < figures["duration_p50"] <= figures["duration_p99"]
    assert api.get("/tasks/leave").json == task and "hush" not in answer.text
    assert 'did you mean "leave"' in problem(api.get("/tasks/leav"), 404)


def test_status_names_the_latest_deaths_of_workers_and_their_causes(api):
    crashed, slow = run(api, "crash", 1), run(api, "deaf", "time.sleep(100)")
    expected = {
        (slow["id"], "was ended at a job's timeout"),
        (crashed["id"], "was killed by SIGKILL"),
    }
    until(lambda: expected <= {(d["job"], d["cause"]) for d in api.get("/status").json["deaths"]})


def test_taking_a_file_in_again_can_wait_to_tell_what_became_of_it(api):
    site, good, bad = api.site, '{"task": "echo"}\n', '{"task": "ecko"}\n'
    site.reason(site.drop(bad, "again.jsonl").name)
    for content, outcome in ((bad, "rejected"), (good + bad, "rejected"), (good, "accepted")):
        [file] = (each for each in site.rejected.glob("again*") if each.suffix != ".reason")
        file.write_text(content)
        answer = api.post(f"/rejected/{file.name}/retry?wait=30s").json
        assert answer["outcome"] == outcome
        assert ("ecko" in answer.get("reason", "")) == (outcome == "rejected")


def test_page_leaves_out_what_is_large_and_says_so(api):
    id = run(api, "echo", "x" * 5000)["id"]
    [listed] = api.get("/jobs?limit=1").json["jobs"]
    assert (listed["id"], listed["args"], listed["result"]) == (id, None, None)
    assert listed["omitted"] == ["args", "result"]
    assert api.get(f"/jobs/{id}").json["result"] == "x" * 5000
    run(api, "evaluate", "raise OSError('y' * 3000)")
    [listed] = api.get("/jobs?limit=1").json["jobs"]
    assert (len(listed["error"]["message"]), listed["error"]["traceback"]) == (500, None)
    assert listed["omitted"] == []


def test_status_has_the_fields_of_the_command(api):
    assert api.get("/status").json.keys() == api.site.json("status").keys()


def test_schedule_is_listed_paused_and_run(api):
    api.post("/schedules/yearly/pause")
    id = api.post("/schedules/yearly/run").json["id"]
    assert api.get(f"/jobs/{id}?wait=30s").json["result"] == "tick"
    [schedule] = api.get("/schedules").json
    assert (schedule["paused"], schedule["last"]["id"]) == (True, id)
    api.post("/schedules/yearly/resume")
    assert not api.get("/schedules").json[0]["paused"]


def test_rejected_file_is_shown_and_taken_in_again_but_no_link_is_followed(api):
    site = api.site
    site.drop('{"task": "ecko", "id": "mended"}', "a b.json")
    site.reason("a b.json")
    os.symlink(api.token_file, site.rejected / "link.json")
    os.mkfifo(os.fsencode(site.rejected) + b"/pipe\xff.json")
    files = {file["name"]: file for file in api.get("/rejected").json["files"]}
    assert "ecko" in files["a b.json"]["content"] and "unknown task" in files["a b.json"]["reason"]
    assert files["link.json"]["content"] == files["pipe\\xff.json"]["content"] == ""
    assert problem(api.post("/rejected/..%2F..%2Ftoken/retry"), 404)
    (site.rejected / "a b.json").write_text('{"task": "echo", "id": "mended"}')
    assert api.post("/rejected/a%20b.json/retry").json == {"done": 1}
    assert site.wait("mended")["state"] == "succeeded"


def test_rejected_list_holds_the_newest_and_follows_each_change(fresh):
    folder = fresh.start().site.rejected

    def listed():
        answer = fresh.get("/rejected").json
        return [file["name"] for file in answer["files"]], answer["total"]

    def is_newest(path):
        path.touch()
        return path.stat().st_ctime_ns > (folder / "249.json").stat().st_ctime_ns

    for number in range(250):
        (folder / f"{number:03}.json").write_text('{"task": "echo"}')
        (folder / f"{number:03}.json.reason").touch()
    os.utime(folder, (1, 1))  # as if long unchanged, so that the list is remembered
    assert listed() == listed() == ([f"{n}.json" for n in range(249, 149, -1)], 250)
    (folder / "249.json").write_text("edited")
    assert fresh.get("/rejected").json["files"][0]["content"] == "edited"
    until(lambda: is_newest(folder / "0\n.json"))
    names, total = listed()
    assert (names[:2], total) == (["0\\n.json", "249.json"], 251)
    for name in ("0%5Cn.json", "000.json"):
        assert fresh.post(f"/rejected/{name}/retry").json == {"done": 1}
    for name in ("000.json", "001.json.reason", "a%00", "..%2Frejected%2F001.json"):
        assert problem(fresh.post(f"/rejected/{name}/retry"), 404)
    assert "248.json" in listed()[0]


def test_activity_shows_the_attempts_of_the_last_moments(api):
    def has_both():
        run(api, "echo"), run(api, "crash")
        points = api.get("/activity?span=1m").json
        return any(
            p["succeeded"] and p["failed"] and p["wait_p99"] >= p["wait_p50"] for p in points
        )

    assert until(has_both)


def test_dashboard_is_served_with_a_strict_policy_and_revalidates(api):
    page = api.get("/", token=None)
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    for file in re.findall(r'(?:href|src)="([^"]*)"', page.text):
        assert api.get(f"/{file}", token=None).status == 200
    assert api.get("/", headers={"If-None-Match": page.headers["ETag"]}).status == 304


def test_openapi_and_the_manual_list_every_endpoint(api):
    paths = api.get("/openapi.json").json["paths"]
    manual = (Path(__file__).parents[2] / "docs/http.md").read_text()
    for each in ENDPOINTS:
        assert paths[each.path][each.method.lower()]["summary"]
        spelled = each.path.format(id="ID", name="NAME")
        assert f"`{each.method} {spelled}`" in manual or f"`…/{spelled.split('/')[-1]}`" in manual
