"""A reply is for the user who dropped its job, the daemon and root."""

import grp
import json
import os
import subprocess
import tempfile
from contextlib import closing

import pytest

import workerd
from tests import rig
from tests.rig import Site, until
from tests.store.make_format import CATALOG
from tests.store.test_formats import store_of_format
from tests.torture import disks

ANN, BOB = 61001, 61002
GROUP = grp.getgrnam("users")
UNPRIVILEGED = {"user": "nobody", "submitters": GROUP.gr_name}
READ_RESULTS = "result = workerd.current_job().results"
TASKS = {"multi": {"builtin": "multi"}}


@pytest.fixture
def site(public_python, monkeypatch):
    """In a folder that other users can reach."""
    monkeypatch.setattr(rig, "WORKERD", [public_python, "-m", "workerd"])
    with tempfile.TemporaryDirectory() as folder, closing(Site(folder)) as made:
        os.chmod(folder, 0o777)
        made.base = dict(UNPRIVILEGED)
        yield made


@pytest.fixture
def without_acls(site):
    with disks.mounted("none", site.folder / "disk", "mode=755", "ramfs") as disk:
        yield site.relocate(spool=disk / "spool")
        site.close()


def run_as(uid, *words, **options):
    member = {"user": uid, "group": uid, "extra_groups": [GROUP.gr_gid], "cwd": "/"}
    return subprocess.run(words, capture_output=True, text=True, **member, **options)


def drop(site, uid, *jobs, name="jobs"):
    script = 'cat >"$0/.$1" && mv "$0/.$1" "$0/$1-$$.json"'
    text = "".join(json.dumps({"reply": True, **job}) + "\n" for job in jobs)
    run_as(uid, "sh", "-c", script, site.incoming, name, input=text, check=True)


def readers(file):
    until(file.exists, what=file)
    return [uid for uid in (ANN, BOB) if run_as(uid, "cat", file).returncode == 0]


def with_client(site, uid, code):
    """What `code` prints, or the last line of its error."""
    script = f"import workerd; client = workerd.Client({str(site.spool)!r})\n{code}"
    done = run_as(uid, rig.WORKERD[0], "-c", script)
    return (done.stdout + done.stderr).splitlines()[-1]


@pytest.mark.parametrize("user", ["nobody", "root"])
def test_each_kind_of_reply_is_for_its_dropper_alone(site, user):
    site.start(TASKS, user=user)
    report = "workerd.current_job().progress(1, 2); import tasks; tasks.hold()"
    child = {"task": "echo", "id": "child", "reply": True}
    drop(site, ANN, {"id": "long", "task": "evaluate", "args": report})
    drop(site, BOB, {"id": "parent", "task": "multi", "args": [child]}, {"id": "bad", "task": 1})
    for name in ("long.state", "long.progress"):
        assert readers(site.replies / name) == [ANN]
    site.release()
    assert readers(site.replies / "long.json") == [ANN]
    for name in ("parent.json", "child.json", "bad.json"):
        assert readers(site.replies / name) == [BOB]


def test_a_repeat_gets_the_reply_only_for_the_user_who_dropped_the_job(site):
    site.start()
    drop(site, ANN, {"id": "sum", "task": "echo", "args": [7], "reply": False})
    site.wait("sum")
    repeat = "print(client.submit('echo', [7], id='sum', reply=True).result(30))"
    assert "another submitter's job" in with_client(site, BOB, repeat)
    assert not (site.replies / "sum.json").exists()
    assert with_client(site, ANN, repeat) == "7"
    assert "another submitter's job" in with_client(site, BOB, repeat)
    assert readers(site.replies / "sum.json") == [ANN]
    assert readers(site.replies / "sum.conflict") == [BOB]
    assert "closed to this user" in with_client(site, BOB, "client.handle('sum').wait(30)")


