"""Hold what the tasks wrote down, and what the store says, against what was sent."""

import json
import math
import shutil
from bisect import bisect_left
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from tests.rig import ENDED, until
from tests.system.languages import PHP_FILE
from workerd.core.verbs import VERBS

_LONGEST_COMMIT = 10  # seconds, on a machine that is busy with much else
_LONGEST_START = 2  # the same, from a worker's look at the clock to the task's first line
_CLOCK_ERROR = 0.02  # between the store's clock and a worker's
_BREACHES = {
    "overlap": "running twice at once",
    "past_lock": "two holders of a lock",
    "past_slots": "more jobs than slots",
}
TASKS = {
    "work": {"call": "ledgered:work"},
    "once": {"call": "ledgered:work", "on_crash": "fail"},
    "tick": {"call": "ledgered:tick"},
    "child": {"call": "ledgered:child"},
    "units": {"call": "ledgered:units", "slice": "5ms"},
    "fan": {"builtin": "multi"},
}


class Kill(NamedTuple):
    done: float  # on the monotonic clock
    pids: set[int]  # of the processes that died of it


class Run(NamedTuple):
    pid: int  # of its worker
    started: float
    ended: float | None
    worker_busy_at: float  # when that worker wrote its line before


def install(site):
    for file in (Path(__file__).with_name("witness.py"), Path(__file__).with_name("witness.php")):
        shutil.copy(file, site.folder)
    shutil.copy(PHP_FILE, site.folder)
    shutil.copy(Path(__file__).with_name("tasks.py"), site.folder / "ledgered.py")
    return site


def rows(site, query):
    with site.reader() as reader, reader.db.reading():
        return reader.db.rows(query)


def files_wait(site):
    claimed = [file for file in (site.spool / ".claimed").iterdir() if "-" in file.name[16:17]]
    return bool(claimed) or any(file.name[0] != "." for file in site.incoming.iterdir())


def drain(site, seconds=60):
    def drained():
        if files_wait(site):
            return False
        return not any(count for state, count in site.counts().items() if state not in ENDED)

    # A file may be on its way back to incoming/ during one look.
    until(lambda: drained() and drained(), seconds, "every job to end")


def read(site):
    """The runs of each job, and the jobs that noted each breach."""
    runs, breaches, last_lines = defaultdict(list), defaultdict(list), {}
    for event, name, pid, at in map(str.split, site.lines()):
        if event == "start":
            runs[name].append(Run(int(pid), float(at), None, last_lines.get(pid, 0.0)))
        elif event == "end":
            runs[name][-1] = runs[name][-1]._replace(ended=float(at))
        else:
            breaches[_BREACHES[event]].append(name)
        last_lines[pid] = float(at)
    return runs, breaches


def audit(site, sent, kills):
    """`sent` has the task of each acknowledged job, by name. Returns the figures."""
    runs, faults = read(site)
    jobs = _stored(site, kills, faults)
    for name, task in sent.items():
        has_ended = any(run.ended for run in runs[f"{name}/2" if task == "units" else name])
        if name not in jobs:
            faults["lost"].append(name)
        elif jobs[name]["state"] == "succeeded" and task != "builtin" and not has_ended:
            faults["succeeded without running"].append(name)
        elif "unwanted" in jobs[name] and runs[name]:
            faults["ran after its cancel"].append(name)
        if task == "once" and len(runs[name]) > 1:
            faults["on_crash: fail started twice"].append(name)
    states = Counter(job["state"] for job in jobs.values())
    figures = {
        "jobs": len(jobs),
        "failed_by_a_kill": states["failed"],
        "expired": states["expired"],
        **_audit_reruns(runs, kills, faults),
        **_audit_expiry(runs, jobs, faults),
        **_audit_rate(runs, jobs, faults),
    }
    found = {fault: (len(names), names[:5]) for fault, names in faults.items()}
    assert not found, found
    return figures


def _stored(site, kills, faults):
    """The arguments, task and state of each job that has a name."""
    jobs = {}
    for task, text, state, error in rows(site, "SELECT task, args, state, error FROM jobs"):
        args = json.loads(text or "null")
        name = isinstance(args, dict) and args.get("data" if task == "builtin" else "name")
        if not name or task in VERBS:
            continue
        if name in jobs:
            faults["accepted twice"].append(name)
        jobs[name] = {**args, "task": task, "state": state}
        was_killed = kills and error and json.loads(error)["kind"] in ("crash", "interrupted")
        was_late = state == "expired" and "start_by" in args
        if "unwanted" in args:
            if state != "cancelled":
                faults["neither cancelled nor replaced"].append((name, state))
        elif not (state == "succeeded" or was_killed or was_late):
            faults["failed for no reason"].append((name, state, error))
    return jobs


def _audit_reruns(runs, kills, faults):
    deaths = defaultdict(list)
    for kill in kills:
        for pid in kill.pids:
            deaths[pid].append(kill.done)
    reruns, oldest = 0, 0.0
    for name, each in runs.items():
        for run in each[:-1]:
            reruns += 1
            died = next((at for at in deaths[run.pid] if at > run.started), math.inf)
            if died - (run.ended or run.started) > _LONGEST_COMMIT:
                faults["ran again for no reason"].append(name)
            elif run.ended:
                oldest = max(oldest, died - run.ended)
    return {"reruns": reruns, "longest_from_end_to_kill_of_a_rerun": round(oldest, 3)}


def _audit_expiry(runs, jobs, faults):
    """A busy machine can delay a task's first line. It cannot delay the line of the job before."""
    latest = 0.0
    for name, job in jobs.items():
        expiry = job.get("start_by", math.inf)
        for run in runs[name]:
            latest = max(latest, run.started - expiry)
            was_busy = job["task"] != "wait" and run.worker_busy_at > expiry + _CLOCK_ERROR
            if was_busy or run.started > expiry + _LONGEST_START:
                faults["started after its expiry"].append(name)
    return {"latest_first_line_after_an_expiry": round(latest, 3)}


def _audit_rate(runs, jobs, faults):
    """Jobs name their queue's rate. A late first line can move a few into the next second."""
    paced = [name for name, job in jobs.items() if "rate" in job]
    starts = sorted((run.started, name) for name in paced for run in runs[name])
    most = 0
    for first, (at, name) in enumerate(starts):
        in_a_second = bisect_left(starts, (at + 1, "")) - first
        most = max(most, in_a_second)
        if in_a_second > 1.5 * jobs[name]["rate"]:
            faults["faster than the rate"].append(name)
    return {"most_starts_in_a_second_of_the_rate": most}
