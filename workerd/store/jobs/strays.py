"""Jobs that a claim meets in a lane whose workers cannot run them, as after a reload."""

from workerd.core.attempt import Ticket
from workerd.core.job import Error
from workerd.scheduling.demand import Demand
from workerd.store.jobs import ready_queue
from workerd.store.jobs.transaction import Transaction


def has_strays(tx: Transaction, demand: Demand, lane: str) -> bool:
    """For a lane that this host may read but cannot run: whether to move its jobs elsewhere."""
    only_on, name = ready_queue.split_lane(lane)
    task = name.partition("/")[0]
    return not (task and _may_run_later(tx, demand, task, only_on))


def _may_run_later(tx: Transaction, demand: Demand, task: str, only_on: str) -> bool:
    is_for_others = tx.db.shared and not only_on
    return is_for_others or task in tx.catalog.tasks or not demand.knows_all_tasks


def set_aside(tx: Transaction, demand: Demand, strays: list[Ticket]) -> None:
    """Move them to lanes of their tasks; or fail them, if no host can ever run them."""
    kept = []
    for job in tx.load(ticket.seq for ticket in strays):
        if _may_run_later(tx, demand, job.task, job.notes.only_on if job.notes else ""):
            kept.append(job)
        else:
            cause = f'the task "{job.task}" is no longer in the catalog; put it back, then retry'
            tx.fail(job, Error("rejected", cause))
    lanes = {job.task: job.task for job in kept}
    ready_queue.join(tx.db, kept, tx.numbers, lanes, front=False)
