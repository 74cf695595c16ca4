"""An app controls its jobs and schedules in the same way by every route."""

import asyncio
from datetime import timedelta
from uuid import uuid4

import pytest

import workerd
from tests.rig import Site, until
from tests.web.rig import SUBMIT_TOKEN, Api, answer_on, problem

APP, OTHER = "app-0123456789abcdef", "other-0123456789abcdef"
CATALOG = {
    "tasks": {"multi": {"builtin": "multi"}},
    "schedules": {"yearly": {"task": "echo", "cron": "@yearly"}},
    "workers": 3,
}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    made = Api(Site(tmp_path_factory.mktemp("verbs")))
    with made.token_file.open("a") as tokens:
        tokens.write(f"{APP} submit read\n{OTHER} submit read\n")
    yield made.start(**CATALOG)
    made.site.close()


@pytest.fixture(params=["spool", "http"])
def client(request, api):
    if request.param == "http":
        return workerd.Client(url=api.url, token=APP)
    return workerd.Client(api.site.spool)


@pytest.fixture
def name():
    return uuid4().hex


def refusal(send):
    """HTTP says so at once, and the other routes through the handle."""
    with pytest.raises((workerd.Rejected, workerd.JobFailed)) as caught:
        send().result(30)
    return str(caught.value)


def signals_of(site, id):
    query = "SELECT name, value FROM signals JOIN jobs USING (seq) WHERE jobs.id = ? ORDER BY turn"
    with site.reader() as reader, reader.db.reading():
        return reader.db.rows(query, id)


def test_cancel_follows_its_job_and_may_be_sent_twice(client):
    job = client.submit("echo", delay="1h", reply=True)
    assert [job.cancel().result(30), job.cancel().result(30)] == [None, None]
    assert job.wait(30)["state"] == "cancelled"


def test_cancel_ends_a_running_job(client, api, name):
    job = client.submit("hold", [name, name], reply=True)
    until(lambda: f"start {name}" in api.site.lines())
    job.cancel()
    assert job.wait(30)["state"] == "cancelled"


def test_after_a_retry_the_handle_gives_the_new_end(client):
    job = client.submit("flaky", [2], reply=True)
    assert job.wait(30)["attempts"] == 1
    job.retry()
    assert job.wait(30)["attempts"] == 2

    async def retry():
        await job.aretry()
        return await job.aresult(30)

    assert asyncio.run(retry()) == "at last"


def test_signal_is_stored_once_under_its_id(client, api):
    job = client.submit("echo", delay="1h")
    by = uuid4()
    for value in ({"by": by}, "again"):
        job.signal("approved", value, id=7).result(30)
    job.signal("approved").result(30)
    assert signals_of(api.site, job.id) == [("approved", f'{{"by":"{by}"}}'), ("approved", "null")]
    assert [each["outcome"] for each in api.site.show(job.id)["refusals"]] == ["ignored"]


def test_a_signal_reaches_a_workflow_whose_id_is_used_anew(client, name):
    code = """
job = workerd.current_job()
result = job.gather("children", [{"task": "echo", "args": job.wait_for("go")}])
"""
    for value in range(2):
        job = client.submit("evaluate", [code], id=name, replace=True, reply=True)
        job.signal("go", value)
        assert job.result(30) == [value]


def test_a_refusal_shows_in_the_handle_the_job_and_the_metrics(client, api):
    site = api.site
    before = site.metric("workerd_refusals_total", verb="cancel", outcome="refused")
    job = client.submit("echo", reply=True)
    job.wait(30)
    assert "has ended as succeeded" in refusal(job.cancel)
    assert "takes no signal" in refusal(lambda: job.signal("late"))
    assert "only a job that failed" in refusal(job.retry)
    assert "there is no job" in refusal(client.handle("never-sent").cancel)
    verbs = [each["verb"] for each in site.show(job.id)["refusals"]]
    assert verbs == ["cancel", "signal", "retry"]
    until(lambda: site.metric("workerd_refusals_total", verb="cancel") == before + 2)


def test_show_explains_a_job_that_was_refused_or_ignored(api, name):
    site = api.site
    site.run("echo", id=name)
    site.submit("echo", id=name)
    site.submit("ehco", id=f"{name}-typo")
    with site.reader() as reader:
        until(lambda: reader.refusals(f"{name}-typo"))
    assert "was ignored: it was sent again" in site.cli("show", name).stdout
    assert 'was refused: unknown task "ehco"' in site.cli("show", f"{name}-typo", status=1).stderr
    until(lambda: site.metric("workerd_refusals_total", verb="submit", outcome="ignored"))


def test_replace_reschedules_by_id_and_every_handle_follows(client, api, name):
    first = client.submit("echo", ["old"], id=name, delay="1h", reply=True)
    dependent = client.submit("evaluate", "result = workerd.current_job().results", after=name)
    second = client.submit("echo", ["new"], id=name, replace=True, reply=True)
    assert [second.result(30), first.result(30)] == ["new", "new"]
    assert api.site.wait(dependent.id)["result"] == {name: "new"}


