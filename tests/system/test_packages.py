"""Installing, upgrading and removing the .deb and the RPM in a booted system."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.rig import until
from tests.system.installed import CATALOG, SPOOL, Host, package
from workerd.cli import command_names

pytestmark = pytest.mark.timeout(900)  # the first test builds the image and a package


@pytest.mark.parametrize(("kind", "purge"), [("rpm", "rpm -e"), ("deb", "dpkg --purge")])
def test_upgrade_keeps_every_job_and_a_purge_says_what_it_leaves(tmp_path, kind, purge):
    package(kind)
    with Host(tmp_path) as host:
        host.install(kind)
        host.add_app()
        assert host.unit("ActiveState") == "inactive"
        host.run("/usr/lib/workerd/bin/workerd-python -c 'import psycopg'")
        host.run(f"echo 'pool: {{size: 1}}' >>{CATALOG}; systemctl start workerd")
        old, catalog = host.unit("MainPID"), host.run(f"cat {CATALOG}")
        host.hold()
        host.drop([{"task": "mark", "args": "queued"}])
        host.drop([{"task": "mark", "args": "tomorrow", "delay": "1d"}])
        until(lambda: host.status()["jobs"]["scheduled"] == 1)

        with ThreadPoolExecutor() as pool:
            upgrade = pool.submit(host.install, kind)
            until(lambda: host.unit("ActiveState") == "deactivating", 60)
            host.drop([{"task": "mark", "args": "meanwhile"}])
            host.release()
            upgrade.result()

        assert host.unit("ActiveState") == "active"
        assert host.unit("MainPID") != old
        assert host.run(f"cat {CATALOG}") == catalog
        until(lambda: host.status()["jobs"]["succeeded"] == 3)
        assert host.ledger() == ["start held", "end held", "queued", "meanwhile"]
        assert host.status()["jobs"]["scheduled"] == 1

        said = host.run(f"{purge} workerd")
        assert "/var/lib/workerd" in said
        assert SPOOL in said
        assert host.processes() == []
        host.run(
            f"test -s /var/lib/workerd/jobs.db; test ! -e {CATALOG}; test ! -e /usr/lib/workerd"
        )


@pytest.fixture(scope="module")
def share(tmp_path_factory):
    root = tmp_path_factory.mktemp("deb")
    subprocess.run(["dpkg-deb", "--extract", package("deb"), root], check=True)
    return root / "usr/share"


def test_man_page_renders_cleanly_with_every_command(share):
    page = share / "man/man1/workerd.1.gz"
    man = ["man", "--warnings", "--no-justification", "--local-file", page]
    shown = subprocess.run(man, capture_output=True, text=True)
    assert shown.stderr == ""
    for name in command_names():
        assert f"usage: workerd {name} " in shown.stdout


@pytest.mark.parametrize(("typed", "offered"), [("rel", "reload"), ("stop --n", "--now")])
def test_bash_completes_commands_and_options(share, typed, offered):
    script = f"""
        . {share}/bash-completion/completions/workerd
        COMP_WORDS=(workerd {typed}) COMP_CWORD={len(typed.split())}
        $(complete -p workerd | sed -E 's/.*-F ([^ ]+).*/\\1/') workerd
        echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "-c", script], text=True).split() == [offered]
