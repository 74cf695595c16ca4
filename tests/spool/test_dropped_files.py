import json
import os
import re
import subprocess

import pytest

from tests.rig import moment, until
from workerd.spool import scan, watch

CATALOG = {
    "tasks": {"fixed": {"call": "tasks:echo", "args": {"value": 1}}},
    "limits": {"job": "200KB", "file": "3MB"},
}
FORMS = {
    "one object": lambda jobs: json.dumps(jobs[0]),
    "pretty": lambda jobs: json.dumps(jobs[0], indent=4),
    "an array": json.dumps,
    "a pretty array with CRLF": lambda jobs: json.dumps(jobs, indent=2).replace("\n", "\r\n"),
    "lines": lambda jobs: "\n".join(map(json.dumps, jobs)),
    "a BOM, CRLF and blank lines": lambda jobs: "\ufeff" + "\r\n\r\n".join(map(json.dumps, jobs)),
    "pretty objects in a row": lambda jobs: "\n".join(json.dumps(job, indent=2) for job in jobs),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_job_file_runs_and_goes_away(shared, form):
    stem = re.sub(r"\W", "", form)
    args = {"value": ["Zoë\n", {"a": 1}]}
    text = FORMS[form]([{"id": f"{stem}{n}", "task": "echo", "args": args} for n in range(3)])
    file = shared.drop(text)
    for number in range(text.count('"task"')):
        job = shared.wait(f"{stem}{number}")
        assert (job["args"], job["result"], job["source"]) == (args, args["value"], file.name)
    assert not file.exists() and not (shared.rejected / file.name).exists()


@pytest.mark.parametrize("name", ["A.JSON", "b.jsonl", "c.NDJson", "with space é.json", "-.json"])
def test_a_job_file_may_have_any_of_the_endings_in_any_case(shared, name):
    id = name.encode().hex()
    shared.drop({"id": id, "task": "echo"}, name)
    assert shared.wait(id)["source"] == name


def test_other_files_are_left_alone(shared):
    others = [shared.incoming / name for name in (".hidden.json", "a.tmp", "a.json.part")]
    for file in others:
        file.write_text('{"id": "other", "task": "echo"}')
    shared.run("echo")
    assert all(file.exists() for file in others) and shared.show("other") is None


def test_other_files_that_linger_are_named_for_status(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "_LINGERS_AFTER", -(10**9))
    (tmp_path / "a.txt").touch()
    (tmp_path / "b.json").touch()
    watcher = watch.Watcher(bytes(tmp_path), lambda: None)
    until(lambda: (list(watcher.pop_oldest(1)), watcher.refresh(), watcher.lingering)[-1])
    assert watcher.lingering == [b"a.txt"]


def test_the_same_name_written_again_in_place_is_a_new_job(shared):
    for _ in range(3):
        script = """echo '{"task": "mark", "args": "again"}' > again.json"""
        subprocess.run(script, shell=True, cwd=shared.incoming, check=True)
        until(lambda: not (shared.incoming / "again.json").exists())
    until(lambda: shared.lines().count("again") == 3)


def test_a_slow_writer_loses_nothing(shared):
    with open(shared.incoming / "slow.jsonl", "w", buffering=1) as file:
        for number in range(3):
            print(json.dumps({"id": f"slow{number}", "task": "echo"}), file=file)
            shared.run("echo")  # the daemon has looked at the folder since
            assert shared.show("slow0") is None
    assert [shared.wait(f"slow{n}")["state"] for n in range(3)] == ["succeeded"] * 3


def test_files_dropped_while_the_daemon_is_down_run_in_order_when_it_starts(site):
    ids = [site.submit("mark", str(number)) for number in range(20)]
    site.start(workers=1).wait(ids[-1])
    assert site.lines() == [str(number) for number in range(20)]


@pytest.mark.parametrize(
    "value",
    [
        "\0",
        "😀\u2028'\"\\",
        2**63 - 1,
        -(2**63),
        2**64 - 1,
        10**30,
        0.1,
        1e300,
        "",
        False,
        {"": []},
    ],
)
def test_arguments_and_results_come_back_as_they_went_in(shared, value):
    record = shared.reply(shared.submit("echo", {"value": value}, reply=True))
    assert json.dumps([record["args"], record["result"]]) == json.dumps([{"value": value}, value])


@pytest.mark.parametrize(
    ("args", "result"),
    [({"value": 1}, 1), ([2], 2), ("text", "text"), (0, 0), ([], None), ({}, None), (None, None)],
)
def test_args_are_keywords_or_positions_or_one_value(shared, args, result):
    job = shared.run("echo", args)
    assert (job["state"], job["result"]) == ("succeeded", result)


def test_null_means_absent(shared):
    fields = "reply queue priority delay run_at expires_in expires_at unique lock after callback"
    assert shared.run("echo", 1, **dict.fromkeys(fields.split()))["result"] == 1


def test_the_reply_is_the_record_that_show_prints(shared):
    shared.drop({"id": 42.0, "task": "echo", "args": "x", "reply": True})
    record = shared.reply("42")
    assert record.items() <= shared.json("show", 42).items()
    wanted = {"id": "42", "task": "echo", "queue": "default", "state": "succeeded", "attempts": 1}
    assert record.items() >= {**wanted, "result": "x", "error": None, "progress": None}.items()
    assert record["pid"] in shared.workers() and record["host"] == os.uname().nodename
    times = [record[f"{name}_at"] for name in ("created", "started", "finished")]
    assert all(re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", each) for each in times)
    assert sorted(times, key=moment) == times


def test_no_job_is_recorded_as_started_before_it_was_stored(shared):
    shared.drop([{"task": "sleep", "args": 0}] * 3000)
    shared.wait(shared.submit("sleep", 0))
    ended = shared.json("jobs", "--task", "sleep", "--state", "succeeded", "--limit", 0)
    assert ended and all(job["created_at"] <= job["started_at"] for job in ended)


def test_no_reply_is_written_unless_asked_for(shared):
    id = shared.run("echo")["id"]
    shared.reply(shared.submit("echo", reply=True))
    assert not (shared.replies / f"{id}.json").exists()


def test_generated_ids_sort_by_time(shared):
    for number in range(5):
        shared.drop([{"task": "mark", "args": f"sorted {number} {n}"} for n in range(3)])
        until(lambda n=number: f"sorted {n} 2" in shared.lines())
    jobs = [job for job in shared.json("jobs", "--task", "mark") if "sorted" in job["args"]]
    names = [job["args"] for job in sorted(jobs, key=lambda job: job["id"])]
    assert names == sorted(names) and len(names) == 15


def test_a_job_sent_again_runs_once_and_another_under_its_id_is_rejected(shared):
    job = {"id": "once", "task": "mark", "args": {"name": "once"}, "reply": True}
    shared.drop([job, job])
    record = shared.reply("once")
    shared.drop(json.dumps(job, indent=2))
    assert "belongs to a different job" in shared.refusal({**job, "args": {"name": "twice"}})
    assert "unknown task" in shared.refusal({**job, "task": "nothing"})
    assert shared.reply("once") == record
    assert shared.lines().count("once") == 1 and "twice" not in shared.lines()


BAD = [
    ('{"task": "echo"', "ends in the middle"),
    ("{'task': 'echo'}", "double quotes"),
    ('{"task": "echo", "args": NaN}', "broken JSON"),
    ('{"task": "echo", "args": "\\ud800"}', "surrogate"),
    ('{"task": "echo", "args": ["\\ud83d", "and more text"]}', "surrogate"),
    ('{"task": "echo", "args": ["\\udc00", "and more text"]}', "surrogate"),
    ("```json", "Markdown"),
    ('"echo"', "must be a JSON object"),
    ("[]", "holds no job"),
    ('{"task": "echo"}'.encode("utf-16"), "save it as UTF-8"),
    ('{"task": "echo", "args": "é"}'.encode("latin-1"), "UTF-8"),
    ({"args": 1}, '"task" must name'),
    ({"task": "ecko"}, 'unknown task "ecko"; did you mean "echo"?'),
    ({"task": "os:system"}, "unknown task"),
    ({"task": "workerd.callback"}, "unknown task"),
    ({"task": "test"}, "unknown task"),
    ({"task": "echo", "prority": 1}, 'did you mean "priority"?'),
    ({"task": "echo", "id": "../x"}, "is not an id"),
    ({"task": "echo", "id": "x" * 201}, "is not an id"),
    ({"task": "echo", "queue": "mial"}, 'unknown queue "mial"'),
    ({"task": "echo", "delay": -5}, "negative"),
    ({"task": "echo", "run_at": 1798761600000}, "milliseconds"),
    ({"task": "echo", "run_at": "2027-03-01 09:30:00"}, "no time zone"),
    ({"task": "echo", "delay": 1, "run_at": 1798761600}, "not both"),
    ({"task": "echo", "callback": "file:///etc/passwd"}, "http://"),
    ({"task": "echo", "callback": "https:///done"}, "URL"),
    ({"task": "fixed", "args": {"value": 2}}, "fixed by the catalog"),
    ({"task": "echo", "args": "x" * 210_000}, "limits.job"),
    ('{"task": "echo", "args": %s}' % ("[" * 101 + "]" * 101), "limits.nesting"),
    ('{"task": "echo", "args": %s}' % ("[" * 90_000 + "]" * 90_000), "limits.nesting"),
    ('{"task": "echo"}\n' * 200_000, "limits.file"),
]


@pytest.mark.parametrize(("content", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_a_file_that_cannot_run_is_rejected_as_it_was_with_the_cause(shared, content, cause):
    content = json.dumps(content) if isinstance(content, dict) else content
    content = content.encode() if isinstance(content, str) else content
    name = shared.drop(content).name
    reason = shared.reason(name)
    assert cause in reason and reason.startswith(name)
    assert (shared.rejected / name).read_bytes() == content


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("symlink", lambda p: p.symlink_to("../../tasks.py")),
        ("FIFO", os.mkfifo),
        ("folder", os.mkdir),
    ],
)
def test_what_is_no_regular_file_is_rejected_and_holds_up_nothing(shared, kind, make):
    make(shared.incoming / f"{kind}.json")
    assert shared.run("echo")["state"] == "succeeded"
    assert kind in shared.reason(f"{kind}.json").partition(": ")[2]


def test_a_rejected_job_that_asked_for_a_reply_is_told_why(shared):
    for id, fault in {"why1": {"task": "ecko"}, "why2": {"task": "echo", "dely": 1}}.items():
        shared.drop({"id": id, "reply": True, **fault})
        record = shared.reply(id)
        assert (record["state"], record["error"]["kind"]) == ("failed", "rejected")
        assert "did you mean" in record["error"]["message"]
    shared.drop({"id": "why1", "reply": True, "task": "echo"})
    until(lambda: shared.reply("why1")["state"] == "succeeded")


def test_the_good_jobs_of_a_file_run_and_the_rejected_copy_holds_only_the_bad(shared):
    bad = ['{"task": "ecko"}', '{"task": "echo", "args": [1,}']
    good = [json.dumps({"id": f"mixed{n}", "task": "echo"}) for n in range(3)]
    name = shared.drop("\n".join([good[0], bad[0], good[1], bad[1], good[2]])).name
    assert re.findall(r"json:(\d+):", shared.reason(name)) == ["2", "4"]
    until(lambda: (shared.rejected / name).read_text().splitlines() == bad)
    assert [shared.wait(f"mixed{n}")["state"] for n in range(3)] == ["succeeded"] * 3


def test_a_rejected_file_never_overwrites_another_and_each_is_counted(site):
    site.start()
    for text, name in (("one", "a.json"), ("two", "a.json.1")):
        site.drop(text, "a.json")
        site.reason(name)
    assert [(site.rejected / n).read_text() for n in ("a.json", "a.json.1")] == ["one", "two"]
    until(lambda: site.metric("workerd_spool_rejected_total") == 2)