def test_a_job_that_is_rescheduled_keeps_its_signals(client, api, name):
    client.submit("echo", id=name, delay="1h").signal("paid", 5)
    client.submit("echo", id=name, delay="2h", replace=True).signal("sent").result(30)
    assert signals_of(api.site, name) == [("paid", "5"), ("sent", "null")]


def test_replace_uses_the_id_of_an_ended_job_anew(client, api, name):
    for _ in range(3):
        client.submit("multi", {"mark": [name]}, id=name, replace=True, reply=True).result(30)
    assert api.site.lines().count(name) == 3


def test_replace_leaves_a_job_that_has_started(client, api, name):
    job = client.submit("hold", [name, name], id=name, reply=True)
    api.site.wait(name, "running")
    late = {"id": name, "replace": True, "reply": True}
    assert "has started" in refusal(lambda: client.submit("echo", **late))
    api.site.release(name)
    assert job.wait(30)["state"] == "succeeded"


def test_replace_debounces_by_unique_so_that_the_newest_wins(client, name):
    fields = {"unique": name, "replace": True, "reply": True}
    older = [client.submit("echo", [n], delay="1h", **fields) for n in range(3)]
    assert client.submit("echo", ["newest"], **fields).result(30) == "newest"
    for each in older:
        record = each.wait(30)
        assert (record["state"], record["error"]["kind"]) == ("cancelled", "replaced")


def test_schedule_ticks_until_it_is_deleted(client, api, name):
    client.schedules.put(name, task="mark", args=[name], every=timedelta(milliseconds=50))
    until(lambda: api.site.lines().count(name) >= 2)
    assert name not in api.site.get("/metrics")[1]
    client.schedules.delete(name).result(30)
    assert api.get(f"/schedules/{name}").status == 404
    assert "there is no schedule" in refusal(lambda: client.schedules.delete(name))


def test_the_catalogs_schedules_cannot_be_touched(client):
    assert "the catalog's" in refusal(lambda: client.schedules.delete("yearly"))
    assert "the catalog's" in refusal(lambda: client.schedules.put("yearly", task="echo", every=1))


def test_a_token_controls_only_what_it_submitted(api, name):
    mine, other = (workerd.Client(url=api.url, token=token) for token in (APP, OTHER))
    job = mine.submit("multi", [{"task": "echo", "delay": "1h"}], id=name)
    mine.submit("echo", unique=name, delay="1h")
    merged = other.submit("echo", unique=name)
    mine.schedules.put(name, task="echo", cron="@yearly")
    for send in (
        other.handle(name).cancel,
        other.handle(name).retry,
        lambda: other.handle(name).signal("go"),
        lambda: merged.signal("go"),
        lambda: other.submit("echo", id=name, replace=True),
        lambda: other.submit("echo", unique=name, replace=True),
        lambda: other.schedules.put(name, task="echo", every=1),
        lambda: other.schedules.delete(name),
    ):
        assert "belongs to another submitter" in refusal(send)
    api.site.wait(f"{name}@1", "scheduled")
    mine.handle(f"{name}@1").cancel()
    assert job.wait(30)["state"] == "failed"
    workerd.Client(api.site.spool).schedules.delete(name).result(30)  # the daemon's own user


def test_a_token_that_cannot_read_still_learns_that_its_verb_was_done(api):
    job = workerd.Client(url=api.url, token=SUBMIT_TOKEN).submit("echo", delay="1h")
    assert job.cancel().result(30) is None
    assert api.get(f"/jobs/{job.id}", token=SUBMIT_TOKEN).status == 403


def test_verbs_have_paths_of_their_own(api, name):
    def ask(method, path, body=None, token=SUBMIT_TOKEN):
        return answer_on(api.send(method, path, body, token))

    ask("POST", "/jobs", {"task": "echo", "id": name, "delay": "1h"})
    for _ in range(2):
        assert ask("POST", f"/jobs/{name}/signals/paid?id=e1", "19.90").status == 204
    assert signals_of(api.site, name) == [("paid", "19.90")]
    assert "as JSON" in problem(ask("POST", f"/jobs/{name}/signals/paid", '1, "job": 2'), 400)
    problem(ask("POST", "/jobs/absent/signals/paid"), 404)
    problem(ask("POST", f"/jobs/{name}/cancel", token=OTHER), 403)
    assert ask("POST", f"/jobs/{name}/cancel").status == 204
    problem(ask("POST", f"/jobs/{name}/signals/paid"), 409)
    assert ask("POST", f"/jobs/{name}/retry").status == 204

    path = f"/schedules/{name}"
    assert "cron: " in problem(ask("PUT", path, {"task": "echo", "cron": "soon"}), 422)
    assert ask("PUT", path, {"task": "echo", "cron": "@yearly"}).status == 204
    assert api.get(path).json["origin"] == "run_time"
    assert api.site.wait(api.post(f"{path}/run").json["id"])["source"] == name
    problem(ask("DELETE", path, token=OTHER), 403)
    assert [ask("DELETE", path).status, ask("DELETE", path).status] == [204, 404]
