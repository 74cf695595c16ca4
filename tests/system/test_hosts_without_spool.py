"""`spool: false`: a host that only runs jobs, and leaves nothing behind."""

from contextlib import closing

from tests.rig import until
from tests.system.postgres import sql
from tests.system.rolling_trial import TRACES, Trial
from tests.web.rig import Api


def test_hosts_are_replaced_under_load_with_no_job_lost_or_doubled(tmp_path, store_url):
    with closing(Trial(tmp_path, store_url)) as trial:
        assert trial.run(3)["hosts_that_ran_jobs"] > 1


def test_it_runs_the_jobs_of_others_and_leaves_no_trace(hosts, store_url):
    schedules = {"tidy": {"task": "echo", "every": "1s", "each_host": True, "queue": "held"}}
    front = hosts("front", queues={"far": {}, "held": {}}).start(pool={"queues": ["default"]})
    front.ask("pause", queue="held", paused=True)
    before = until(lambda: sql(store_url, TRACES))
    worker = hosts("worker", queues={"far": {}, "held": {}}, spool=False)
    worker.start(schedules=schedules)
    assert front.reply(front.submit("echo", [1], queue="far", reply=True))["host"] == "worker"
    [(id,)] = sql(store_url, """SELECT workerd.enqueue('{"task": "echo", "reply": true}')""")
    front.reply(id)
    assert {(home,) for (home,) in sql(store_url, "SELECT home FROM workerd.replies")} <= {*before}
    until(lambda: front.counts()["queued"], what="its tick")
    assert not worker.status()["problems"] and not worker.json("doctor")["store"]
    worker.stop()
    assert sql(store_url, TRACES) == before
    assert sql(store_url, "TABLE workerd.schedules") == []
    assert (front.counts()["queued"], front.counts()["cancelled"]) == (0, 1)
    assert [host["host"] for host in front.json("status")["hosts"]] == ["front"]
    assert {path.name for path in worker.folder.iterdir() if path.is_dir()} <= {
        "state",
        "__pycache__",
    }


def test_the_tasks_of_the_last_such_host_stay_known_for_its_successor(hosts):
    front = hosts("front").start()
    tasks = {"special": {"call": "tasks:echo"}}
    first = hosts("first", spool=False).start(tasks)
    assert first.cli("submit", "special", "--args", "[1]", "--wait").stdout == "1\n"
    first.stop()
    id = front.submit("special", [2])
    front.wait(id, "queued")
    hosts("second", spool=False).start(tasks)
    assert front.wait(id)["result"] == 2


def test_its_tasks_submit_jobs_and_follow_them(hosts):
    site = hosts("a", spool=False).start(workers=2)
    code = """
own = workerd.current_job().submit("echo", ["é"]).result(30)
try:
    workerd.Client().submit("ecko")
except workerd.WorkerdError as error:
    result = [own, str(error)]
"""
    own, refusal = site.json("submit", "evaluate", f"code={code}", "--wait")["result"]
    assert own == "é" and 'did you mean "echo"' in refusal


def test_its_api_takes_jobs_and_has_no_rejected_files(site, store_url):
    api = Api(site).start(workers=1, store=store_url, spool=False)
    assert api.post("/jobs", {"task": "echo", "args": [3], "id": "a", "reply": True}).status == 202
    assert site.wait("a")["result"] == 3
    assert sql(store_url, "TABLE workerd.replies") == []
    assert api.get("/rejected").json == {"files": [], "total": 0}
    assert api.post("/rejected/passwd/retry", {}).status == 404


def test_it_needs_a_store(site):
    refusal = site.configure(spool=False).cli("check", status=2).stderr
    assert "spool: it can be false only with `store:`" in refusal
