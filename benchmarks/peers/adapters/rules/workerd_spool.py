"""workerd, which takes the plan as it is."""

import json
import os

import plan
from adapters import workerd_spool


def connect():
    os.makedirs(workerd_spool.INCOMING)
    jobs, lines = plan.jobs(), []

    def drop(n: int) -> None:
        more = jobs[n].pop("more")
        lines.append(json.dumps(jobs[n]) + "\n")
        if not more:
            with open(f"{workerd_spool.INCOMING}/.new", "w") as file:
                file.writelines(lines)
            os.rename(file.name, f"{workerd_spool.INCOMING}/{n}.jsonl")
            lines.clear()

    return drop


def commands(workers: int) -> list[list[str]]:
    queues, names = plan.catalog()
    tasks = {
        name: {"call": "plan:run", "on_crash": "fail" if name == "once" else "rerun"}
        for name in names
    }
    if "typed" in tasks:
        tasks["typed"]["call"] = "typed_job:run"
    return workerd_spool.commands(
        workers, tasks=tasks, queues=queues, outbound={"allow": ["127.0.0.1"]}
    )
