"""`workerd doctor` on a real system: it finds each fault, and the command it prints cures it."""

import pytest

from tests.rig import until
from tests.system.installed import CATALOG, SPOOL, Host

pytestmark = pytest.mark.timeout(900)  # the first test builds the image and the package

STATE = "/var/lib/workerd"
SECRETS = f"echo 'env_file: secrets.env' >>{CATALOG}; echo A=1 | install /dev/stdin"
USE_UP_INOTIFY = """
import ctypes, resource, time
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
while ctypes.CDLL(None).inotify_init() >= 0:
    pass
open("/tmp/used-up", "w")
time.sleep(600)
"""


@pytest.fixture
def host(tmp_path):
    with Host(tmp_path) as host:
        host.install()
        host.add_app()
        yield host


def the_finding(host, words):
    found = [finding for finding in host.findings() if words in finding["message"]]
    assert len(found) == 1, host.findings()
    return found[0]


def test_each_fault_of_permissions_is_found_and_its_command_cures_it(host):
    host.run("systemctl start workerd; systemctl stop workerd")
    for fault, words in [
        (f"chown root {STATE}/jobs.db", "jobs.db does not belong to workerd"),
        (f"chown root {SPOOL}/incoming", "incoming does not belong to workerd"),
        (f"chgrp root {SPOOL}/replies", "replies must have the group workerd-submit"),
        (f"chmod -t {SPOOL}/incoming", "and the mode 3770"),
        (f"setfacl -k {SPOOL}/incoming", "written with umask 077"),
        (f"chmod 0700 {SPOOL}", "the group workerd-submit may not enter"),
        ("chmod 0700 /var/lib", "workerd may not enter /var/lib"),
        ("gpasswd -d workerd workerd-submit", "workerd is not in workerd-submit"),
        (f"rm -r {STATE}", f"{STATE} is missing"),
        (f"{SECRETS} -m 0600 /etc/workerd/secrets.env", "workerd may not read"),
        ("chmod 0644 /etc/workerd/secrets.env", "every user can read the secrets"),
    ]:
        host.run(fault)
        host.run(the_finding(host, words)["fix"])
        assert host.findings() == [], fault
    host.run("systemctl start workerd")
    assert host.evaluate("result = os.environ['A']")["result"] == "1"


def test_unfit_places_are_found(host):
    host.run(f"mount -t tmpfs -o size=1m,nr_inodes=64,uid=workerd,mode=0700 tmpfs {STATE}")
    assert the_finding(host, "a reboot loses the jobs")["level"] == "warning"
    assert the_finding(host, f"are free for {STATE}")["level"] == "problem"
    assert STATE in host.run(the_finding(host, "more files fit")["fix"])
    host.run(f"mount -o remount,ro {STATE}")
    the_finding(host, "read-only")

    host.run(f"umount {STATE}; mount --bind {SPOOL}/incoming {SPOOL}/incoming")
    host.run(the_finding(host, "on another mount")["fix"])
    assert host.findings() == []

    host.run(f"mv {SPOOL} /tmp/spool; sed -i 's|{SPOOL}|/tmp/spool|' {CATALOG}")
    host.run(the_finding(host, "PrivateTmp")["fix"])
    host.run(f"test -d {SPOOL}/incoming")


def test_limits_are_tried_as_the_daemons_user(host):
    # The limit counts by uid over the whole machine, so this takes one that nothing else has.
    host.run(f"usermod --uid 61939 workerd; sed -i 's/:9939/:99/' {CATALOG}")
    the_finding(host, "cannot listen on 127.0.0.1:99: Permission denied")
    host.write("/srv/use_up.py", USE_UP_INOTIFY)
    host.run("systemd-run --uid workerd python3 /srv/use_up.py")
    until(lambda: host.succeeds("test -e /tmp/used-up"))
    assert "sysctl -w fs.inotify.max_user_instances=" in the_finding(host, "has used up")["fix"]
