"""Installing, upgrading and removing the .deb and the RPM in a booted system."""

import subprocess

import pytest

from tests.rig import until
from tests.system.installed import CATALOG, SPOOL, Host, package
from workerd.cli import command_names

pytestmark = pytest.mark.timeout(900)  # the first test builds the image and a package

FIND_DANGLING = "find /etc /usr/bin /usr/lib/systemd /var/lib -xtype l | sort"
WHERE_FROM = "result = workerd.__file__"


@pytest.mark.parametrize(("kind", "purge"), [("rpm", "rpm -e"), ("deb", "dpkg --purge")])
def test_upgrade_holds_up_no_job_and_a_purge_says_what_it_leaves(tmp_path, kind, purge):
    package(kind)
    with Host(tmp_path) as host:
        dangling = host.run(FIND_DANGLING)
        host.install(kind)
        host.add_app()
        assert host.unit("ActiveState") == "inactive"
        host.run("/usr/lib/workerd/bin/workerd-python -c 'import psycopg'")
        host.run(f"echo 'pool: {{size: 2, stop_timeout: 0}}' >>{CATALOG}")
        host.run("workerd allow-users; systemctl enable --now workerd; systemctl enable workerd@a")
        old, catalog = host.unit("MainPID"), host.run(f"cat {CATALOG}")
        old_code = host.evaluate(WHERE_FROM)["result"]
        host.hold()
        host.drop([{"task": "mark", "args": "tomorrow", "delay": "1d"}])

        host.install(kind)
        until(lambda: "when no job is running" in host.run("workerd status"))
        host.run("systemctl reload workerd")  # so that it has to start new workers
        assert host.evaluate(WHERE_FROM)["result"] == old_code
        assert host.unit("MainPID") == old

        host.release()
        until(lambda: host.unit("MainPID") not in (old, "0"))
        until(lambda: host.unit("ActiveState") == "active")
        assert host.evaluate(WHERE_FROM)["result"] != old_code
        assert host.run(f"cat {CATALOG}") == catalog
        assert host.ledger() == ["start held", "end held"]
        status = host.status()
        assert (status["jobs"]["scheduled"], status["restart_waits_for"]) == (1, None)

        said = host.run(f"{purge} workerd")
        assert "/var/lib/workerd" in said
        assert SPOOL in said
        assert host.processes() == []
        assert host.run(FIND_DANGLING) == dangling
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
