"""Hold what the tasks wrote down, and what the store says, against what was sent."""

import json
import math
import shutil
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from tests.rig import ENDED, until

_LONGEST_COMMIT = 10  # seconds, on a machine that is busy with much else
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


def install(site):
    shutil.copy(Path(__file__).with_name("tasks.py"), site.folder / "ledgered.py")
    return site


def rows(site, query):
    with site.reader() as reader, reader.db.reading():
        return reader.db.rows(query)


def drain(site, seconds=60):
    def drained():
        claimed = [file for file in (site.spool / ".claimed").iterdir() if "-" in file.name[16:17]]
        if claimed or any(file.name[0] != "." for file in site.incoming.iterdir()):
            return False
        return not any(count for state, count in site.counts().items() if state not in ENDED)

    # A file may be on its way back to incoming/ during one look.
    until(lambda: drained() and drained(), seconds, "every job to end")


def audit(site, sent, kills):
    """`sent` has the task of each acknowledged job, by name. Returns the figures."""
    stored, states = Counter(), {}
    for task, args, state, error in rows(site, "SELECT task, args, state, error FROM jobs"):
        if task in ("work", "once", "child", "units"):
            name = json.loads(args)["name"]
            stored[name] += 1
            states[name] = state
            blameless = error and json.loads(error)["kind"] in ("crash", "interrupted")
            assert state == "succeeded" or (blameless and kills), (name, state, error)
    runs, overlaps = defaultdict(list), []
    for event, name, pid, at in map(str.split, site.lines()):
        if event == "start":
            runs[name].append([int(pid), float(at), None])
        elif event == "end":
            runs[name][-1][2] = float(at)
        else:
            overlaps.append(name)
    faults = {
        "lost": [name for name in sent if name not in stored],
        "accepted twice": [name for name, count in stored.items() if count > 1],
        "running twice at once": overlaps,
        "on_crash: fail started twice": [
            name for name, task in sent.items() if task == "once" and len(runs.get(name, ())) > 1
        ],
        "succeeded without running": [
            name
            for name, task in sent.items()
            if states.get(name) == "succeeded"
            and not any(end for *_, end in runs.get(name + "/2" * (task == "units"), ()))
        ],
        "ran again for no reason": [],
    }
    deaths = defaultdict(list)
    for kill in kills:
        for pid in kill.pids:
            deaths[pid].append(kill.done)
    reruns, oldest = 0, 0.0
    for name, each in runs.items():
        for pid, started, ended in each[:-1]:
            reruns += 1
            died = next((at for at in deaths[pid] if at > started), math.inf)
            if died - (ended or started) > _LONGEST_COMMIT:
                faults["ran again for no reason"].append(name)
            elif ended:
                oldest = max(oldest, died - ended)
    found = {fault: (len(names), names[:5]) for fault, names in faults.items() if names}
    assert not found, found
    return {
        "jobs": len(stored),
        "failed_by_a_kill": sum(state != "succeeded" for state in states.values()),
        "reruns": reruns,
        "longest_from_end_to_kill_of_a_rerun": round(oldest, 3),
    }
