"""The crontabs of Debian's own packages, fetched with apt."""

import re
import subprocess

from tests.rig import until

PACKAGES = """
    amavisd-new anacron atop awstats backupninja certbot cron-apt cron-daemon-common dma e2fsprogs
    leafnode logcheck mailman3-web mdadm munin munin-node php-common rsnapshot sysstat tiger
"""


def test_crontabs_of_debian_packages_import_and_check_cleanly(site):
    subprocess.run(["apt-get", "download", *PACKAGES.split()], cwd=site.folder, check=True)
    for package in site.folder.glob("*.deb"):
        subprocess.run(["dpkg-deb", "-x", package, site.folder / "root"], check=True)
    etc = site.folder / "root/etc"
    crontabs = [etc / "crontab", *etc.glob("cron.d/[!.]*")]
    assert len(crontabs) >= 15
    for crontab in crontabs:
        site.catalog.write_text(site.cli("import-crontab", crontab).stdout)
        site.cli("check")
        entries = re.findall(r"(?m)^[ \t]*[\d*@]", crontab.read_text())
        assert len(site.json("schedules")) == len(entries), crontab


def test_line_of_a_system_crontab_runs_as_its_user(site):
    crontab = "GREETING=hello\n@reboot daemon echo $GREETING $(id -un) $HOME\n"
    catalog = site.cli("import-crontab", "-", input=crontab).stdout
    site.catalog.write_text(f"{catalog}metrics: {{listen: false}}\n")
    site.start()
    (job,) = until(lambda: site.json("jobs", "--state", "succeeded"))
    assert site.output(job["id"]) == "hello daemon /usr/sbin\n"