@pytest.mark.parametrize("shared", [False, True])
def test_a_job_tells_of_another_users_outcome_only_if_replies_are_shared(site, shared):
    site.start(share_replies=shared)
    site.ask("pause", queue="default", paused=True)
    bad = {"task": "evaluate", "args": "raise OSError('sec' + 'ret')", "unique": "bad"}
    good = {"task": "evaluate", "args": "result = 'sec' + 'ret'", "unique": "good"}
    drop(site, ANN, {"id": "bad", **bad}, {"id": "good", **good})
    drop(site, ANN, {"id": "own", "task": "echo", "after": "bad"})
    site.wait("own", "waiting")
    others = {
        "direct": {"task": "echo", "after": "bad"},
        "indirect": {"task": "echo", "after": "own"},
        "results": {"task": "evaluate", "args": READ_RESULTS, "after": "good"},
        "merged-bad": bad,
        "merged-good": good,
    }
    drop(site, BOB, *({"id": id, **job} for id, job in others.items()))
    site.wait("merged-good", "waiting")
    site.ask("pause", queue="default", paused=False)
    assert "secret" in site.reply("own")["error"]["message"]
    replies = [site.reply(id) for id in others]
    reading = "succeeded" if shared else "failed"
    assert [reply["state"] for reply in replies] == [
        "failed",
        "failed",
        reading,
        "failed",
        "succeeded",
    ]
    assert ["secret" in str(reply) for reply in replies] == [shared] * 5
    assert bool(replies[-1]["result_omitted"]) is not shared


def test_a_job_that_came_through_no_file_has_a_reply_for_no_submitter(site):
    site.start()
    site.ask("submit", body=b'{"id": "web", "task": "echo", "reply": true}', source="http")
    assert readers(site.replies / "web.json") == []


def test_a_job_of_the_first_release_has_a_reply_for_no_submitter(site):
    store_of_format(site, 1)
    subprocess.run(["chown", "-R", "nobody", site.state], check=True)
    site.start(**CATALOG)
    assert readers(site.replies / "succeeded.json") == []


def test_bad_jobs_that_are_taken_in_again_still_belong_to_their_dropper(site):
    site.start()
    drop(site, ANN, {"id": "good", "task": "echo"}, {"id": "late", "task": "new"})
    until(lambda: any(site.rejected.glob("jobs*.json")))
    site.configure({"new": {"call": "tasks:echo"}}).ask("reload")
    site.cli("retry", "--rejected")
    site.wait("late")
    until(lambda: site.reply("late")["state"] == "succeeded")
    assert readers(site.replies / "late.json") == [ANN]


def test_a_waiting_job_file_and_its_receipt_are_closed_to_other_submitters(site):
    site.start().stop()
    code = (
        "batch = workerd.api.client.batch.Batch(); batch.receipt = True\n"
        "batch.add({'task': 'echo', 'reply': True}); print(client.send(batch)[0].record()['state'])"
    )
    assert with_client(site, ANN, code) == "queued"
    files = [*site.incoming.iterdir(), *(site.spool / "receipts").iterdir()]
    assert [readers(file) for file in files] == [[ANN], [ANN]]


def test_shared_replies_are_for_every_submitter_and_every_repeat(site):
    site.start(share_replies=True)
    drop(site, ANN, {"id": "sum", "task": "echo", "args": [7]})
    assert readers(site.replies / "sum.json") == [ANN, BOB]
    repeat = "print(client.submit('echo', [7], id='sum', reply=True).result(30))"
    assert with_client(site, BOB, repeat) == "7"


def test_without_acls_root_gives_the_reply_to_its_dropper(without_acls):
    site = without_acls.start(user="root")
    drop(site, ANN, {"id": "a", "task": "echo"})
    assert readers(site.replies / "a.json") == [ANN]


def test_without_acls_another_daemon_keeps_the_reply_closed_and_all_are_told(without_acls):
    site = without_acls.start()
    submit = "client.submit('echo', id='a', reply=True).result(30)"
    assert "takes a spool with ACLs" in with_client(site, ANN, submit)
    assert readers(site.replies / "a.json") == []
    assert workerd.Client(site.spool).handle("a").wait(30)["state"] == "succeeded"
    assert "without ACLs" in site.cli("doctor", status=1).stdout


def test_a_user_controls_only_the_jobs_that_it_dropped(site):
    site.start(share_replies=True)
    drop(site, ANN, {"id": "anns", "task": "echo", "delay": "1h"})
    cancel = "print(client.handle('anns').cancel().result(30))"
    assert "belongs to another submitter" in with_client(site, BOB, cancel)
    assert with_client(site, ANN, cancel) == "None"
    assert site.show("anns")["state"] == "cancelled"
    assert not list(site.rejected.iterdir())
