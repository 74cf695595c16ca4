import errno
import json
import os
import re
import subprocess
import sys
import threading
import uuid
from datetime import date, datetime
from decimal import Decimal

import pytest

import workerd
from tests.rig import until
from workerd.api.client import batch, fields, spool
from workerd.core.request import Request
from workerd.spool.layout import make_spool

CYCLE = []
CYCLE.append(CYCLE)


@pytest.fixture
def client(site):
    make_spool(str(site.spool))
    return workerd.Client(site.spool)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"args": {"at": [1, date(2027, 1, 2)]}}, "args['at'][1] is datetime.date(2027, 1, 2)"),
        ({"args": {"sum": Decimal("1.5")}}, "args['sum'] is Decimal('1.5'), which is not JSON"),
        ({"args": [float("nan")]}, "args[0] is nan"),
        ({"args": {1, 2}}, "args is {1, 2}"),
        ({"args": {"data": b"x"}}, "args['data'] is b'x'"),
        ({"args": {"name": "\udcff"}}, "args['name'] is not JSON: text holds a lone surrogate"),
        ({"args": {(1, 2): 3}}, 'args has the key "(1, 2)"'),
        ({"args": CYCLE}, "args holds itself"),
        ({"dealy": 3}, 'unknown field "dealy"; did you mean "delay"?'),
        ({"delay": "soon"}, 'delay: "soon" is not a duration'),
        ({"run_at": datetime(2030, 1, 1)}, "has no time zone"),
        ({"id": "a/b"}, 'id: "a/b" is not an id'),
        ({"task": None}, "names its task"),
    ],
)
def test_bad_job_is_named_and_nothing_is_submitted(client, site, job, message):
    with pytest.raises(workerd.InvalidJob, match=re.escape(message)) as caught:
        client.submit_many([{"task": "echo"}, {"task": "echo", **job}])
    assert str(caught.value).startswith("jobs[1]: ")
    assert os.listdir(site.incoming) == []


def test_a_delay_that_has_passed_is_no_wait_and_a_uuid_is_a_key(client, site):
    key = uuid.uuid4()
    client.submit("echo", delay=-0.5, lock=key, unique=key, tenant=key)
    [file] = site.incoming.iterdir()
    job = json.loads(file.read_text())
    assert (job["delay"], job["lock"], job["unique"], job["tenant"]) == (0, *[str(key)] * 3)


def test_client_knows_exactly_the_fields_of_a_job():
    assert set(batch.FIELDS) == set(Request.__struct_fields__)
    assert set(fields.Fields.__annotations__) == set(batch.FIELDS) - {"task", "args"}


def test_missing_spool_raises_with_the_fix(tmp_path):
    client = workerd.Client(tmp_path / "typo")
    with pytest.raises(workerd.Unreachable, match=r"typo: No such file.*start workerd once"):
        client.submit("echo")
    with pytest.raises(workerd.Unreachable, match="replies cannot be read"):
        client.handle("a").wait()


def test_failed_write_leaves_nothing_behind(client, site, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(workerd.Unreachable, match="No space left"):
        client.submit("echo")
    assert os.listdir(site.incoming) == []


def test_file_is_synced_before_its_rename_and_its_folder_after(client, site, monkeypatch):
    synced = []

    def fsync(descriptor):
        path = os.readlink(f"/proc/self/fd/{descriptor}")
        synced.append((os.path.isdir(path), [name[0] == "." for name in os.listdir(site.incoming)]))

    monkeypatch.setattr(os, "fsync", fsync)
    client.submit("echo")
    assert synced == [(False, [True]), (True, [False])]


def test_result_of_a_job_with_no_reply_raises_at_once(client):
    with pytest.raises(workerd.WorkerdError, match="submit it with reply=True"):
        client.submit("echo").result()


def test_reply_wakes_a_long_wait(client, site, monkeypatch):
    monkeypatch.setattr(spool, "_LOOK_AGAIN", 600)
    monkeypatch.setattr(spool, "_POLL_FOR", 0)
    handle, results = client.submit("echo", [1], reply=True), []
    waiter = threading.Thread(target=lambda: results.append(handle.result(600)), daemon=True)
    waiter.start()
    site.start()
    until(lambda: results == [1])


def test_stale_rejection_is_not_taken_for_the_new_jobs_reply(client, site):
    site.start()
    with pytest.raises(workerd.JobFailed, match='unknown task "later"'):
        client.submit("later", [1], id="a", reply=True).result(30)
    site.stop()
    handle = client.submit("later", [1], id="a", reply=True)
    assert handle.record() is None
    site.start({"later": {"call": "tasks:echo"}})
    assert handle.result(30) == 1


def test_different_job_under_a_kept_id_fails_instead_of_getting_its_result(client, site):
    site.start()
    first = client.submit("echo", [1], id="a", reply=True)
    assert first.result(30) == 1
    with pytest.raises(workerd.JobFailed, match="belongs to a different job"):
        client.submit("echo", [2], id="a", reply=True).result(30)
    assert first.result(0) == 1
    assert json.loads((site.replies / "a.json").read_text())["result"] == 1


def test_receipt_shows_a_job_to_other_processes_until_it_ends(client, site):
    sent = batch.Batch()
    sent.receipt = True
    sent.add({"task": "hold", "args": ["a"], "reply": True})
    handle = workerd.Client(site.spool).handle(client.send(sent)[0].id)
    queued = handle.record()
    assert (queued["state"], queued["args"]) == ("queued", ["a"])
    site.start()
    until(lambda: handle.record()["state"] == "running")
    site.release()
    assert handle.wait(30).keys() == queued.keys()
    until(lambda: not os.listdir(site.spool / "receipts"))
    assert os.listdir(site.replies) == [f"{handle.id}.json"]


def test_job_between_retries_is_not_shown_as_running(client, site):
    site.start({"boom": {"retries": 1, "backoff": "1h"}})
    handle = client.submit("boom", reply=True)
    until(lambda: (handle.record() or {}).get("state") == "scheduled")
    assert handle.record()["error"]["message"] == "ValueError: it broke"


def test_default_client_is_configured_or_in_the_environment_or_in_the_catalog(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    monkeypatch.setattr("workerd.config.find.SYSTEM_CATALOG", str(site.folder / "absent"))
    with pytest.raises(workerd.Unreachable, match=r"set \$WORKERD_SPOOL"):
        workerd.Client().submit("echo")
    site.configure(spool="listed")
    assert workerd.Client().route.folder == str(site.folder / "listed")
    monkeypatch.setenv("WORKERD_SPOOL", "/named")
    workerd.configure(None)
    assert workerd.Client().route.folder == "/named"
    workerd.configure(workerd.Client("/configured"))
    assert workerd.Client().route.folder == "/configured"


def test_submitting_imports_only_the_standard_library(client, site):
    code = (
        "import sys; before = set(sys.modules); import workerd\n"
        "assert set(sys.modules) - before == {'workerd'}\n"
        "workerd.Client(sys.argv[1]).submit('echo'); workerd.task\n"
        "workerd.Client(url='http://a', token='t')\n"
        "print({n.split('.')[0] for n in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, site.spool]) == b"{'workerd'}\n"
