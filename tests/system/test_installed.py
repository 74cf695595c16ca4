"""A first hour with workerd, installed outside the checkout."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.rig import Site, alive, until

CHECKOUT = Path(__file__).parents[2]
FROM_PHP = """file_put_contents('spool/incoming/php.json', json_encode([
    ['id' => 'php-1', 'task' => 'hello', 'args' => [], 'reply' => true],
    ['id' => 'php-2', 'task' => 'checksum', 'args' => ['path' => 'tasks.py'], 'reply' => true],
]));"""


def run(*argv, **options):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def source_copy(folder):
    """What a clone would hold if the work tree were committed now."""
    shutil.copytree(
        CHECKOUT / "workerd", folder / "workerd", ignore=shutil.ignore_patterns("*.pyc")
    )
    for file in filter(Path.is_file, CHECKOUT.iterdir()):
        if file.name != ".git":
            shutil.copy(file, folder)
    return folder


@pytest.fixture(params=["wheel", "git"])
def programs(request, tmp_path):
    """The bin folder of a new environment that has workerd and nothing for development."""
    source, python = source_copy(tmp_path / "source"), tmp_path / "env/bin/python"
    run(sys.executable, "-m", "venv", tmp_path / "env")
    if request.param == "wheel":
        run(python, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, source)
        [package] = tmp_path.glob("workerd-*.whl")
    else:
        author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
            run("git", "-C", source, *author, *words)
        package = f"git+{source.as_uri()}"
    lock = CHECKOUT / "requirements.lock"
    run(python, "-m", "pip", "install", "-q", "--no-compile", "--constraint", lock, package)
    shutil.rmtree(source)
    return python.parent


@pytest.mark.timeout(300)
def test_init_start_and_a_dropped_file_run_real_jobs_and_kill_9_loses_none(programs, tmp_path):
    with closing(Site(tmp_path / "app")) as site:
        (site.folder / "tasks.py").unlink()

        def shell(line):
            env = {"PATH": f"{programs}:/usr/bin:/bin"}
            return run("sh", "-ec", line, cwd=site.folder, env=env)

        shell(
            f"workerd init; echo 'metrics: {{listen: {site.port}}}' >> workerd.yaml; workerd start"
        )
        for id, job in {
            "sh-1": '"task": "hello", "args": {"name": "shell"}',
            "sh-2": '"task": "checksum", "args": {"path": "tasks.py"}',
        }.items():
            shell(f"""echo '{{"id": "{id}", "reply": true, {job}}}' > spool/incoming/a.json""")
            site.reply(id)
        run("php", "-r", FROM_PHP, cwd=site.folder)
        checksum = shell("sha256sum tasks.py")
        results = [site.reply(id)["result"] for id in ("sh-1", "sh-2", "php-1", "php-2")]
        assert results == ["Hello, shell!", checksum, "Hello, world!", checksum]
        assert shell("workerd logs sh-1") == "greeting shell\n"
        assert site.metric("workerd_attempts_total", outcome="succeeded") == 4

        site.drop([{"task": "hello", "args": str(number)} for number in range(10_000)])
        site.wait_for_count(5)
        master = site.status()["pid"]
        for pid in (site.workers()[0], master):
            os.kill(pid, signal.SIGKILL)
        until(lambda: not alive(master))
        shell("workerd start")
        site.wait_for_count(10_004)
        shell("workerd stop")
        jobs = json.loads(shell("workerd jobs --json --limit 0"))
        assert len(jobs) == 10_004
        assert {job["result"] for job in jobs} >= {f"Hello, {n}!" for n in range(10_000)}
