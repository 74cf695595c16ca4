"""kill -9 under a mixed load: at random moments, and at each step of a job's way."""

import contextlib
import os
import signal
import statistics
import time
from collections import defaultdict
from pathlib import Path
from random import Random

from tests.rig import alive, tree, until
from tests.torture import launcher, ledger
from tests.torture.load import Load

VICTIMS = ("worker", "template", "web", "master", "all", "step")


def title_of(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text()
    return ""


def titled(site, title):
    """Not their children, which have the same title between fork and exec."""
    found = [pid for pid in tree(site.process.pid) if title_of(pid).startswith(title)]
    forked = {child for pid in found for child in tree(pid) if child != pid}
    return [pid for pid in found if pid not in forked]


def strays(site):
    """The processes that work in the site's folder, as every task's do."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            found += [int(pid)] * (os.readlink(f"/proc/{pid}/cwd") == str(site.folder))
    return found


class Trial:
    def __init__(self, site, load, random):
        self._site, self._load, self._random = site, load, random
        self.kills, self.pauses = [], defaultdict(list)
        self._steps = []
        self._ledger = (site.folder / "ledger").open("a+")
        self._rest = ""
        self._seen = set()  # the workers of this daemon; pids come round again in a long trial

    def _news(self):
        """The pid and time of each line that the ledger has gained."""
        *lines, self._rest = (self._rest + self._ledger.read()).split("\n")
        news = [(int(pid), float(at)) for _, _, pid, at in map(str.split, lines)]
        self._seen.update(pid for pid, _ in news)
        return news

    def _resumed(self, victim, since, old=()):
        """Work has resumed once a worker that is new has started a job."""
        times = until(
            lambda: [at for pid, at in self._news() if pid not in old and at > since],
            what=f"work after killing {victim}",
        )
        self.pauses[victim].append(min(times) - since)

    def _bury(self):
        until(lambda: not strays(self._site), what="the dead daemon's processes to end")
        self._news()
        self.kills.append(ledger.Kill(time.monotonic(), self._seen))
        self._seen = set()

    def kill(self, victim):
        site, began = self._site, time.monotonic()
        if victim in ("master", "all"):
            site.kill(everything=victim == "all")
            self._bury()
            site.start()
            self._resumed(victim, began)
        elif victim == "step":
            self._die_at_a_step()
        elif victim == "web":
            os.kill(pid := until(lambda: titled(site, "workerd: web"))[0], signal.SIGKILL)
            until(lambda: not alive(pid) and self._answers(), what="the API to answer")
            self.pauses[victim].append(time.monotonic() - began)
        else:
            old = set(tree(site.process.pid))
            workers = until(lambda: site.workers(pool="default", runs="plain"))
            pid, began = self._random.choice(workers), time.monotonic()
            if victim == "template":
                templates = titled(site, "workerd: template")
                pid = next((each for each in templates if pid in tree(each)), pid)
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            until(lambda: not alive(pid))
            self.kills.append(ledger.Kill(time.monotonic(), {pid}))
            self._resumed(victim, began, old)
            until(lambda: len(titled(site, "workerd: template")) <= 2, what="a template a pool")

    def _answers(self):
        with contextlib.suppress(OSError):
            return self._load.api.get("/status").status == 200

    def _die_at_a_step(self):
        site = self._site
        self._steps = self._steps or self._random.sample(list(launcher.STEPS), len(launcher.STEPS))
        site.stop()
        self._news()
        self._seen = set()  # a stop gives no job a reason to run again
        die_at(site, self._steps.pop(), self._random.randint(1, 4))
        self._bury()
        site.start()

    def close(self):
        self._ledger.close()


def die_at(site, step, nth=1, *faults):
    site.launch(prefix=launcher.prefix(f"die:{step}:{nth}", *faults))
    assert site.process.wait(60) == -signal.SIGKILL, site.log()


def run(site, count, seed):
    random = Random(seed)
    with (
        contextlib.closing(Load(ledger.install(site), Random(seed))) as load,
        contextlib.closing(Trial(site, load, random)) as trial,
    ):
        site.start()
        load.start()
        victims = []
        for _ in range(count):
            victims = victims or random.sample(VICTIMS, len(VICTIMS))
            time.sleep(random.uniform(0, 0.1))
            trial.kill(victims.pop())
        figures = load.audit(trial.kills)
        assert not strays(site)
    pauses = {
        victim: {"median": round(statistics.median(each), 3), "most": round(max(each), 3)}
        for victim, each in trial.pauses.items()
    }
    return {"kills": count, **figures, "seconds_to_resume": pauses}
