"""The crontabs of Debian's own packages, fetched with apt."""

import re
import subprocess

from workerd.config.load import load_catalog

PACKAGES = """
    amavisd-new anacron atop awstats backupninja certbot cron-apt cron-daemon-common dma e2fsprogs
    leafnode logcheck mailman3-web mdadm munin munin-node php-common rsnapshot sysstat tiger
"""


def test_crontabs_of_debian_packages_make_one_catalog_and_lack_only_missing_users(site):
    subprocess.run(["apt-get", "download", *PACKAGES.split()], cwd=site.folder, check=True)
    for package in site.folder.glob("*.deb"):
        subprocess.run(["dpkg-deb", "-x", package, site.folder / "root"], check=True)
    etc = site.folder / "root/etc"
    crontabs = [etc / "crontab", *etc.glob("cron.d/[!.]*")]
    assert len(crontabs) >= 15
    site.configure(include=["*.cron.yaml"], user="daemon")
    expected = 0
    for crontab in crontabs:
        done = site.cli("import-crontab", crontab, status=None)
        (site.folder / f"{crontab.name}.cron.yaml").write_text(done.stdout)
        expected += len(re.findall(r"(?m)^[ \t]*[\d*@]", crontab.read_text()))
        expected -= done.stderr.count("left out: there is no user")
    assert len(load_catalog(str(site.catalog)).schedules) == expected >= 15
