"""The lines between workerd and a pool's `worker`, and a worker that gets them wrong."""

import json
import shutil

import pytest

from tests.rig import outcomes, until
from tests.worker import puppet
from workerd.config.load import load_catalog
from workerd.core.errors import CatalogError

CATALOG = {
    "tasks": {
        "say": puppet.TASK,
        "many": {**puppet.TASK, "pool": "shared", "concurrency": 5},
        "shell": {"command": ["echo", "beside it"], "pool": "puppet"},
    },
    "pools": {"puppet": puppet.pool(), "shared": puppet.pool('ready 1 {"concurrent": true}')},
    "limits": {"result": "10KB"},
}
SOUND = {"write": "result JOB 1\n"}


def between_sound_jobs(site, args):
    """The job's record. Those that are lined up around it must not notice."""
    name = f"line-{sum(site.counts().values())}"
    ids = [f"{name}-{place}" for place in range(3)]
    every = zip(ids, [SOUND, args, SOUND], strict=True)
    site.drop([{"id": id, "task": "say", "args": each} for id, each in every])
    before, job, after = map(site.wait, ids)
    assert outcomes(before) == outcomes(after) == ["succeeded"] and after["result"] == 1
    return job


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ({"write": "hello there\n"}, 'it wrote "hello there": write VERB NUMBER VALUE'),
        ({"write": "finish JOB 1\n"}, "use result, error, snooze, progress"),
        ({"write": "result 0 1\n"}, "no job with the number 0 is running"),
        ({"write": "result JOB {secret\n"}, "its value is not JSON"),
        ({"write": 'result JOB "\xff"\n'}, "can't decode byte 0xff"),
        ({"write": "error JOB []\n"}, "must be a JSON object"),
        ({"write": 'error JOB {"retry": "yes"}\n'}, 'retry cannot be "yes"'),
        ({"write": "checkpoint JOB {secret\n"}, 'it wrote "checkpoint'),
        ({"then": "while True: os.write(3, b'x' * 65536)"}, "far over limits.result"),
        ({"then": "os.close(3); import time; time.sleep(600)"}, "it closed descriptor 3"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_broken_line_fails_one_job_and_says_why(shared, args, reason):
    job = between_sound_jobs(shared, args)
    assert outcomes(job) == ["failed"]
    message = job["error"]["message"]
    assert message.startswith("the worker broke the protocol: ") and reason in message
    assert "secret" not in message


def test_a_second_result_is_never_taken_for_the_next_jobs(shared):
    assert between_sound_jobs(shared, {"write": "result JOB 2\nresult JOB 3\n"})["result"] == 2


@pytest.mark.parametrize(
    "args",
    [
        {"write": "retire 0\nresult JOB 2\n", "then": "sys.exit()"},
        {
            "write": "result JOB 2\n",
            "then": "import select; select.select([3], [], []); sys.exit()",
        },
    ],
    ids=["announced", "with the next job unread"],
)
def test_an_exit_after_a_result_is_charged_to_no_job(shared, args):
    assert outcomes(between_sound_jobs(shared, args)) == ["succeeded"]


def test_an_exit_during_a_job_is_a_crash_with_its_status(shared):
    job = between_sound_jobs(shared, {"then": "sys.exit(7)"})
    assert (outcomes(job), job["error"]["exit_status"]) == (["crash"] * 3, 7)


def test_a_result_past_the_limit_fails_the_job(shared):
    job = shared.run("say", {"write": f'result JOB "{"x" * 20_000}"\n'})
    assert "its result cannot be kept" in job["error"]["message"]


def test_a_checkpoint_past_the_limit_fails_the_job_and_names_the_limit(shared):
    lines = f'checkpoint JOB "{"x" * 20_000}"\nresult JOB null\n'
    job = between_sound_jobs(shared, {"write": lines})
    assert outcomes(job) == ["failed"]
    assert job["error"]["message"].startswith(
        "the checkpoint cannot be kept: it has 20,002 bytes, and limits.result allows"
    )


def test_asking_for_results_that_are_too_large_fails_the_job_and_names_the_limit(site):
    limits = {"job": "2KB", "result": "12KB"}
    site.start({"say": puppet.TASK}, pools={"puppet": puppet.pool()}, limits=limits)
    large = {"then": "os.write(3, f'result {number} {[0] * 5000}\\n'.encode())"}
    needed = [site.submit("say", large) for _ in range(3)]
    job = site.run("say", {"write": "results JOB\nresult JOB null\n"}, after=needed)
    assert outcomes(job) == ["failed"]
    message = job["error"]["message"]
    assert "limits.job" in message and "protocol" not in message


def test_a_bad_request_spares_the_jobs_that_share_the_worker(shared):
    kept = "sys.kept = number; open('kept', 'w').close()"
    neighbour = shared.submit("many", {"then": kept})
    until((shared.folder / "kept").exists)
    assert "broke the protocol" in shared.run("many", {"write": "what JOB\n"})["error"]["message"]
    shared.run("many", SOUND | {"then": "os.write(3, f'result {sys.kept} 5\\n'.encode())"})
    job = shared.wait(neighbour)
    assert (outcomes(job), job["result"]) == (["succeeded"], 5)


def test_commands_run_in_such_a_pool_too(shared):
    assert shared.run("shell")["result"] == "beside it\n"


@pytest.mark.parametrize("is_script", [True, False], ids=["its script", "the program itself"])
def test_jobs_wait_while_a_worker_that_has_loaded_is_deleted(site, is_script):
    python, *options, script, ready = puppet.pool()["worker"]
    file, kept = site.folder / "worker", site.folder / "kept"
    if is_script:
        shutil.copy(script, file)
        worker = [python, *options, str(file), ready]
    else:
        file.write_text(f'#!/bin/sh\nexec {python} -IS {script} "$@"\n')
        file.chmod(0o755)
        worker = [str(file), ready]
    site.start({"say": puppet.TASK}, pools={"puppet": puppet.pool(worker=worker)})
    file.rename(kept)
    assert site.run("say", {"write": "retire 0\nresult JOB 1\n"})["result"] == 1
    until(lambda: "say" in site.status()["missing_code"])
    id = site.submit("say", SOUND)
    site.wait(id, "queued")
    assert site.get("/healthz")[0] == 503
    kept.rename(file)
    assert outcomes(site.wait(id)) == ["succeeded"]
    until(lambda: not site.status()["problems"])


def test_check_says_why_each_worker_is_not_ready(site):
    pools = {
        "puppet": puppet.pool(),
        "newer": puppet.pool("ready 2 {}"),
        "rude": puppet.pool("result 1 {}"),
        "blind": puppet.pool(discover=["tasks"]),
        "dying": {"worker": ["sh", "-c", "echo no autoloader; exit 3"]},
        "missing": {"worker": ["php99", "worker.php"]},
    }
    site.configure({"many": {**puppet.TASK, "concurrency": 2}}, pools=pools)
    problems = json.loads(site.cli("check", "--json", status=2).stdout)["problems"]
    for place, cause in [
        ("tasks.many", "this worker runs one job at a time"),
        ("pools.newer.worker", "it speaks version 2, and this workerd 1"),
        ("pools.rude.worker", "its first line must be: ready 1 {}"),
        ("pools.blind.worker", "this worker discovers nothing"),
        ("pools.dying.worker", "sh exited with status 3 before it was ready\nno autoloader"),
        ("pools.missing.worker", '"php99" was not found'),
    ]:
        assert any(place in each and cause in each for each in problems), (place, problems)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("pool: {worker: php worker.php}\ntasks: {}", "a list of arguments"),
        ("pool: {worker: [php], preload: true}\ntasks: {}", "pool.preload: it has no effect"),
        ("pool: {worker: [php]}\ntasks: {a: {call: A, env: {B: c}}}", "set it on the pool"),
        ("pool: {worker: [php]}\ntasks: {a: {builtin: script}}", "a pool with no `worker`"),
        ("tasks: {a: {call: 'App\\ATask'}}", "needs a pool with `worker: [php, worker.php]`"),
    ],
)
def test_the_catalog_refuses_what_a_worker_cannot_do(tmp_path, text, problem):
    (tmp_path / "workerd.yaml").write_text(text)
    with pytest.raises(CatalogError) as caught:
        load_catalog(f"{tmp_path}/workerd.yaml")
    assert problem in str(caught.value)
