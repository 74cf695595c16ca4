"""kill -9 of every kind of process under a mixed load: at random, and at each step of a job."""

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
from tests.torture.load import POOL_SIZES, Load

# The pool of each kind of worker, what `status` says that it runs, and a task that needs it.
WORKERS = {
    "plain worker": ("default", "plain", "work"),
    "async worker": ("default", "async", "wait"),
    "command worker": ("default", "command", "command"),
    "named pool's worker": ("preloaded", "plain", "pooled"),
    "built-ins' worker": ("workerd", "plain", "builtin"),
    "callbacks' worker": ("workerd", "async", "callback"),
    "PHP worker": ("php", "plain", "php"),
}
TEMPLATES = {
    "template": "plain worker",
    "template with preload": "named pool's worker",
    "built-ins' template": "built-ins' worker",
    "PHP template": "PHP worker",
}
VICTIMS = (*WORKERS, *TEMPLATES, "PHP", "command", "background", "web", "master", "all", "step")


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
            if os.readlink(f"/proc/{pid}/cwd") == str(site.folder):
                found.append(int(pid))
    return found


def _kill(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    until(lambda: not alive(pid))


class Trial:
    def __init__(self, site, load, random):
        self._site = site
        self._load = load
        self._random = random
        self.kills = []
        self.pauses = defaultdict(list)  # by victim, the seconds until its kind of work went on
        self._steps = []
        self._ledger = (site.folder / "ledger").open("a+")
        self._rest = ""

    def kill(self, victim):
        """Each way to kill returns when it did so, once work has resumed."""
        if victim == "step":
            self._die_at_a_step()
            return
        if victim in WORKERS:
            began = self._kill_worker(*WORKERS[victim])
        elif victim in TEMPLATES:
            began = self._kill_template(*WORKERS[TEMPLATES[victim]])
        elif victim == "PHP":
            began = self._kill_worker(*WORKERS["PHP worker"], only_its_program=True)
        elif victim == "command":
            began = self._kill_command()
        elif victim == "background":
            began = self._kill_background()
        elif victim == "web":
            began = self._kill_web()
        else:
            began = self._kill_master(everything=victim == "all")
        self.pauses[victim].append(time.monotonic() - began)

    def _send(self, task, seconds=0, **fields):
        """Ahead of the load. Returns its id."""
        job = self._load.job(task, seconds=seconds)
        return self._site.submit(task, job["args"], priority=9, **fields)

    def _run(self, task):
        if task == "callback":
            id = self._send("work", callback=self._load.receiver.url)
            until(lambda: id in self._load.receiver.ids, what=f"the callback of {id}")
        else:
            self._site.reply(self._send(task, reply=True))

    def _choose_worker(self, pool, runs, task):
        """A busy one, if there is any."""
        site = self._site
        if not site.workers(pool=pool, runs=runs):
            self._run(task)
        busy = site.workers(pool=pool, runs=runs, state="busy")
        return self._random.choice(busy or until(lambda: site.workers(pool=pool, runs=runs)))

    def _wait_for_a_full_pool(self, pool, gone):
        def is_full():
            states = {each["pid"]: each["state"] for each in self._site.status()["workers"]}
            plain = set(self._site.workers(pool=pool, runs="plain")) - set(gone)
            booted = [pid for pid in plain if states.get(pid, "starting") != "starting"]
            return len(booted) >= POOL_SIZES.get(pool, 0)

        until(is_full, what=f"the pool {pool} to be full")

    def _kill_worker(self, pool, runs, task, only_its_program=False):
        pid = self._choose_worker(pool, runs, task)
        began, below = time.monotonic(), tree(pid)
        _kill(below[-1] if only_its_program else pid)
        until(lambda: not any(map(alive, below)), what="the worker's processes to end")
        self.kills.append(ledger.Kill(time.monotonic(), {pid}))
        self._wait_for_a_full_pool(pool, [pid])
        self._run(task)
        return began

    def _kill_template(self, pool, runs, task):
        """No job may run again because of this."""

        def find():
            worker = self._choose_worker(pool, runs, task)
            return [pid for pid in titled(self._site, "workerd: template") if worker in tree(pid)]

        [template] = until(find, what=f"the template of {pool}")
        began, below = time.monotonic(), tree(template)
        _kill(template)
        self._wait_for_a_full_pool(pool, below)
        self._run(task)
        assert len(titled(self._site, "workerd: template")) <= len(TEMPLATES)
        return began

    def _kill_command(self):
        def find():
            below = tree(self._site.process.pid)
            with contextlib.suppress(ProcessLookupError):
                return [(pid, os.getsid(pid)) for pid in below if "witness.py" in title_of(pid)]

        self._send("command", seconds=0.3)
        pid, worker = self._random.choice(until(find, what="a command to run"))
        began = time.monotonic()
        _kill(pid)
        self.kills.append(ledger.Kill(time.monotonic(), {worker}))
        self._run("command")
        return began

    def _kill_background(self):
        """What the job left must end with it, and the job must stay as it was."""
        site, id = self._site, self._send("leave", seconds=3600)

        def state():
            job = site.show(id)
            return job and job["background"] and job["background"][-1]["state"]

        until(lambda: state() == "running", what="a job to leave a process")
        worker = site.wait(id)["pid"]
        until(lambda: title_of(worker).startswith("workerd: background"))
        began, below = time.monotonic(), tree(worker)
        _kill(worker)
        until(lambda: not any(map(alive, below)), what="the background processes to end")
        until(lambda: state() == "lost", what="the record to say so")
        assert site.show(id)["state"] == "succeeded"
        return began

    def _kill_web(self):
        def answers():
            with contextlib.suppress(OSError):
                return self._load.api.get("/status").status == 200

        pid = until(lambda: titled(self._site, "workerd: web"))[0]
        began = time.monotonic()
        _kill(pid)
        until(answers, what="the API to answer")
        return began

    def _kill_master(self, everything):
        began = time.monotonic()
        self._site.kill(everything)
        self._note_death()
        self._site.start()
        self._run("work")
        return began

    def _die_at_a_step(self):
        site = self._site
        self._steps = self._steps or self._random.sample(list(launcher.STEPS), len(launcher.STEPS))
        site.stop()
        self._new_workers()  # a stop gives no job a reason to run again
        die_at(site, self._steps.pop(), self._random.randint(1, 4))
        self._note_death()
        site.start()

    def _note_death(self):
        until(lambda: not strays(self._site), what="the dead daemon's processes to end")
        self.kills.append(ledger.Kill(time.monotonic(), self._new_workers()))

    def _new_workers(self):
        """Those in the ledger since the last call, as pids come round again in a long trial."""
        *lines, self._rest = (self._rest + self._ledger.read()).split("\n")
        return {int(line.split()[2]) for line in lines}

    def close(self):
        self._ledger.close()


def die_at(site, step, nth=1, *faults):
    site.launch(prefix=launcher.prefix(f"die:{step}:{nth}", *faults))
    assert site.process.wait(60) == -signal.SIGKILL, site.log()


def run(site, count, seed, with_php=True):
    kinds = [victim for victim in VICTIMS if with_php or "PHP" not in victim]
    random = Random(seed)
    with (
        contextlib.closing(Load(ledger.install(site), Random(seed), with_php)) as load,
        contextlib.closing(Trial(site, load, random)) as trial,
    ):
        site.start()
        load.start()
        victims = []
        for _ in range(count):
            victims = victims or random.sample(kinds, len(kinds))
            time.sleep(random.uniform(0, 0.1))
            trial.kill(victims.pop())
        figures = load.audit(trial.kills)
        assert not strays(site)
    pauses = {
        victim: {"median": round(statistics.median(each), 3), "most": round(max(each), 3)}
        for victim, each in trial.pauses.items()
    }
    return {"kills": count, **figures, "seconds_to_resume": pauses}
