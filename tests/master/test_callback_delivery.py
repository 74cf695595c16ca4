"""Callbacks and built-ins, from a dropped file to a server on loopback."""

import json
import os
import zipfile
from urllib.parse import parse_qsl

import pytest
from standardwebhooks import Webhook

from tests.builtins.rig import Site as Server
from tests.rig import until


@pytest.fixture
def server():
    with Server() as server:
        yield server


def start(site, server, tasks=None, **settings):
    return site.start(tasks, outbound={"allow": [server.host]}, **settings)


def delivery(site, id, state):
    def found():
        return [
            each for each in (site.show(id) or {}).get("callbacks", ()) if each["state"] == state
        ]

    return until(found, what=f"a {state} callback")[0]


def test_the_record_is_posted_signed_however_the_job_ends(site, server):
    start(site, server, {"multi": {"builtin": "multi"}})
    fields = {"callback": f"{server.url}/done", "reply": True}
    ids = [
        site.submit("echo", "é", **fields),
        site.submit("boom", **fields),
        site.submit("echo", expires_at="2020-01-01T00:00:00Z", **fields),
        site.submit("multi", [{"id": "child", "task": "echo", **fields}], **fields),
        "child",
        site.submit("echo", delay="1h", **fields),
    ]
    site.ask("cancel", ids=[site.wait(ids[-1], "scheduled")["id"]])
    for id in ids:
        assert delivery(site, id, "succeeded")["attempts"] == 1
    webhook = Webhook((site.state / "callback.secret").read_text().strip())
    posted = [webhook.verify(each.body, dict(each.headers)) for each in server.requests]
    assert len(posted) == 6
    assert {record["id"]: record for record in posted} == {id: site.reply(id) for id in ids}
    assert {record["state"] for record in posted} == {"succeeded", "failed", "expired", "cancelled"}


def test_delivery_is_retried_over_a_restart_and_never_reruns_the_job(site, server):
    server.routes["/done"] = (503, b"", [("Retry-After", "1")])
    id = start(site, server).submit("mark", "ran", callback=f"{server.url}/done")
    assert "503" in delivery(site, id, "scheduled")["error"]["message"]
    site.kill()
    assert "503" in site.cli("show", id).stdout
    server.routes.clear()
    site.start()
    assert delivery(site, id, "succeeded")["attempts"] >= 2 and site.lines() == ["ran"]
    assert len({each.headers["webhook-id"] for each in server.requests}) == 1


def test_a_failed_delivery_can_be_sent_again(site, server):
    server.routes["/done"] = (410,)
    id = start(site, server).submit("mark", "ran", callback=f"{server.url}/done")
    delivery(site, id, "failed")
    server.routes.clear()
    site.cli("retry", "--task", "workerd.callback")
    assert delivery(site, id, "succeeded")["attempts"] == 2 and site.lines() == ["ran"]


def test_an_endpoint_that_hangs_holds_up_no_worker_and_no_other_endpoint(site, server):
    server.routes["/hang"] = lambda _: server.closing.wait()
    with Server() as other:
        site.start(workers=1, outbound={"allow": [server.host, other.host]})
        site.drop([{"task": "echo", "callback": f"{server.url}/hang"}] * 30)
        until(lambda: len(server.requests) >= 3)
        delivery(site, site.submit("echo", callback=other.url), "succeeded")
    assert len(site.workers(pool="default", state="idle")) == 1


def test_an_address_that_is_not_allowed_is_refused_by_name_of_the_key(site, server):
    site.start({"grab": {"builtin": "grab"}})
    job = site.run("grab", server.url, callback=server.url)
    assert "outbound.allow" in job["error"]["message"]
    assert "outbound.allow" in delivery(site, job["id"], "failed")["error"]["message"]
    assert not server.connections


def test_a_grab_sends_its_page_as_form_fields(site, server):
    server.routes["/page"] = (404, "Zoë & co".encode())
    start(site, server, {"grab": {"builtin": "grab"}})
    id = site.submit("grab", f"{server.url}/page", callback={"url": server.url, "format": "form"})
    delivery(site, id, "succeeded")
    wanted = {"msg_id": id, "state": "succeeded", "result": "Zoë & co", "url": f"{server.url}/page"}
    assert dict(parse_qsl(server.requests[1].body.decode())).items() >= wanted.items()


def test_each_built_in_works_through_a_dropped_file(site):
    files = site.folder / "files"
    (files / "cache").mkdir(parents=True)
    for name, text in {"cache/old": "", "cache/new": "", "a.py": "print(6 * 7)"}.items():
        (files / name).write_text(text)
    os.utime(files / "cache/old", (0, 0))
    for name, text in {"ok.sh": 'echo "$1 $WORKERD_JOB_ID"', "bad.sh": "exit 3"}.items():
        (files / name).write_text(f"#!/bin/sh\n{text}\n")
        (files / name).chmod(0o755)
    names = ("clean", "backup", "script", "test")
    site.start({name: {"builtin": name, "roots": ["files"]} for name in names})
    job = site.run("test", {"data": "smoke", "seconds": 0})
    assert job["result"] == f"Smoke.PID:{job['pid']}"
    assert site.run("clean", [str(files / "cache")])["result"] == {str(files / "cache"): 1}
    job = site.run("backup", {"source": "files/cache", "zip": "files/a.zip"})
    with zipfile.ZipFile(job["result"]["zip"]) as archive:
        assert archive.namelist() == ["new"]
    assert site.run("script", "files/a.py")["result"] == "42\n"
    job = site.run("script", {"path": "files/ok.sh", "args": ["a b"]})
    assert job["result"] == f"a b {job['id']}\n"
    error = site.run("script", "files/bad.sh")["error"]
    assert (error["kind"], error["exit_status"]) == ("exit", 3)
    assert "roots" in json.dumps(site.run("script", "tasks.py")["error"])


def test_a_server_that_hangs_holds_up_no_callback_to_another(site, server):
    with Server() as hanging:
        hanging.socket.listen(200)
        hanging.routes["/done"] = lambda _: hanging.closing.wait()
        site.start(outbound={"allow": [server.host, hanging.host]})
        site.drop([{"task": "echo", "callback": f"{hanging.url}/done"}] * 400)
        site.wait_for_count(400)
        until(lambda: len(hanging.requests) >= 100)
        delivery(site, site.submit("echo", callback=f"{server.url}/done"), "succeeded")
        assert len(hanging.requests) == 100
