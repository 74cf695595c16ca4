"""Files that real tools and other users drop."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import closing

import pytest

from tests.rig import Site, until
from tests.torture import ledger

JOBS = 3000
COPIES = {
    "rsync": ["rsync", "-a", "--bwlimit=150"],
    "rsync in place": ["rsync", "-a", "--inplace", "--bwlimit=150"],
    # The transfer's far end, as sshd would start it.
    "scp": ["scp", "-p", "-l", "1200", "-D", "/usr/lib/openssh/sftp-server"],
}
# Each is given a file and its new path. Most set the mode or the times by name, after the close.
_SHUTIL = "import shutil, sys; shutil.{}(*sys.argv[1:])"
_PHP = "exit(copy($argv[1], $argv[2]) && touch($argv[2], 1) && chmod($argv[2], 0644) ? 0 : 1);"
QUICK_COPIES = {
    "shutil.copy": [sys.executable, "-S", "-c", _SHUTIL.format("copy")],
    "shutil.copy2": [sys.executable, "-S", "-c", _SHUTIL.format("copy2")],
    "cp -p": ["cp", "-p"],
    "cp, then chmod": ["sh", "-c", 'cp "$0" "$1" && chmod 644 "$1"'],
    "install": ["install", "-p", "-m", "644"],
    "rsync in place": ["rsync", "-a", "--inplace"],
    "PHP": ["php", "-r", _PHP],
}
WITHOUT_CAP_LEASE = ["setpriv", "--bounding-set", "-lease"]


@pytest.fixture
def site():
    """In a folder that other users can reach."""
    with tempfile.TemporaryDirectory() as folder, closing(Site(folder)) as made:
        os.chmod(folder, 0o755)
        yield made


def as_another_user(site):
    group = site.incoming.stat().st_gid
    return {"user": "nobody", "group": group, "extra_groups": [], "cwd": "/"}


@pytest.mark.parametrize("prefix", [[], WITHOUT_CAP_LEASE], ids=["leases", "no leases"])
@pytest.mark.parametrize("tool", COPIES)
def test_a_slow_copy_by_another_user_gives_each_job_once(site, tool, prefix):
    site.start(prefix=prefix, log={"level": "warning"})
    source = site.folder / "jobs.jsonl"
    source.write_text("".join(f'{{"task": "echo", "args": "{n:040}"}}\n' for n in range(JOBS)))
    os.utime(source, (1, 1))
    target = f"{'here:' * (tool == 'scp')}{site.incoming}/"
    subprocess.run([*COPIES[tool], source, target], check=True, **as_another_user(site))
    site.wait_for_count(JOBS)
    ledger.drain(site)
    assert ledger.rows(site, "SELECT count(DISTINCT args), count(*) FROM jobs") == [(JOBS, JOBS)]
    assert not any(site.rejected.iterdir())


@pytest.mark.parametrize("prefix", [[], WITHOUT_CAP_LEASE], ids=["leases", "no leases"])
def test_no_copy_tool_finds_its_file_gone_before_it_has_set_the_mode(site, prefix):
    site.start(prefix=prefix)
    source = site.folder / "job.json"
    source.write_text('{"task": "echo"}')
    copies = [*QUICK_COPIES.values()] * 5
    for number, words in enumerate(copies):
        subprocess.run([*words, source, site.incoming / f"{number}.json"], check=True)
    ledger.drain(site)
    assert site.counts()["succeeded"] == len(copies)


def test_another_users_stalled_writer_loses_nothing_where_no_lease_can_be_had(site):
    site.start(prefix=WITHOUT_CAP_LEASE).stop()
    first, second = (json.dumps({"task": "mark", "args": name}) for name in ("first", "second"))
    script = f"exec >{site.incoming}/slow.jsonl; echo '{first}'; read _; echo '{second}'"
    with subprocess.Popen(
        ["sh", "-c", script], stdin=subprocess.PIPE, **as_another_user(site)
    ) as writer:
        until(lambda: any(site.incoming.iterdir()))
        site.start(prefix=WITHOUT_CAP_LEASE).wait_for_count(1)
        writer.communicate(b"\n")
    site.wait_for_count(2)
    assert site.lines() == ["first", "second"]
