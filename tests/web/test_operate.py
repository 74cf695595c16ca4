import os
import re
from pathlib import Path

from tests.rig import outcomes, until
from tests.web.rig import problem
from workerd.web.app import ENDPOINTS

CATALOG = {
    "queues": {"mail": {"slots": 1}, "held": {}},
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
